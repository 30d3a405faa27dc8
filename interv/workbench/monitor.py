"""Where a direction is present in a text, token by token and turn by turn. The model isn't edited."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import polars as pl

from interv._util import progress
from interv.data.messages import is_conversation
from interv.data.prompts import Prompt, read_prompts
from interv.data.tables import TABLE_SUFFIXES
from interv.engine.inputs import read_inputs
from interv.engine.session import Engine, readings_for
from interv.errors import InputError
from interv.interventions.edit import Edit
from interv.interventions.intervention import Intervention
from interv.spec.options import SteerOptions, documented
from interv.spec.sweep import Spec, make_spec
from interv.workbench import NOT_FOR_READING, monitor_page
from interv.workbench.bench import Bench, open_bench
from interv.workbench.transcript import Transcript, transcript

if TYPE_CHECKING:
    from interv.workbench.projections import Probe

_UNNAMED = "vector"  # the topic of a given vector that has none
_EXAMPLES = ("pairs", "positive", "negative", "pooling")


@documented
def monitor(
    session: Engine,
    text: Any,
    intervention: Intervention | str | Path | None = None,
    *,
    column: str | None = None,
    out: str | Path | None = None,
    force: bool = False,
    **settings: Unpack[SteerOptions],
) -> pl.DataFrame:
    """A row for each token of a text, a conversation, a list or frame of them, or a file.

    `projection` is the token's activation along the unit direction, or an SAE feature's activation. `level`
    is that on a scale where the fit's negatives average 0 and its positives 1. `turn_projection` and
    `turn_level` are the mean over the token's turn, or a feature's peak. Give a saved `intervention`, or
    settings such as `topic="snow"`. `out` is an .html page, or a .csv or .parquet file.
    """
    if unused := settings.keys() & NOT_FOR_READING:
        raise InputError(f"monitor only reads the model, so it has no use for {min(unused)}. Drop it.")
    path = None if out is None else monitor_page.checked_path(Path(out).expanduser(), force)
    prompts = _read(text, column)
    given: dict[str, Any] = {**settings, "prompts": ["Hello"], "max_new_tokens": 1}
    chosen = {name: given.pop(name) for name in ("layer", *_EXAMPLES) if name in given and intervention}
    if intervention is None:
        given["alpha"] = 1  # so that no pilot looks for a dose
        if "vector" in given and not given.keys() & {"topic", "instruction"}:
            given["topic"] = _UNNAMED
    bench = open_bench(session, intervention, given, "steering")
    texts = [transcript(bench.plan.encoder, prompt.conversation or prompt.text) for prompt in prompts]
    edits = _saved_edits(bench, chosen) if intervention else _fitted_edits(session, bench)
    layers = make_spec(layer=settings.get("layer")).layer
    probes = [(edit, place) for edit in edits for place in _places(edit, layers)]
    if not probes:
        has = ", ".join(map(str, sorted({layer for edit in edits for layer in edit.layers})))
        raise InputError(f"This intervention has no direction at that --layer. Give one of: {has}.")
    rows = _frame(prompts, texts, probes, _values(bench, texts, probes))
    if path:
        monitor_page.write(path, rows, bench.plan.checkpoint.id)
        progress.say(f"Saved in {path}")
    return rows


def _read(given: Any, column: str | None) -> list[Prompt]:
    """A string is a text, unless it names a file or looks like a file's name."""
    if isinstance(given, str):
        like_a_file = not re.search(r"\s", given) and Path(given).suffix.lower() in {".txt", *TABLE_SUFFIXES}
        if not given.strip():
            raise InputError("The text is empty. Give some text, or a file of texts.")
        if not like_a_file and not os.path.isfile(os.path.expanduser(given)):
            return [Prompt(given, 1)]
    return read_prompts([given] if is_conversation(given) else given, [column] if column else [])


def _with_directions(edits: Sequence[Edit], width: int) -> list[Edit]:
    from interv.workbench.projections import has_direction

    if found := [edit for edit in edits if has_direction(edit, width)]:
        return found
    raise InputError(
        f"{edits[0].method.name} has no direction to watch. Use a steering vector, a probe, an SAE's feature "
        "or a --vector. For a lens, use `interv explain`."
    )


def _fitted_edits(session: Engine, bench: Bench) -> list[Edit]:
    bench = bench.checked(session, judged=False).ready()
    edits = _with_directions([edit for c in bench.edited for edit in c.edits], bench.plan.checkpoint.width)
    return _scaled(bench, edits)


def _saved_edits(bench: Bench, given: Mapping[str, Any]) -> list[Edit]:
    """With the scale that was saved, unless `given` has examples to set another."""
    plan, edits = bench.plan, _with_directions(bench.edited[0].edits, bench.plan.checkpoint.width)
    spec: Spec = make_spec(plan.spec, **{name: given[name] for name in given.keys() & set(_EXAMPLES)})
    if spec.examples is not None:
        edits = [replace(edit, ends=()) for edit in edits]
    plan = replace(plan, spec=spec, inputs=read_inputs(spec, topics=plan.topics))
    return _scaled(replace(bench, plan=plan), edits)


def _scaled(bench: Bench, edits: list[Edit]) -> list[Edit]:
    from interv.workbench.projections import with_ends

    plan, found = bench.plan, []
    for edit in edits:
        name = edit.topic.name
        if edit.ends:
            found.append(edit)
        elif plan.spec.examples is not None or (name != _UNNAMED and name in plan.pairs):
            if plan.spec.examples is None and edit.topic.pairs is None and not edit.topic.wordings:
                progress.say(f"The scale is set by interv's own examples of {name}. --pairs gives yours.")
            found.append(with_ends(edit, readings_for(plan, bench.backend)))
        else:
            progress.say(f"{name} has no scale. To set one, give --pairs, or --positive and --negative.")
            found.append(edit)
    return found


def _places(edit: Edit, layers: Sequence[int | str]) -> list[int]:
    """Those of the layers that were asked for, or else the one that best tells its examples apart."""
    if not layers:
        gaps = [abs(ends.positive - ends.negative) / (ends.spread or 1) for ends in edit.ends]
        return [gaps.index(max(gaps)) if gaps else len(edit.layers) // 2]
    if "all" in layers:
        return list(range(len(edit.layers)))
    spans = [list(map(int, re.split(r"(?<=\d)-", str(given)))) for given in layers]
    return [place for place, layer in enumerate(edit.layers) if any(s[0] <= layer <= s[-1] for s in spans)]


def _values(bench: Bench, texts: Sequence[Transcript], probes: Sequence[Probe]) -> np.ndarray:
    """[probes, tokens], for the texts end to end.

    Past the model's context, each further half of a context is read after the half before it.
    """
    from interv.workbench.projections import project

    context, windows = bench.plan.checkpoint.context, []
    half = context // 2
    for ids in (text.ids for text in texts):
        windows.append((ids[:context], 0))
        for start in range(context, len(ids), half):  # position 0 may be a BOS, which a model needs
            windows.append((ids[:1] + ids[start - half + 1 : start + half], half))
    found = project(bench.backend, [ids for ids, _ in windows], probes)
    return np.concatenate([own[:, known:].numpy() for own, (_, known) in zip(found, windows, strict=True)], 1)


def _frame(
    prompts: Sequence[Prompt], texts: Sequence[Transcript], probes: Sequence[Probe], values: np.ndarray
) -> pl.DataFrame:
    from interv.workbench.projections import is_feature

    tokens = pl.DataFrame(
        {
            "line": [prompt.line for prompt in prompts],
            "turn": [text.turns for text in texts],
            "role": [[None if turn is None else text.roles[turn] for turn in text.turns] for text in texts],
            "token": [text.tokens for text in texts],
        },
        {"line": int, "turn": list[int], "role": list[str], "token": list[str]},
    )
    tokens = tokens.select(pl.int_range(pl.len()).alias("text"), pl.all()).explode("turn", "role", "token")
    position, projection, frames = pl.int_range(pl.len()).over("text"), pl.col("projection"), []
    tokens = tokens.select("text", "line", "turn", "role", position.alias("position"), "token")
    for number, ((edit, place), own) in enumerate(zip(probes, values, strict=True)):
        ends = edit.ends[place] if edit.ends else None
        gap = ends.positive - ends.negative if ends else 0
        # Position 0's activation is many times the usual size, whatever the text, and no fit reads it.
        read = pl.when(pl.col("position") > 0).then(projection)
        turn = (read.max() if is_feature(edit) else read.mean()).over("text", "turn")
        turn = pl.when(pl.col("turn").is_not_null()).then(turn)
        zero = pl.lit(ends.negative if ends and gap else None, pl.Float64)
        about = {"method": edit.method.name, "topic": edit.topic.name}
        frames.append(
            tokens.with_columns(projection=pl.Series(own, dtype=pl.Float64)).with_columns(
                level=(read - zero) / gap,
                turn_projection=turn,
                turn_level=(turn - zero) / gap,
                direction=pl.lit(number, pl.Int64),
                **{name: pl.lit(value) for name, value in about.items()},
                layer=pl.lit(edit.layers[place], pl.Int64),
            )
        )
    return pl.concat(frames)
