"""A sweep's settings, validated. They have the same names as flags, in TOML and in Python."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, InstanceOf, StrictInt, ValidationInfo, field_validator, model_validator

from interv._util.settings_file import normal_keys, read_toml, validate
from interv.errors import InputError, suggest
from interv.methods import PROMPTING, REGISTRY
from interv.methods.base import Method
from interv.spec.judge import JudgeSettings
from interv.spec.model import Count, ModelSettings, Name
from interv.topics import Concept

DEFAULT_METHODS = ("logit-lens", "steering", "probe", PROMPTING)
DEFAULT_TOPICS = ("coffee", "San Francisco")
DEFAULT_STRENGTHS = (0.1, 0.15, 0.22, 0.33, 0.5, 0.74, 1.1)
DEFAULT_PROMPTS = 24
# The settings that name an artifact, and the method that uses each.
ARTIFACTS = {"sae": "sae", "tuned_lens": "tuned-lens", "reft": "reft-r1", "vector": "vector"}

Schedule = Literal["always", "until-hit", "ramp"]
Number = Annotated[float, Field(allow_inf_nan=False, ge=-1e9, le=1e9)]
_LISTS = (
    "method",
    "topic",
    "layer",
    "strength",
    "positions",
    "keep_error",
    "schedule",
    "sae",
    "vector",
    "column",
)


class Spec(JudgeSettings, ModelSettings):
    method: list[str | InstanceOf[Method]] = []
    topic: list[str] = list(DEFAULT_TOPICS)
    layer: list[StrictInt | Literal["all"]] = []
    strength: list[Number] = []
    alpha: list[Number] | dict[str, list[Number]] = []
    positions: list[Literal["last", "all"]] = ["last"]
    keep_error: list[bool] = [False]
    schedule: list[Schedule] = ["always"]

    prompts: Path | None = None
    column: list[Name] = []
    max_prompts: Count | None = None
    pairs: Path | None = None
    concepts: dict[str, Concept] = {}
    template: str = "Let's talk about {topic}. "

    sae: list[Name] = []
    feature: dict[str, Annotated[int, Field(ge=0)]] = {}
    tuned_lens: Name | None = None
    reft: Name | None = None
    vector: list[Path] = []
    allow_transfer: bool = False
    lens_cutoff: Annotated[float, Field(ge=0, lt=1)] | Literal["paper"] | None = None

    max_new_tokens: Count = 30
    chat: bool = False
    system: str | None = None
    thinking: bool = False
    bos: bool = False
    temperature: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.0
    samples: Count = 1
    seed: Annotated[StrictInt, Field(ge=0)] = 0

    shard: tuple[int, int] | None = None
    out: Path | None = None

    @field_validator("judge", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        return str(value) if isinstance(value, Path) else value

    @field_validator(*_LISTS, mode="before")
    @classmethod
    def _as_list(cls, value: Any, info: ValidationInfo) -> list[Any]:
        values = _listed(value)
        if not values and cls.model_fields[str(info.field_name)].default:
            raise ValueError(f"{info.field_name} is empty. Give at least one.")
        if info.field_name in ("layer", "positions", "schedule"):
            values = [v.strip().lower() if isinstance(v, str) else v for v in values]
        if info.field_name == "layer":
            return [int(v) if isinstance(v, str) and v.removeprefix("-").isdecimal() else v for v in values]
        return [str(v) for v in values] if info.field_name == "sae" else values

    @field_validator(*_LISTS)
    @classmethod
    def _distinct(cls, values: list[Any], info: ValidationInfo) -> list[Any]:
        return list(dict.fromkeys(map(_method_name, values) if info.field_name == "method" else values))

    @field_validator("alpha", mode="before")
    @classmethod
    def _alpha_lists(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return {str(name).strip(): _listed(alphas) for name, alphas in value.items()}
        return _listed(value)

    @field_validator("concepts", mode="before")
    @classmethod
    def _concepts(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {
            name: validate(Concept, normal_keys(c), f"[concepts.{name}]") if isinstance(c, dict) else c
            for name, c in value.items()
        }

    @field_validator("shard", mode="before")
    @classmethod
    def _shard(cls, value: Any) -> Any:
        if value is None:
            return None
        parts = [
            str(part).strip() for part in (value.split("/") if isinstance(value, str) else _listed(value))
        ]
        if len(parts) != 2 or not all(map(str.isdecimal, parts)) or not 1 <= int(parts[0]) <= int(parts[1]):
            raise ValueError(f"shard can't be {value!r}. Write I/N, with I from 1 to N, such as 1/4.")
        return tuple(map(int, parts))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.remote and (self.device or self.dtype):
            raise ValueError("The server chooses the device and dtype. Drop --device and --dtype.")
        if self.samples > 1 and self.temperature == 0:
            raise ValueError("Greedy samples would all be the same. Add --temperature, or drop --samples.")
        if self.strength and isinstance(self.alpha, list) and self.alpha:
            raise ValueError(
                "Give --strength or --alpha, not both. For one method's α beside strengths for the "
                "others, write --alpha METHOD=A."
            )
        if "{topic}" not in self.template:
            raise ValueError("The prompting template must hold {topic}, where the topic goes.")
        return self


def _listed(value: Any) -> list[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value  # such as numpy.geomspace
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _method_name(given: str | Method) -> str | Method:
    if not isinstance(given, str) or ".py" in given:
        return given
    name, known = given.strip().lower().replace("_", "-").replace(" ", "-"), [*REGISTRY, PROMPTING, "all"]
    if name not in known:
        raise ValueError(
            f"Unknown method {given!r}. Use {', '.join(known)}, or file.py:Name.{suggest(name, known)}"
        )
    return name


def make_spec(file: str | Path | Spec | None = None, **settings: Any) -> Spec:
    """The spec in a TOML file, if one is given, with `settings` overriding it."""
    values: dict[str, Any] = {}
    if isinstance(file, Spec):
        values = {name: getattr(file, name) for name in file.model_fields_set}
    elif file is not None:
        values = _beside(Path(file).parent, normal_keys(read_toml(Path(file))))
        if not values:
            raise InputError(f"{file} holds no settings. Add some, or leave it out for the default sweep.")
        validate(Spec, values, str(file))
    settings = {name: value for name, value in settings.items() if value is not None}
    for one, other in ("model", "remote"), ("remote", "model"), ("strength", "alpha"), ("alpha", "strength"):
        if one in settings and not (one == "alpha" and isinstance(settings[one], dict)):
            values.pop(other, None)
    return validate(Spec, values | settings)


def _beside(folder: Path, values: dict[str, Any]) -> dict[str, Any]:
    """A spec's input files are relative to the spec, wherever the command is typed."""

    def path(value: Any, always: bool) -> Any:
        if isinstance(value, list):
            return [path(item, always) for item in value]
        if not isinstance(value, str) or not value:
            return value
        located = folder / Path(value).expanduser()
        return str(located) if always or ".py:" in value or located.is_dir() else value

    values = dict(values)
    for name in values.keys() & {"prompts", "pairs", "vector"}:
        values[name] = path(values[name], True)
    for name in values.keys() & {"model", "sae", "tuned_lens", "reft", "detector"}:
        values[name] = path(values[name], False)
    if "method" in values:
        values["method"] = [path(m, False) if ".py:" in str(m) else m for m in _listed(values["method"])]
    if isinstance(concepts := values.get("concepts"), dict):
        values["concepts"] = {
            name: _concept_beside(folder, c) if isinstance(c, dict) else c for name, c in concepts.items()
        }
    return values


def _concept_beside(folder: Path, concept: dict[str, Any]) -> dict[str, Any]:
    concept = normal_keys(concept)
    files = {key: value for key, value in concept.items() if isinstance(value, str)}
    return concept | _beside(folder, files)


def as_data(spec: Spec, changed_only: bool = False) -> dict[str, Any]:
    """The settings as JSON data, with Python objects by name."""

    def plain(value: Any) -> Any:
        if isinstance(value, Concept):
            return {key: plain(item) for key, item in value if key in value.model_fields_set}
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        if isinstance(value, Method) or callable(value):
            return f"<{getattr(value, 'name', None) or getattr(value, '__name__', 'function')}>"
        return str(value) if isinstance(value, Path) else value

    fields = Spec.model_fields
    return {name: plain(value) for name, value in spec if not changed_only or value != fields[name].default}


def command(spec: Spec, file: str | Path | Spec | None = None) -> str:
    """The command that repeats this sweep, or the Python call where flags can't say it."""
    settings = as_data(spec, changed_only=True)
    words = ["interv", "sweep"]
    if isinstance(file, str | Path):
        words.append(str(file))
        from_file = as_data(make_spec(file))
        settings = {name: value for name, value in as_data(spec).items() if value != from_file[name]}
    if (
        "concepts" in settings
        or len(spec.keep_error) > 1
        and "keep_error" in settings
        or any(isinstance(method, Method) for method in spec.method)
    ):
        call = ", ".join(f"{name}={value!r}" for name, value in as_data(spec, changed_only=True).items())
        return f"interv.sweep({call})"
    return shlex.join(words + flags(settings))


def flags(settings: dict[str, Any]) -> list[str]:
    return [word for name, value in settings.items() for word in _flags(name.replace("_", "-"), value)]


def _flags(name: str, value: Any) -> list[str]:
    if value is None:
        return []
    if isinstance(value, bool):
        return [f"--{name}" if value else f"--no-{name}"]
    if name == "shard":
        return ["--shard", "{}/{}".format(*value)]
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, items in value.items() for item in _listed(items)]
    if isinstance(value, list):
        return [word for item in value for word in _flags(name, item)]
    return [f"--{name}", str(value)]
