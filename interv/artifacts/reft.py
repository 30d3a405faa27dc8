"""ReFT-r1 dictionaries in AxBench's layout: `l20/weight.pt`, with its rows named in `l20/metadata.jsonl`."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from pydantic import BaseModel, FiniteFloat, NonNegativeInt
from torch import Tensor

from interv._util.settings_file import validate
from interv.artifacts import files, matching, published
from interv.artifacts.base import Artifact
from interv.data.tables import read_table
from interv.errors import InputError

if TYPE_CHECKING:
    from interv.models.checkpoint import Checkpoint
    from interv.spec.sweep import Spec


class Config(BaseModel):
    model_name: str | None = None
    model_revision: str | None = None
    layer: NonNegativeInt | None = None
    component: str = "res"


class Row(BaseModel):
    concept_id: NonNegativeInt
    concept: str
    max_act: FiniteFloat | None = None


def named_layers(spec: Spec, checkpoint: Checkpoint) -> list[int]:
    return list(_folders(spec.reft)) if spec.reft else []


def find(spec: Spec, checkpoint: Checkpoint, layers: list[int]) -> list[Artifact]:
    if spec.reft:
        folders = _folders(spec.reft)
        shared = matching.check_layers(spec.reft, list(folders), layers)
        return [_from_folder(folders[layer], layer, spec, checkpoint) for layer in shared]

    def released(checkpoint_id: str) -> list[int]:
        own = published.entry(checkpoint_id).get("reft", {}).get("layers", [])
        return [layer for layer in layers if layer in own]

    owner = matching.owner("reft-r1", spec, checkpoint, layers, released)
    repo = published.entry(owner)["reft"]["repo"]
    advice = matching.how_to_train("reft-r1", spec, checkpoint, layers)

    def locate(layer: int, file: str) -> Path:
        return files.download(repo, f"l{layer}/{file}", advice)

    found: list[Artifact] = []
    for layer in released(owner):
        files.check_reachable(repo, f"l{layer}/weight.pt", advice)
        read = partial(_read, partial(locate, layer), checkpoint.width)
        found.append(files.Weights(repo, layer, read, transfer=owner != checkpoint.id))
    return found


def write_dictionary(
    folder: Path, checkpoint: Checkpoint, layer: int, weight: Tensor, records: list[dict[str, Any]]
) -> None:
    folder = folder / f"l{layer}"
    folder.mkdir()
    torch.save(weight, folder / "weight.pt")
    lines = [json.dumps({"concept_id": row, **record}) + "\n" for row, record in enumerate(records)]
    (folder / "metadata.jsonl").write_text("".join(lines), encoding="utf-8")
    config = Config(model_name=checkpoint.id, model_revision=checkpoint.revision, layer=layer)
    (folder / "config.json").write_text(config.model_dump_json(indent=2), encoding="utf-8")


def _folders(given: str) -> dict[int, Path]:
    """The folder of each layer, in a dictionary's folder or in one layer's own."""
    root, found = files.existing_folder(given, "--reft"), {}
    for folder in [root] if (root / "weight.pt").exists() else sorted(root.glob("l[0-9]*")):
        named = re.fullmatch(r"l(\d+)", folder.name)
        if (layer := _config(folder).layer) is not None:
            found[layer] = folder
        elif named:
            found[int(named[1])] = folder
    if not found:
        raise InputError(
            f"{given} isn't a ReFT-r1 dictionary: it has no folder named for a layer, such as l20, with "
            "weight.pt and metadata.jsonl. Give the output of `interv train reft-r1`, or a release."
        )
    return dict(sorted(found.items()))


def _config(folder: Path) -> Config:
    path = folder / "config.json"
    if not path.exists():
        return Config()
    known = {key: value for key, value in files.read_json(path).items() if key in Config.model_fields}
    config = validate(Config, known, f"{path} isn't a ReFT-r1 config")
    if config.component != "res":
        raise InputError(f"{path} describes directions in {config.component!r}. Give residual-stream ones.")
    return config


def _from_folder(folder: Path, layer: int, spec: Spec, checkpoint: Checkpoint) -> Artifact:
    config, width = _config(folder), _weight(folder / "weight.pt").shape[1]
    name = str(folder.parent if folder.name == f"l{layer}" else folder)
    transfer = matching.is_transfer(name, config.model_name, config.model_revision, width, spec, checkpoint)
    return files.Weights(name, layer, partial(_read, folder.joinpath, width), transfer=transfer).checked()


def _weight(path: Path) -> Tensor:
    weight = files.read_tensors(path)
    if not isinstance(weight, Tensor) or weight.ndim != 2 or not weight.is_floating_point():
        raise InputError(f"{path} isn't one matrix with a row for each concept. Download or train it again.")
    return weight.detach()


def _read(locate: Callable[[str], Path], width: int) -> dict[str, Any]:
    """`weight` [concepts, d], with each row's concept and, where it was recorded, largest activation."""
    weight, path = _weight(locate("weight.pt")), locate("metadata.jsonl")
    files.check_shapes(path.with_name("weight.pt"), {"matrix": weight}, {"matrix": (len(weight), width)})
    table = read_table(path, ["concept_id", "concept"])
    rows = sorted(
        (_row(path, cells) for cells in table.iter_rows(named=True)), key=lambda row: row.concept_id
    )
    if [row.concept_id for row in rows] != list(range(len(weight))):
        raise InputError(
            f"{path} doesn't have one line for each of the {len(weight):,} rows of weight.pt, so it is "
            "truncated or belongs to another dictionary. Download or train it again."
        )
    concepts = [" ".join(unicodedata.normalize("NFC", row.concept).split()) for row in rows]  # as topics are
    return {"weight": weight, "concepts": concepts, "largest": [row.max_act for row in rows]}


def _row(path: Path, cells: dict[str, Any]) -> Row:
    given = {name: cells.get(name) for name in Row.model_fields} | {"max_act": cells.get("max_act") or None}
    return validate(Row, given, f"{path}, line {cells['line']}")
