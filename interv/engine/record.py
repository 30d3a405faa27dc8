"""What run.json says about a sweep: its identity, and what a reader needs to trust and repeat it."""

from __future__ import annotations

from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from interv._util import cache
from interv._util.plugins import describe
from interv.methods import PROMPTING, REGISTRY
from interv.methods.base import Method
from interv.spec.sweep import Spec, as_data
from interv.store.schema import FORMAT

if TYPE_CHECKING:
    from interv.engine.plan import Plan

PROTOCOL = 1  # raise it when the same settings would give other rows
_PACKAGES = ("interv", "torch", "transformers", "nnsight", "sae-lens", "scikit-learn", "polars")
_JUDGING = ("judge", "rubric", "perplexity_model", "grammar")
_MECHANICS = ("out", "shard", "device", "batch_size")


def grid_name(spec: Spec) -> str:
    """Equal for the shards of one sweep, and for one sweep under different judges."""
    settings = as_data(spec, changed_only=True)
    settings = {name: value for name, value in settings.items() if name not in (*_JUDGING, *_MECHANICS)}
    return cache.digest(settings | {"model": spec.model_name}, spec.shard and spec.shard[1])[:8]


def default_folder(spec: Spec) -> Path:
    folder = Path("runs") / f"{Path(spec.model_name).name}-{grid_name(spec)}"
    return folder / "shard-{}-of-{}".format(*spec.shard) if spec.shard else folder


def fingerprint(spec: Spec) -> str | None:
    """Changes with any setting, or any file that one names. None where Python objects are involved."""
    from interv.models.presets import find_preset

    detectors = [concept.detector for concept in spec.concepts.values()]
    if any(isinstance(m, Method) for m in spec.method) or any(map(callable, detectors)):
        return None
    preset = find_preset(spec.model_name)
    named = [
        *preset.checkpoints,
        spec.prompts,
        spec.pairs,
        *spec.sae,
        spec.tuned_lens,
        spec.reft,
        *spec.vector,
    ]
    named += [spec.judge, spec.perplexity_model]
    named += [concept.pairs for concept in spec.concepts.values() if isinstance(concept.pairs, Path)]
    named += [str(code).rpartition(":")[0] for code in (*spec.method, *detectors)]
    paths = [Path(name).expanduser() for name in named if name]
    files = [file for path in paths for file in (path, *path.glob("*"), *path.glob("*/*")) if file.is_file()]
    stamps = sorted((str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files)
    settings = {name: value for name, value in as_data(spec).items() if name not in ("out", "batch_size")}
    return cache.digest(version("interv"), PROTOCOL, settings, preset.model_dump(), stamps)


def identity(plan: Plan) -> dict[str, Any]:
    """The settings that affect results, and no others. The dtype joins them once it is known."""
    spec, checkpoint = plan.spec, plan.checkpoint
    methods = {placement.method for placement in plan.placements}
    artifacts = [placement.artifact for placement in plan.placements if placement.artifact]
    prompted = [condition for condition in plan.conditions if condition.method == PROMPTING]
    return {
        "protocol version": PROTOCOL,
        "model": checkpoint.id,
        "model revision": checkpoint.revision,
        "chat": spec.chat,
        "bos": plan.bos,
        "max_new_tokens": spec.max_new_tokens,
        "temperature": spec.temperature,
        "seed": spec.seed,
        "lens_cutoff": spec.lens_cutoff,
        "shard": spec.shard and list(spec.shard),
        "topic": {topic.name: cache.digest(topic.identity()) for topic in plan.topics},
        "pairs": {name: cache.digest(pairs) for name, pairs in plan.pairs.items()},
        "template": {condition.topic.name: plan.prefix(condition) for condition in prompted},
        "artifact": {f"{artifact.name} at layer {artifact.layer}": artifact.digest for artifact in artifacts},
        "method source": {m.name: _source(m) for m in methods if m.name not in REGISTRY},
    }


def _source(method: Method) -> str:
    return cache.digest(describe([method.fit, method.load, *method.functions.values(), method.where]))


def run_info(plan: Plan, command: str, dtype: str, fits: list[dict[str, Any]]) -> dict[str, Any]:
    spec, checkpoint = plan.spec, plan.checkpoint
    strengths = {condition.strength for condition in plan.conditions if condition.strength is not None}
    resolved = {
        "method": list(dict.fromkeys(condition.method for condition in plan.conditions)),
        "topic": [topic.name for topic in plan.topics],
        "layer": plan.layers,
        "strength": sorted(strengths),
        "max_prompts": len(plan.prompts),
        "bos": plan.bos,
        "dtype": dtype,
    }
    return {
        "format": FORMAT,
        "command": command,
        "settings": as_data(spec) | resolved,
        "identity": identity(plan) | {"dtype": dtype},
        "grid": grid_name(spec),
        "shard": spec.shard and list(spec.shard),
        "model": {
            "name": spec.model_name,
            "id": checkpoint.id,
            "revision": checkpoint.revision,
            "dtype": dtype,
            "layers": checkpoint.layers,
            "remote": spec.remote is not None,
            "instruct": bool(checkpoint.tokenizer.chat_template),
        },
        "judge": None,
        "topics": {
            topic.name: {"forms": list(topic.forms), "words": list(topic.words)} for topic in plan.topics
        },
        "fits": fits,
        "skipped": plan.skipped,
        "notes": plan.notes,
        "planned_rows": plan.count_rows(plan.conditions),
        "finished": None,
        "versions": {package: version(package) for package in _PACKAGES},
    }
