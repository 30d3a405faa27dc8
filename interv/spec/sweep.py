"""A sweep's settings, validated. Whether a method or schedule exists is for planning to say."""

import os
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from interv._util.settings_file import normal_keys, read_toml, validate
from interv.data.axbench import axbench_folder
from interv.data.traits import name_of_instruction, trait_file
from interv.errors import InputError
from interv.spec.judge import JudgeSettings
from interv.spec.kinds import listed, validated
from interv.spec.model import ModelSettings
from interv.spec.options import SweepOptions, of_kind, settings_of
from interv.topics import SCORED_BY, Concept, example_source

_Fields: Any = validated(SweepOptions)
_NEED_CHAT = ("system", "thinking", "follow_up")


class Spec(JudgeSettings, ModelSettings, _Fields):
    """docs/sweep.md describes each setting."""

    @property
    def examples(self) -> Any:
        return example_source(self.pairs, self.positive, self.negative)

    @property
    def reads_last_token(self) -> bool:
        """Whether plain positives and negatives are requests, read at the template's last token."""
        return self.chat and self.pooling == "last"

    @model_validator(mode="before")
    @classmethod
    def _implied(cls, values: dict[str, Any]) -> dict[str, Any]:
        concepts = values.get("concepts")
        implied: dict[str, Any] = {"topic": list(concepts)} if concepts and isinstance(concepts, dict) else {}
        for key in (key for key in ("instruction", *SCORED_BY) if values.get(key) is not None):
            implied["topic"] = [_name_of(key, values[key])]
        if values.get("template") and values.get("choices") is not None and "topic" not in values:
            raise ValueError("--template needs words for {topic}, and a file's name isn't any. Add --topic.")
        if any(values.get(name) for name in _NEED_CHAT) or _has_instruction(values):
            implied["chat"] = True
        return implied | values

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        example_source(self.pairs, self.positive, self.negative)
        if self.remote and (self.device or self.dtype):
            raise ValueError("The server chooses the device and dtype. Drop --device and --dtype.")
        if self.samples > 1 and self.temperature == 0:
            raise ValueError("Greedy samples would all be the same. Add --temperature, or drop --samples.")
        if self.strength and isinstance(self.alpha, list) and self.alpha:
            raise ValueError(
                "Give --strength or --alpha, not both. For one method's α beside strengths for the "
                "others, write --alpha METHOD=A."
            )
        if any("{topic}" not in template for template in self.template):
            raise ValueError("The prompting template must hold {topic}, where the topic goes.")
        if not self.side_effects and (self.unrelated is not None or self.questions is not None):
            raise ValueError("--unrelated and --questions measure side effects. Drop --no-side-effects.")
        if self.harness_limit and not self.harness:
            raise ValueError("--harness-limit shortens an lm-eval task. Name one with --harness.")
        if any(getattr(self, name) for name in _NEED_CHAT) and not self.chat:
            raise ValueError(
                "--system, --thinking and --follow-up need the chat template. Drop them, or drop --no-chat."
            )
        return self


def _has_instruction(values: dict[str, Any]) -> bool:
    concepts = values["concepts"].values() if isinstance(values.get("concepts"), dict) else ()
    own = [normal_keys(dict(each)) for each in concepts if isinstance(each, dict | Concept)]
    topics = [topic for topic in listed(values.get("topic", [])) if isinstance(topic, str | Path)]
    return any(each.get("instruction") for each in (values, *own)) or any(map(trait_file, topics))


def with_traits(spec: Spec) -> Spec:
    """With each topic that names a trait file as a concept."""
    names = {topic: name_of_instruction(topic) for topic in spec.topic if trait_file(topic)}
    if len(set(names.values())) < len(names):
        raise InputError("Two of the trait files have the same name. Rename one.")
    traits = {name: Concept(instruction=topic) for topic, name in names.items()}
    topics = [names.get(topic, topic) for topic in spec.topic]
    return spec.model_copy(update={"topic": topics, "concepts": spec.concepts | traits}) if names else spec


def _name_of(key: str, given: Any) -> str:
    """What a behaviour is called when no --topic names it."""
    if not isinstance(given, str | Path):
        return getattr(given, "__name__", key).strip("<>")
    if key == "instruction":
        return name_of_instruction(given)
    if key == "choices":
        return Path(given).stem
    return str(given) if key == "criterion" else str(given).rpartition(":")[2]


def make_spec(file: str | Path | Spec | None = None, **settings: Any) -> Spec:
    """The spec in a TOML file, if one is given, with `settings` overriding it."""
    values: dict[str, Any] = {}
    if isinstance(file, Spec):
        values = {name: getattr(file, name) for name in file.model_fields_set}
    elif file is not None:
        file = Path(file).expanduser()
        values = _beside(file.parent, normal_keys(read_toml(file)))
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
    for name in values.keys() & set(of_kind("data")):
        # A list holds the texts themselves, unless the setting takes several files.
        if settings_of()[name].several or not isinstance(values[name], list):
            values[name] = path(values[name], True)
    for name in values.keys() & set(of_kind("source")):
        values[name] = path(values[name], False)
    for name in values.keys() & {*of_kind("code"), "detector"}:
        found = [path(each, False) if ".py:" in str(each) else each for each in listed(values[name])]
        values[name] = found if isinstance(values[name], list) else found[0]
    if os.path.isfile(folder / str(values.get("instruction"))):
        values["instruction"] = path(values["instruction"], True)
    if "harness" in values:
        values["harness"] = [path(t, str(t).endswith((".yaml", ".yml"))) for t in listed(values["harness"])]
    if "topic" in values:  # only an AxBench folder or a trait file is a path
        values["topic"] = [
            str(folder / t) if axbench_folder(folder / str(t)) or _is_trait(folder / str(t)) else t
            for t in listed(values["topic"])
        ]
    if isinstance(concepts := values.get("concepts"), dict):
        values["concepts"] = {
            name: _concept_beside(folder, c) if isinstance(c, dict) else c for name, c in concepts.items()
        }
    return values


def _is_trait(path: Path) -> bool:
    return os.path.isfile(path) and trait_file(path) is not None


def _concept_beside(folder: Path, concept: dict[str, Any]) -> dict[str, Any]:
    concept = normal_keys(concept)
    files = {key: value for key, value in concept.items() if isinstance(value, str)}
    return concept | _beside(folder, files)
