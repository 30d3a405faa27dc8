"""A fitted intervention, saved as JSON and safetensors.

The files hold only data. A built-in method's functions come from this library, and those of a user's
method must be passed to `load_intervention` again.
"""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, model_validator

from interv._util import cache
from interv._util.files import replacing
from interv._util.plugins import describe
from interv._util.settings_file import validate
from interv.errors import InputError, RunError
from interv.methods import REGISTRY, find_method
from interv.methods.base import Fit, Method, Params
from interv.spec.sweep import Number, Schedule
from interv.topics import Concept, Topic, resolve_topic
from interv.workbench.scoring import Score

if TYPE_CHECKING:
    from interv.models.checkpoint import Checkpoint

FORMAT = 1
SETTINGS, TENSORS = "intervention.json", "intervention.safetensors"
ADDITIVE = Method("additive").functions

Line = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f-\x9f]+$")]


class ModelRecord(BaseModel, frozen=True, extra="forbid"):
    """The model that an intervention was fitted on."""

    id: Line
    revision: Line
    remote: bool
    dtype: Line
    architecture: Line
    layers: int
    width: int
    vocabulary: int


class TopicRecord(BaseModel, frozen=True, extra="forbid"):
    name: Line
    forms: tuple[Line, ...]
    words: tuple[Line, ...]
    detector: str | None  # a digest of its code


class Record(BaseModel):
    """What intervention.json holds, besides the format version and the tensors' digest."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    model: ModelRecord
    method: Line
    additive: bool
    code: str | None  # a digest of a user's own encode, edit and decode
    topic: TopicRecord
    layer: NonNegativeInt | None
    alpha: Number
    strength: Number | None
    schedule: Schedule
    positions: Literal["last", "all"]
    keep_error: bool
    artifact: Line | None
    feature: int | None
    chat: bool
    bos: bool
    max_new_tokens: int
    constants: dict[str, Any] = Field(repr=False)  # the shared parameters that aren't tensors
    held_out: Score | None = None
    searched: list[str] = Field([], repr=False)  # digests of the prompts on which it was chosen

    @model_validator(mode="after")
    def _has_a_place(self) -> Self:
        if self.layer is not None and self.layer >= self.model.layers:
            raise ValueError(f"layer {self.layer} is beyond its model's {self.model.layers} layers.")
        return self


class Intervention(Record):
    """A method fitted to one topic, at one layer and α, with everything that it needs to run."""

    shared: dict[str, Any] = Field(exclude=True, repr=False)
    target: dict[str, Any] = Field(exclude=True, repr=False)
    functions: dict[str, Any] = Field(exclude=True, repr=False)

    def bind(self, model: Any, *, allow_transfer: bool = False) -> Callable[[int], None]:
        """Check an nnsight model, and return `apply(step)`, to call at each step of your own trace.

        apply = intervention.bind(model)
        with model.generate(prompt, max_new_tokens=30) as tracer:
            for step in tracer.iter[:30]:
                apply(step)
        """
        from interv.workbench.binding import bind

        return bind(self, model, allow_transfer)

    def save(self, folder: str | Path) -> Path:
        from safetensors.torch import save

        folder = Path(folder).expanduser()
        check_writable(folder)
        tensors = {
            f"{part}.{name}": tensor.detach().cpu().contiguous().clone()  # safetensors refuses shared memory
            for part, named in (("shared", self.shared), ("target", self.target))
            for name, tensor in named.items()
        }
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with replacing(folder / SETTINGS) as settings, replacing(folder / TENSORS) as weights:
                weights.write_bytes(save(tensors))  # save_file makes a file that only its owner can read
                data = {"format": FORMAT, **self.model_dump(), "tensors": cache.file_digest(weights)}
                settings.write_text(json.dumps(data, indent=2, ensure_ascii=False), encoding="utf-8")
        except OSError as error:
            raise RunError(f"Can't save the intervention in {folder}: {error}.") from None
        return folder

    def check(self, checkpoint: Checkpoint, allow_transfer: bool) -> None:
        # A revision is a commit or a hash of the files, so a folder can move and a Hub id can have aliases.
        if checkpoint.revision == self.model.revision:
            return
        fitted = f"This intervention was fitted on {self.model.id} (revision {self.model.revision})"
        if any(getattr(self.model, name) != size for name, size in shape(checkpoint).items()):
            raise InputError(f"{fitted}, and {checkpoint.id} has another shape. Use the model that it fits.")
        if not allow_transfer:
            raise InputError(
                f"{fitted}, not on {checkpoint.id} (revision {checkpoint.revision}). Use the model that it "
                "fits, or try it on this one with --allow-transfer (allow_transfer=True in Python)."
            )

    def as_method(self) -> Method:
        """A method whose fit is the saved one, so that the sweep's engine can run it."""
        return Method(
            f"saved {self.method}",
            fit=lambda site, topic: Fit(self.target, self.feature),
            load=lambda site: self.constants | self.shared,
            where="logits" if self.layer is None else "block",
            **self.functions,
        )

    def as_topic(self, concepts: Mapping[str, Concept]) -> Topic:
        """Its topic, without its detector if that is a user's and `concepts` doesn't hold the same one."""
        detector = resolve_topic(self.topic.name, concepts).detector
        detector = detector if code_digest(detector) == self.topic.detector else None
        return Topic(self.topic.name, self.topic.forms, self.topic.words, detector=detector)


def load_intervention(path: str | Path, *, method: str | Method | None = None) -> Intervention:
    """Read a saved intervention's folder. One made by your own non-additive method needs that `method`."""
    from safetensors.torch import load_file

    path = Path(path).expanduser()
    folder = path.parent if path.name in (SETTINGS, TENSORS) else path
    try:
        data = json.loads((folder / SETTINGS).read_bytes())
        digest = cache.file_digest(folder / TENSORS)
    except OSError as error:
        raise InputError(
            f"Can't read {error.filename}: {error.strerror}. Give a folder that `interv tune` or "
            "`interv steer --save` wrote."
        ) from None
    except ValueError as error:
        raise InputError(f"{folder / SETTINGS} isn't valid JSON: {error}.") from None
    found = data.pop("format", None) if isinstance(data, dict) else None
    if found != FORMAT:
        raise InputError(
            f"{folder / SETTINGS} has format {found!r}, and this version of interv reads format {FORMAT}. "
            "Upgrade interv, or make the intervention again."
        )
    if data.pop("tensors", None) != digest:
        raise InputError(
            f"{folder / TENSORS} isn't the file that was saved with {SETTINGS}. Copy both again."
        )
    record = validate(Record, data, str(folder / SETTINGS))
    parts: dict[str, Params] = {"shared": {}, "target": {}}
    for key, tensor in load_file(folder / TENSORS).items():
        part, _, name = key.partition(".")
        parts[part][name] = tensor
    return Intervention.model_validate(dict(record) | parts | {"functions": _functions(record, method)})


def _functions(record: Record, given: str | Method | None) -> dict[str, Any]:
    if record.additive or record.method in REGISTRY:
        if given is not None and find_method(given).name != record.method:
            raise InputError(f"This intervention's method is {record.method}. Drop --method.")
        return ADDITIVE if record.additive else find_method(record.method).functions
    if given is None:
        raise InputError(
            f"This intervention uses the code of a method called {record.method!r}, and a saved file never "
            "runs code. If you trust that method, name it with --method file.py:Name (method= in Python)."
        )
    functions = find_method(given).functions
    if code_digest(functions) != record.code:
        raise InputError(
            f"That isn't the code of {record.method!r} that this intervention was made with. "
            "Use the original, or make the intervention again."
        )
    return functions


def split_shared(method: str, shared: Params) -> tuple[Params, Params]:
    """A method's shared parameters as tensors, and as JSON."""
    import torch

    tensors = {name: value for name, value in shared.items() if isinstance(value, torch.Tensor)}
    try:
        return tensors, json.loads(json.dumps({n: v for n, v in shared.items() if n not in tensors}))
    except TypeError as error:
        raise InputError(
            f"The parameters of {method} can't be saved: {error}. Return only tensors, numbers and text "
            "from its load function."
        ) from None


def shape(checkpoint: Checkpoint) -> dict[str, Any]:
    return {
        "architecture": checkpoint.config.model_type,
        "layers": checkpoint.layers,
        "width": checkpoint.width,
        "vocabulary": checkpoint.config.vocab_size,
    }


def code_digest(code: Any) -> str | None:
    return None if code is None else cache.digest(describe(code))


def check_writable(folder: Path) -> None:
    """Fail now rather than after the work, and leave nothing behind."""
    try:
        tempfile.TemporaryFile(dir=next(p for p in (folder, *folder.parents) if p.exists())).close()
    except OSError as error:
        raise InputError(f"Can't write in {folder}: {error.strerror}. Choose another place.") from None
