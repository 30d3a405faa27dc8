"""How each kind of setting is read and validated, and a model made from a class of options."""

import re
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, StrictInt, create_model

from interv._util.settings_file import normal_keys, validate
from interv.spec.options import Setting, settings_of
from interv.topics import Concept


def listed(value: Any) -> list[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value  # such as numpy.geomspace
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _word(given: Any) -> Any:
    """A built-in's name as people type it. A reference to a file, or an object, stays as it is."""
    if isinstance(given, str) and ".py" not in given:
        return re.sub(r"[_ ]", "-", given.strip().lower())
    return given


def _turn(given: str) -> str:
    if not given.strip():
        raise ValueError("A follow-up is blank. Give the user's words, such as 'Tell me more.'")
    return given


def _layer(given: Any) -> Any:
    if not isinstance(given, str) or (given := given.strip().lower()) == "all":
        return given
    if found := re.fullmatch(r"(\d+) *[-–] *(\d+)", given):
        first, last = int(found[1]), int(found[2])
        if first <= last:
            return f"{first}-{last}" if first < last else first
    elif given.removeprefix("-").isdecimal():
        return int(given)
    raise ValueError(f"layer can't be {given!r}. Give a block's number, a rising span such as 6-9, or all.")


def _alphas(given: Any) -> Any:
    if isinstance(given, dict):
        return {str(name).strip(): listed(alphas) for name, alphas in given.items()}
    return listed(given)


def _concepts(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    return {
        name: validate(Concept, normal_keys(c), f"[concepts.{name}]") if isinstance(c, dict) else c
        for name, c in given.items()
    }


def _shard(given: Any) -> Any:
    parts = [str(part).strip() for part in (given.split("/") if isinstance(given, str) else listed(given))]
    if len(parts) != 2 or not all(map(str.isdecimal, parts)) or not 1 <= int(parts[0]) <= int(parts[1]):
        raise ValueError(f"shard can't be {given!r}. Write I/N, with I from 1 to N, such as 1/4.")
    return tuple(map(int, parts))


Number = Annotated[float, Field(allow_inf_nan=False, ge=-1e9, le=1e9)]
Name = Annotated[str, BeforeValidator(lambda v: str(v) if isinstance(v, Path) else v), Field(min_length=1)]
KINDS: dict[str, Any] = {
    "switch": bool,
    "text": str,
    "turn": Annotated[str, AfterValidator(_turn)],
    "name": Name,
    "source": Name,
    "word": Annotated[Name, BeforeValidator(_word)],
    "code": Annotated[Any, BeforeValidator(_word)],
    "path": Annotated[Path, AfterValidator(Path.expanduser)],
    "data": Annotated[
        Any, BeforeValidator(lambda v: Path(v).expanduser() if isinstance(v, str | Path) else v)
    ],
    "count": Annotated[StrictInt, Field(ge=1)],
    "index": Annotated[StrictInt, Field(ge=0)],
    "tokens": Annotated[StrictInt, Field(ge=256, le=100_000_000)],
    "number": Number,
    "size": Annotated[float, Field(ge=0, allow_inf_nan=False)],
    "positive": Annotated[float, Field(gt=0, allow_inf_nan=False)],
    "rate": Annotated[float, Field(gt=0, le=1)],
    "cutoff": Annotated[float, Field(ge=0, lt=1)] | Literal["paper"],
    "layer": Annotated[StrictInt | str, BeforeValidator(_layer)],
    "block": Annotated[StrictInt, BeforeValidator(_layer)],
    "block or all": Annotated[StrictInt | Literal["all"], BeforeValidator(_layer)],
    "alphas": Annotated[list[Number] | dict[str, list[Number]], BeforeValidator(_alphas)],
    "features": dict[str, Annotated[int, Field(ge=0)]],
    "concepts": Annotated[dict[str, Concept], BeforeValidator(_concepts)],
    "shard": Annotated[tuple[int, int], BeforeValidator(_shard)],
}


def validated(options: Any) -> Any:
    """A frozen model with a field for each of these settings. A tokenizer is the session's, and no field."""
    fields: dict[str, Any] = {
        name: (_type(name, setting), setting.default)
        for name, setting in settings_of(options).items()
        if name != "tokenizer"
    }
    config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, defer_build=True)
    return create_model(options.__name__, __config__=config, **fields)


def _type(name: str, setting: Setting) -> Any:
    literal: Any = Literal
    one = (
        KINDS[setting.kind]
        if isinstance(setting.kind, str)
        else Annotated[literal[setting.kind], BeforeValidator(_word)]
    )
    if not setting.several:
        return one | None if setting.default is None else one
    several: Any = list
    return Annotated[
        several[one],
        BeforeValidator(partial(_values, name, setting)),
        AfterValidator(partial(_distinct, setting)),
    ]


def _values(name: str, setting: Setting, given: Any) -> list[Any]:
    if setting.kind == "data":  # a tensor, or a list of numbers, is one vector
        several = isinstance(given, list | tuple) and not any(isinstance(item, int | float) for item in given)
        return list(given) if several else [given]
    if not listed(given) and setting.default:
        raise ValueError(f"{name} is empty. Give at least one.")
    return listed(given)


def _distinct(setting: Setting, values: list[Any]) -> list[Any]:
    if setting.kind in ("data", "turn"):
        return values
    return [value for index, value in enumerate(values) if value not in values[:index]]
