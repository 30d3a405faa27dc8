"""Keys, each made from those of its inputs. They say whether stored work can be used again.

No key covers a user's code. What depends on that is run again, in whole or, in `replay`, in part.
"""

from __future__ import annotations

from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path
from typing import Any

from interv._util import cache
from interv._util.source import library_key
from interv.data.axbench import axbench_folder
from interv.data.traits import instruction_file, trait_file
from interv.engine.plan import Plan
from interv.models.presets import find_preset
from interv.spec.command import as_data, holds_objects, named_by
from interv.spec.judge import JudgeSettings
from interv.spec.options import affecting
from interv.spec.sweep import Spec


def grid_key(spec: Spec) -> str:
    """Equal for the shards of one sweep, and for one sweep under different judges or benchmarks."""
    ignored = (*JudgeSettings.model_fields, *affecting("machine"), "harness", "harness_limit")
    settings = {
        name: value for name, value in as_data(spec, changed_only=True).items() if name not in ignored
    }
    return cache.digest(settings | {"model": spec.model_name}, spec.shard and spec.shard[1])[:8]


def default_folder(spec: Spec) -> Path:
    # The 2 is part of every default name. Without it, a repeated command wouldn't find its run.
    folder = Path("runs") / f"{Path(spec.model_name).name}-{cache.digest(2, grid_key(spec))[:8]}"
    return folder / "shard-{}-of-{}".format(*spec.shard) if spec.shard else folder


def command_key(spec: Spec, model: str) -> str | None:
    """Changes with any setting, any file that one names, and interv itself. None if there is user's code.

    `model` is the checkpoint's id, which for an adapter is a base that no setting names.
    """
    if holds_objects(spec) or any(".py:" in name for name in named_by(spec, "code")):
        return None
    preset = find_preset(spec.model_name)
    named = [model, *preset.checkpoints, *named_by(spec, "data", "source")]
    named += [found[0] for topic in spec.topic if (found := axbench_folder(topic))]
    classifiers = [spec.classifier, *(concept.classifier for concept in spec.concepts.values())]
    named += [given.rpartition(":")[0] for given in classifiers if given]
    instructions = [spec.instruction, *(concept.instruction for concept in spec.concepts.values())]
    named += [*map(trait_file, spec.topic), *map(instruction_file, filter(None, instructions))]
    paths = [Path(name).expanduser() for name in named if name]
    # A file beside a vector may say where it goes.
    paths += [beside for given in spec.vector for beside in Path(given).parent.glob("*metadata*.json")]
    files = {file for path in paths for file in (path, *path.glob("*"), *path.glob("*/*")) if file.is_file()}
    stamps = sorted((str(f), f.stat().st_size, f.stat().st_mtime_ns, f.stat().st_ctime_ns) for f in files)
    settings = {name: value for name, value in as_data(spec).items() if name not in ("out", "batch_size")}
    return cache.digest(library_key(), version("transformers"), settings, preset.model_dump(), stamps)


def run_keys(plan: Plan, dtype: str, fitted_on: Collection[str] = ()) -> dict[str, Any]:
    """What all of a folder's rows must share, by name. `fitted_on` are the topics whose pairs were read."""
    spec = plan.spec
    artifacts = [artifact for edit in plan.placed for artifact in edit.artifacts]
    shows_examples = any(c.columns["placement"] == "examples" for c in plan.conditions)
    if shows_examples or any("pairs" in edit.needs for edit in plan.placed):
        fitted_on = plan.pairs
    return {
        "model": plan.checkpoint.id,
        "model revision": plan.checkpoint.revision,
        "dtype": dtype,
        **{name: getattr(spec, name) for name in affecting("rows")},
        **plan.encoder.settings,
        "choices": not plan.task.judged,
        "shard": spec.shard and list(spec.shard),
        "topic": {topic.name: cache.digest(topic.words) for topic in plan.topics},
        "instruction": {t.name: cache.digest(t.wordings, t.questions) for t in plan.topics if t.wordings},
        "pairs": {name: cache.digest(plan.pairs[name]) for name in fitted_on},
        "artifact": {f"{artifact.name} at layer {artifact.layer}": artifact.digest for artifact in artifacts},
        **({"set of prompts": plan.inputs.bundled} if spec.prompts is None else {}),
    }
