"""Short names for models. They are data, which a user's own file extends or overrides."""

import os
from pathlib import Path

import platformdirs
from pydantic import BaseModel, Field

from interv._util.settings_file import normal_keys, read_toml, validate
from interv.errors import InputError


class Preset(BaseModel, frozen=True):
    checkpoints: list[str] = Field(min_length=1)
    layer: int | None = Field(None, ge=0)


def user_file() -> Path:
    default = platformdirs.user_config_path("interv") / "presets.toml"
    return Path(os.environ.get("INTERV_PRESETS") or default)


def presets() -> dict[str, Preset]:
    paths = [Path(__file__).with_name("presets.toml")]
    if os.environ.get("INTERV_PRESETS") or user_file().exists():
        paths.append(user_file())
    found: dict[str, Preset] = {}
    for path in paths:
        for name, table in read_toml(path).items():
            if not isinstance(table, dict):
                raise InputError(f"{path}: put {name!r} under a preset's name, such as [my-model].")
            earlier = found[name.lower()].model_dump() if name.lower() in found else {}
            found[name.lower()] = validate(Preset, earlier | normal_keys(table), f"{path}, [{name}]")
    return found


def find_preset(name: str) -> Preset:
    """The preset called `name`, or one for just that Hub id or folder."""
    known = presets()
    if name.lower() in known:
        return known[name.lower()]
    layer = next((preset.layer for preset in known.values() if name in preset.checkpoints), None)
    return Preset(checkpoints=[name], layer=layer)
