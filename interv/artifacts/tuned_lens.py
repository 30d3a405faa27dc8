"""Tuned lenses in the tuned-lens package's layout: `config.json` and `params.pt`.

Translator i reads block i's input, so layer L uses translator L + 1, and the last layer needs none.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from pydantic import BaseModel, PositiveInt
from torch import Tensor

from interv._util.settings_file import validate
from interv.artifacts import files, matching, published
from interv.artifacts.base import Artifact
from interv.errors import InputError

if TYPE_CHECKING:
    from interv.models.checkpoint import Checkpoint
    from interv.spec.sweep import Spec


class Config(BaseModel):
    base_model_name_or_path: str
    d_model: PositiveInt
    num_hidden_layers: PositiveInt
    bias: bool = True
    base_model_revision: str | None = None
    lens_type: str = "linear_tuned_lens"
    trained_layers: list[int] | None = None  # ours: the other translators are still zero


def named_layers(spec: Spec, checkpoint: Checkpoint) -> list[int]:
    """The layers of the user's lens, if it was trained for only some."""
    if not spec.tuned_lens:
        return []
    config = _read_config(files.existing_folder(spec.tuned_lens, "--tuned-lens") / "config.json")
    trained = config.trained_layers or []
    return trained if len(trained) < config.num_hidden_layers - 1 else []


def find(spec: Spec, checkpoint: Checkpoint, layers: list[int]) -> list[Artifact]:
    if spec.tuned_lens:
        folder = files.existing_folder(spec.tuned_lens, "--tuned-lens")
        return [lens.checked() for lens in _lenses(str(folder), folder.joinpath, spec, checkpoint, layers)]

    owner = matching.owner(
        "tuned-lens", spec, checkpoint, layers, lambda c: "tuned_lens" in published.entry(c)
    )
    space, folder_name = published.LENS_SPACE, f"lens/{published.entry(owner)['tuned_lens']}"
    advice = matching.how_to_train("tuned-lens", spec, checkpoint, layers)
    files.check_reachable(space, f"{folder_name}/params.pt", advice, "space")

    def locate(file: str) -> Path:
        return files.download(space, f"{folder_name}/{file}", advice, "space")

    return [*_lenses(f"{space}:{folder_name}", locate, spec, checkpoint, layers)]


def write_lens(
    folder: Path, checkpoint: Checkpoint, translators: dict[int, tuple[Tensor, Tensor]], scores: Any
) -> None:
    untrained = torch.zeros(checkpoint.width, checkpoint.width), torch.zeros(checkpoint.width)
    state = {}
    for index in range(checkpoint.layers):
        state[f"{index}.weight"], state[f"{index}.bias"] = translators.get(index - 1, untrained)
    torch.save(state, folder / "params.pt")
    config = Config(
        base_model_name_or_path=checkpoint.id,
        d_model=checkpoint.width,
        num_hidden_layers=checkpoint.layers,
        base_model_revision=checkpoint.revision,
        trained_layers=sorted(translators),
    )
    record = config.model_dump() | {"unembed_hash": None, "held_out": scores}
    (folder / "config.json").write_text(json.dumps(record, indent=2), encoding="utf-8")


def _read_config(path: Path) -> Config:
    known = {key: value for key, value in files.read_json(path).items() if key in Config.model_fields}
    config = validate(Config, known, f"{path} isn't a tuned lens's config")
    if config.lens_type != "linear_tuned_lens":
        raise InputError(f"{path} describes a {config.lens_type}. Give a linear_tuned_lens.")
    return config


def _lenses(
    name: str, locate: Callable[[str], Path], spec: Spec, checkpoint: Checkpoint, layers: list[int]
) -> list[files.Weights]:
    config = _read_config(locate("config.json"))
    model = config.base_model_name_or_path
    if config.num_hidden_layers != checkpoint.layers:
        raise InputError(
            f"{name} fits {model}, with {config.num_hidden_layers} layers, but {checkpoint.id} has "
            f"{checkpoint.layers}. Use it with that model, or give one for this."
        )
    # The tuned-lens package records a Hub branch there, which says nothing about a folder.
    revision = config.base_model_revision if config.trained_layers else None
    transfer = matching.is_transfer(name, model, revision, config.d_model, spec, checkpoint)
    if config.trained_layers:
        whole = len(config.trained_layers) == checkpoint.layers - 1
        layers = layers if whole else matching.check_layers(name, config.trained_layers, layers)
    return [
        files.Weights(name, layer, partial(_translator, locate, config, layer), transfer=transfer)
        for layer in layers
    ]


def _translator(locate: Callable[[str], Path], config: Config, layer: int) -> dict[str, Tensor]:
    path, width = locate("params.pt"), config.d_model
    state = files.read_tensors(path)
    state = state if isinstance(state, dict) else {}
    if layer == config.num_hidden_layers - 1:
        return {"weight": torch.zeros(width, width), "bias": torch.zeros(width)}
    weight, bias = f"{layer + 1}.weight", f"{layer + 1}.bias"
    if not config.bias:
        state.setdefault(bias, torch.zeros(width))
    files.check_shapes(path, state, {weight: (width, width), bias: (width,)})
    return {"weight": state[weight].detach().clone(), "bias": state[bias].detach().clone()}
