"""A saved intervention's folder: intervention.json and intervention.safetensors."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from interv._util import cache
from interv._util.files import FORCE, replacing
from interv._util.settings_file import validate
from interv.errors import InputError, RunError
from interv.interventions.edit import Edit
from interv.interventions.origin import ModelRecord, Origin
from interv.interventions.records import EditRecord, Tensors, to_edit, to_record
from interv.interventions.schedules import find_schedule
from interv.methods import find_method, is_built_in
from interv.store.info import FORMAT
from interv.store.migration import upgrade_intervention, upgrade_tensor_name

SETTINGS, TENSORS = "intervention.json", "intervention.safetensors"
ROUNDING = 1e-4  # the same work, done again in other batches, differs by less than this share


class Record(Origin, frozen=True):
    """What intervention.json holds, besides the format version and the tensors' digest."""

    model: ModelRecord
    edits: list[EditRecord] = Field(min_length=1)

    @model_validator(mode="after")
    def _within_its_model(self) -> Self:
        last = max((layer for edit in self.edits for layer in edit.layers), default=0)
        if last >= self.model.layers:
            raise ValueError(f"layer {last} is beyond its model's {self.model.layers} layers.")
        return self


def write(folder: Path, origin: Origin, edits: Sequence[Edit], force: bool) -> Path:
    from safetensors.torch import save

    assert origin.model
    records = []
    tensors: Tensors = {}
    for number, edit in enumerate(edits):
        record, own = to_record(edit, origin.model.width, origin.model.vocabulary)
        records.append(record)
        # safetensors refuses tensors that share memory.
        tensors |= {f"{number}.{name}": t.detach().cpu().contiguous().clone() for name, t in own.items()}
    fields = _origin(origin) | {"model": origin.model.without_paths(), "edits": records}
    data = Record.model_validate(fields).model_dump(mode="json")
    where = {"model": {"revision": origin.model.revision}}  # the model's folder may have moved
    edited = {"edits": [record.model_dump(mode="json", exclude={"ends"}) for record in records]}
    check_replaceable(folder, data | where | edited, force, tensors)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(folder / SETTINGS) as settings, replacing(folder / TENSORS) as weights:
            weights.write_bytes(save(tensors))  # save_file makes a file that only its owner can read
            data = {"format": FORMAT, **data, "tensors": cache.file_digest(weights)}
            settings.write_text(json.dumps(data, indent=2, ensure_ascii=False), encoding="utf-8")
    except OSError as error:
        raise RunError(f"Can't save the intervention in {folder}: {error}.") from None
    return folder


def read(folder: Path, methods: Sequence[Any], schedule: Any) -> tuple[Origin, tuple[Edit, ...]]:
    record, tensors = _read(folder)
    given, edits = list(map(find_method, methods)), []
    for number, saved in enumerate(record.edits):
        own = {name.partition(".")[2]: t for name, t in tensors.items() if name.startswith(f"{number}.")}
        edit = to_edit(saved, own, given, record.model.width, record.model.vocabulary)
        edits.append(
            replace(edit, schedule=find_schedule(schedule)) if schedule and edit.schedule.missing else edit
        )
    if unused := {method.name for method in given if is_built_in(method)} - {
        edit.method.name for edit in edits
    }:
        raise InputError(f"This intervention's method isn't {min(unused)}. Drop --method.")
    return Origin.model_validate(_origin(record) | {"model": record.model.with_paths()}), tuple(edits)


def _origin(origin: Origin) -> dict[str, Any]:
    return {name: getattr(origin, name) for name in Origin.model_fields}


def _read(folder: Path) -> tuple[Record, Tensors]:
    from safetensors.torch import load_file

    try:
        data = json.loads((folder / SETTINGS).read_bytes())
        digest = cache.file_digest(folder / TENSORS)
    except OSError as error:
        raise InputError(
            f"Can't read {error.filename}: {error.strerror}. Give a folder that `interv tune` or "
            "`interv steer --save` wrote."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{folder / SETTINGS} isn't valid JSON: {error}.") from None
    version: Any = data.pop("format", None) if isinstance(data, dict) else None
    if version not in range(1, FORMAT + 1):
        raise InputError(
            f"{folder / SETTINGS} has format {version!r}, and this version of interv reads up to {FORMAT}. "
            "Upgrade interv, or make the intervention again."
        )
    if data.pop("tensors", None) != digest:
        raise InputError(
            f"{folder / TENSORS} isn't the file that was saved with {SETTINGS}. Copy both again."
        )
    try:
        data = upgrade_intervention(data, version)
        data["edits"] = [validate(EditRecord, edit, str(folder / SETTINGS)) for edit in data["edits"]]
    except (KeyError, TypeError):
        raise InputError(f"{folder / SETTINGS} is damaged. Copy it again.") from None
    tensors = {upgrade_tensor_name(name, version): t for name, t in load_file(folder / TENSORS).items()}
    return validate(Record, data, str(folder / SETTINGS)), tensors


def check_replaceable(
    folder: Path, fields: Mapping[str, Any], force: bool, tensors: Tensors | None = None
) -> None:
    """Refuse a folder whose intervention differs in any of these fields of its JSON, or in its tensors."""
    check_writable(folder)
    if force or not any((folder / name).exists() for name in (SETTINGS, TENSORS)):
        return
    try:
        record, old = _read(folder)
        same = _agrees(fields, record.model_dump(mode="json")) and same_tensors(tensors or old, old)
    except InputError:
        same = False
    if not same:
        raise InputError(f"{folder} holds another intervention. {FORCE}")


def same_tensors(new: Tensors, old: Tensors) -> bool:
    return new.keys() == old.keys() and all(
        t.shape == old[name].shape
        and (t.double() - old[name].double()).norm() <= ROUNDING * t.double().norm()
        for name, t in new.items()
    )


def _agrees(new: Any, old: Any) -> bool:
    if isinstance(new, Mapping):
        return isinstance(old, dict) and all(_agrees(value, old.get(key)) for key, value in new.items())
    if isinstance(new, list):
        return isinstance(old, list) and len(new) == len(old) and all(map(_agrees, new, old))
    if isinstance(new, float) and isinstance(old, float):
        return abs(new - old) <= ROUNDING * abs(new)
    return bool(new == old)


def check_writable(folder: Path) -> None:
    """Fail now rather than after the work, and leave nothing behind."""
    try:
        tempfile.TemporaryFile(dir=next(p for p in (folder, *folder.parents) if p.exists())).close()
    except OSError as error:
        raise InputError(f"Can't write in {folder}: {error.strerror}. Choose another place.") from None
