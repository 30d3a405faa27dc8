"""An artifact's weights, read when first used, and how they reach NDIF."""

import hashlib
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import huggingface_hub
from torch import Tensor

from interv._util import cache
from interv.artifacts import layouts
from interv.artifacts.base import Artifact, TooLarge
from interv.artifacts.folders import Folder, HubFolder
from interv.artifacts.layouts import Params
from interv.backends import deferred
from interv.errors import InputError, Unavailable
from interv.spec.sweep import Spec


@dataclass(frozen=True, eq=False)
class File:
    """A weights file, and the function of `layouts` that makes parameters of it."""

    folder: Folder
    name: str
    convert: Callable[..., Params]
    settings: Params
    size: int = 0  # of the parameters in bytes, if they are less than the whole file

    def read(self) -> Params:
        path = self.folder.fetch(self.name)
        try:
            return layouts.parameters(str(path), self.convert, self.settings)
        except ValueError as error:
            raise InputError(f"{self.name} in {self.folder} {error}. Download or train it again.") from None


@dataclass(frozen=True, eq=False)
class Weights(Artifact):
    """A dry run reads those in a folder here, which finds a damaged file, and downloads none."""

    file: File
    spec: Spec
    travels_whole = True

    def __post_init__(self) -> None:
        folder = self.file.folder
        if isinstance(folder, HubFolder):
            folder.pin(self.file.name)
            _token(folder, self.file.name, self.spec)  # refuses a private repository while planning
        elif self.source and self.spec.remote and self.travels_whole:
            check_travels(self, f"Put it on the Hub with `{publish_command(str(folder))}`, and use that name")

    @cached_property
    def source(self) -> Params:
        return self.file.read()

    @cached_property
    def shared(self) -> Params:
        file = self.file
        if not (self.spec.remote and isinstance(file.folder, HubFolder)):
            return self.source
        pin, token = file.folder.pin(file.name), _token(file.folder, file.name, self.spec)
        path = deferred.defer(layouts.fetch, pin["sha256"], {"pin": pin, "token": token})
        args = path | {"convert": file.convert, "settings": file.settings}
        return deferred.defer(layouts.parameters, self.digest, args, file.size or pin["size"])

    @cached_property
    def digest(self) -> str:
        if isinstance(self.file.folder, HubFolder):
            return cache.digest(self.file.folder.pin(self.file.name)["sha256"], self.file.settings)
        return digest_of(self.source)


def digest_of(source: Params) -> str:
    def hashed(tensor: Tensor) -> str:
        return hashlib.sha256(deferred.raw_bytes(tensor)).hexdigest()

    return cache.digest({k: hashed(v) if isinstance(v, Tensor) else v for k, v in source.items()})


def publish_command(folder: str) -> str:
    return shlex.join(["interv", "publish", folder, "--to", "OWNER/REPO"])


def check_travels(artifact: Artifact, fix: str, numbers: int = 0) -> None:
    """Refuse weights that must go inside each request, if the server won't take them.

    No trained weight compresses to under a byte, so a count of their `numbers` may spare the download.
    """
    from interv.backends.ndif.job_size import compressed_bytes
    from interv.backends.ndif.server import Server

    server, size, about = Server(), numbers, "over "
    if not (limit := server.limit_exceeded_by(size)):
        size = sum(compressed_bytes(value) for value in artifact.source.values() if isinstance(value, Tensor))
        limit, about = server.limit_exceeded_by(size), ""
    if limit:
        raise TooLarge(
            f"{artifact.name} is {about}{size / 1e6:,.1f} MB compressed, and a request to this NDIF holds "
            f"{limit / 1e6:,.0f} MB in all. {fix}. Or run here with --model."
        )


def _token(folder: HubFolder, file: str, spec: Spec) -> str | None:
    """The user's Hub token, if NDIF needs it and they have asked for it to be sent."""
    token = huggingface_hub.get_token()
    if not spec.remote or not token or folder.is_public(file):
        return None
    if not spec.send_hub_token:
        raise Unavailable(
            f"{folder.repo} is private or gated, so NDIF can't fetch it. Make it public, or add "
            "--send-hub-token to send your Hub token to the server with each job."
        )
    return token
