"""Runs and interventions of older formats, as today's.

It happens on reading, so a folder changes only when a sweep adds to it.
"""

from typing import Any

import polars as pl

from interv._util import cache
from interv.data.prompts import Prompt
from interv.store.info import FORMAT, RunInfo

SCORER = "format 1"  # no scorer of today's, so that a sweep scores these rows again
_ORIGIN = ("model", "chat", "system", "thinking", "bos", "max_new_tokens", "held_out", "searched")
_ADDITIVE = ["probe", "steering", "reft-r1", "vector", "random", "logit-bias"]


def upgrade_info(info: dict[str, Any]) -> dict[str, Any]:
    if info["format"] == 1:
        info = _info_from_1(info)
    if info["format"] <= 2:
        if "openings" in (identity := info.get("identity", {})):
            identity["set of prompts"] = "openings" if identity.pop("openings") else "mixed"
        identity["follow_up"] = []
        for record in (*info.get("fits", ()), *info.get("ladders", ())):
            record["component"] = None if record["layer"] is None else "block"
    return info | {"format": FORMAT}


def upgrade(frame: pl.DataFrame, info: RunInfo) -> pl.DataFrame:
    """Rows, directions, a batch of both, or side effects. Today's are returned as they are."""
    if "goal" not in frame:
        frame = _frame_from_1(frame, info)
    if "component" not in frame:
        frame = frame.with_columns(component=pl.when(pl.col("layer").is_not_null()).then(pl.lit("block")))
    if "round" not in frame:
        frame = frame.with_columns(round=pl.lit(0, pl.Int64))
    return frame


def upgrade_intervention(saved: dict[str, Any], version: int) -> dict[str, Any]:
    if version == 1:  # it had one layer, and read the goal from the dose
        layer, dose = saved.pop("layer"), saved["strength"] or saved["alpha"]
        saved |= {
            "layers": [] if layer is None else [layer],
            "goal": "suppress" if dose < 0 else "promote",
            "constants": [saved["constants"]],
            "held_out": saved["held_out"] and upgrade_score(saved["held_out"]),
        }
    if version <= 2:  # it had one edit, and knew code by digests that can't be compared with today's
        origin = {name: saved.pop(name) for name in _ORIGIN if name in saved}
        topic = saved["topic"]
        graded, had_code = topic.pop("graded", False), topic.pop("detector")
        if had_code:
            topic["needs"] = "scorer" if graded else "detector"
            topic["key"] = "bundled" if topic["name"] == "french" and not graded else None
        saved = origin | {"edits": [saved | {"code": saved["code"] and []}]}
    return saved


def upgrade_tensor_name(name: str, version: int) -> str:
    """Today it starts with the numbers of its edit and of its layer."""
    return {1: "0.0.", 2: "0."}.get(version, "") + name


def upgrade_score(old: dict[str, Any]) -> dict[str, Any]:
    """A format 1 score. Its rates were raw, and its texts are gone, so its coherent success is unknown."""
    raw = {
        "success": "raw_success",
        "low": "raw_low",
        "high": "raw_high",
        "clean_success": "clean_raw_success",
    }
    return {raw.get(name, name): value for name, value in old.items()}


def _info_from_1(old: dict[str, Any]) -> dict[str, Any]:
    identity, template = dict(old["identity"]), old["settings"]["template"]
    identity["template"] = {
        topic: template if prefix == template.replace("{topic}", topic) else prefix
        for topic, prefix in identity["template"].items()
    }
    identity["topic"] = {name: cache.digest(topic["words"]) for name, topic in old["topics"].items()}
    identity["lens_cutoff"] = "paper" if identity["lens_cutoff"] is None else identity["lens_cutoff"]
    identity |= {
        "system": None,
        "thinking": False,
        "pooling": None,
        "choices": False,
        "openings": False,
    }
    del identity["method source"]
    return old | {
        "identity": identity,
        "settings": old["settings"] | {"template": list(dict.fromkeys(identity["template"].values()))},
        "topics": {name: topic | {"scorer": SCORER} for name, topic in old["topics"].items()},
        "finished": None,
    }


def _frame_from_1(frame: pl.DataFrame, info: RunInfo) -> pl.DataFrame:
    method, dose = pl.col("method"), pl.coalesce("strength", "alpha")
    templates = pl.col("topic").replace_strict(
        info.identity["template"], default=None, return_dtype=pl.String
    )
    roles = {"clean": "baseline", "prompting": "baseline", "logit-bias": "control", "random": "control"}
    # They have no error to keep, but were stored with the sweep's setting.
    mislabelled = method.is_in(_ADDITIVE) & pl.col("keep_error").all().over("method")
    frame = frame.with_columns(
        last_layer="layer",
        keep_error=pl.col("keep_error") & ~mislabelled,
        template=pl.when(method == "prompting").then(templates),
        goal=pl.when(dose < 0)
        .then(pl.lit("suppress"))
        .when(dose.is_not_null() | (method == "prompting"))
        .then(pl.lit("promote")),
        role=method.replace_strict(roles, default="method", return_dtype=pl.String),
    )
    if "prompt" not in frame:
        return frame
    ids = {text: Prompt(text, 0).id for text in frame["prompt"].drop_nulls().unique()}
    return frame.with_columns(
        prompt_id=pl.col("prompt").replace_strict(ids, default=None, return_dtype=pl.String),
        score=pl.col("success").cast(pl.Float64),
        scorer=pl.lit(SCORER),
    )
