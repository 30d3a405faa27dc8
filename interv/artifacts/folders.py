"""Where an artifact's files are: in a folder here, or in one on the Hub at one commit."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import errors

from interv._util.settings_file import Settings, validate
from interv._util.text_files import read_bytes
from interv.artifacts import layouts
from interv.errors import InputError, Unavailable

# HTTPError is that of whichever HTTP library this version of huggingface_hub uses.
HUB_ERRORS = (errors.HTTPError, errors.EntryNotFoundError, errors.HFValidationError, OSError)
REPOSITORY = r"[A-Za-z0-9_][\w.-]*/[\w.-]+"
Pin = dict[str, Any]  # one version of a file on the Hub: repo, repo_type, file, commit, sha256 and size


@dataclass(frozen=True)
class LocalFolder:
    root: Path

    def __str__(self) -> str:
        return str(self.root)

    def __truediv__(self, name: str) -> LocalFolder:
        return LocalFolder(self.root.parent if name == ".." else self.root / name)

    @property
    def name(self) -> str:
        return self.root.name

    def find(self, file: str) -> Path | None:
        return self.root / file if (self.root / file).is_file() else None

    def path(self, file: str) -> Path:
        if found := self.find(file):
            return found
        raise InputError(f"{self.root / file} doesn't exist. Give the artifact's whole folder.")

    fetch = path

    def folders(self) -> list[str]:
        return sorted(path.name for path in self.root.iterdir() if path.is_dir())


@dataclass(frozen=True)
class HubFolder:
    repo: str
    inside: str = ""
    advice: str = ""
    repo_type: str | None = None
    _pins: dict[str, Pin] = field(default_factory=dict)  # the first one's commit holds for all

    def __str__(self) -> str:
        return f"{self.repo}:{self.inside}".rstrip(":")

    def __truediv__(self, name: str) -> HubFolder:
        return replace(self, inside="" if self._within(name) == "." else self._within(name))

    @property
    def name(self) -> str:
        return posixpath.basename(self.inside)

    def find(self, file: str) -> Path | None:
        with self.reaching():
            try:
                if not self._cached(file):  # without a network this fails at once, where a download retries
                    _metadata(self._url(self._within(file), self._commit))
            except errors.EntryNotFoundError:
                return None
            return self._download(file, self._commit)

    def path(self, file: str) -> Path:
        if found := self.find(file):
            return found
        raise Unavailable(
            f"The Hub has no {self._within(file)} in {self.repo}. Check the name. {self.advice}"
        )

    def folders(self) -> list[str]:
        with self.reaching():
            repository: Any = hub.HfApi().repo_info(self.repo, repo_type=self.repo_type)
        paths = [Path(file.rfilename).parent for file in repository.siblings or []]
        return sorted({path.name for path in paths if path.name and path.parent == Path(self.inside)})

    def pin(self, file: str) -> Pin:
        """Nothing large is downloaded. Without the Hub, a cached file will do."""
        name = self._within(file)
        if name not in self._pins:
            with self.reaching():
                try:
                    found = _metadata(self._url(name, self._commit))
                    commit, sha256, size = found.commit_hash, found.etag or "", found.size
                    # The Hub names a large file by its SHA-256, and a small one by git's hash.
                    path = None if commit and len(sha256) == 64 else self._download(file, commit)
                except HUB_ERRORS:
                    if not (path := self._cached(file)):
                        raise
                if path:
                    commit = path.parents[name.count("/")].name
                    sha256, size = layouts.sha256(path), path.stat().st_size
            where = {"repo": self.repo, "repo_type": self.repo_type, "file": name, "commit": commit}
            self._pins[name] = where | {"sha256": sha256, "size": size or 0}
        return self._pins[name]

    def fetch(self, file: str) -> Path:
        pin = self.pin(file)
        with self.reaching():
            self._download(file, None)  # by its branch too, or the cache couldn't find it offline
            try:
                return Path(layouts.fetch(pin)["path"])
            except ValueError as error:
                raise InputError(f"{error} Remove it with `hf cache rm`, and repeat the command.") from None

    def is_public(self, file: str) -> bool:
        pin = self.pin(file)
        with self.reaching():
            try:
                _metadata(self._url(pin["file"], pin["commit"]), token=False)
            except errors.HfHubHTTPError as error:
                if error.response.status_code in (401, 403, 404):
                    return False
                raise
        return True

    @contextmanager
    def reaching(self) -> Iterator[None]:
        try:
            yield
        except HUB_ERRORS as error:
            raise Unavailable(
                f"The Hub didn't serve {self.repo} ({type(error).__name__}). Check the name, the network and "
                f"your access. {self.advice}".strip()
            ) from None

    @property
    def _commit(self) -> str | None:
        return next((pin["commit"] for pin in self._pins.values()), None)

    def _within(self, file: str) -> str:
        return posixpath.normpath(posixpath.join(self.inside, file))

    def _url(self, name: str, commit: str | None) -> str:
        return hub.hf_hub_url(self.repo, name, repo_type=self.repo_type, revision=commit)

    def _download(self, file: str, commit: str | None) -> Path:
        name = self._within(file)
        return Path(hub.hf_hub_download(self.repo, name, repo_type=self.repo_type, revision=commit))

    def _cached(self, file: str) -> Path | None:
        where: Any = {"revision": self._commit, "repo_type": self.repo_type}
        found = hub.try_to_load_from_cache(self.repo, self._within(file), **where)
        return Path(found) if isinstance(found, str) else None


Folder = LocalFolder | HubFolder


def _metadata(url: str, **options: Any) -> Any:
    """The library would retry a missing network too, so it is asked to retry only once it is rate-limited."""
    try:
        return hub.get_hf_file_metadata(url, **options)
    except errors.HfHubHTTPError as error:
        if error.response.status_code != 429:
            raise
    return hub.get_hf_file_metadata(url, retry_on_errors=True, **options)


def locate(given: str, flag: str, otherwise: str = "OWNER/REPO on the Hub") -> Folder:
    """A folder here, or else OWNER/REPO or OWNER/REPO:FOLDER on the Hub."""
    path = Path(given).expanduser()
    if path.is_dir():
        return LocalFolder(path.resolve())
    named = re.fullmatch(rf"({REPOSITORY})(?:\s*:\s*(\S+?)/?)?", given.strip())
    # A mistyped path mustn't fetch a stranger's repository.
    if not named or (Path(path.parts[0]).is_dir() and not named[2]):
        raise InputError(
            f"{given} isn't a folder. Give {flag} the folder that holds the files, or {otherwise}."
        )
    return HubFolder(named[1], named[2] or "", f"There is no folder {given} here either.")


def read_json(path: Path) -> dict[str, Any]:
    content = read_bytes(path)
    try:
        found = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is truncated or isn't JSON ({error}). Download or train it again."
        ) from None
    if not isinstance(found, dict):
        raise InputError(f"{path} isn't a JSON object. Download or train it again.")
    return found


def read_config(kind: type[Settings], path: Path, what: str) -> Settings:
    """Other tools write more keys than interv reads."""
    known = {key: value for key, value in read_json(path).items() if key in kind.model_fields}
    return validate(kind, known, f"{path} isn't {what}")
