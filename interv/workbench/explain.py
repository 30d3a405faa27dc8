"""What a lens or an SAE reads in a text: the top features of z at each token."""

from __future__ import annotations

from typing import Any

import polars as pl

from interv._util import cache, progress
from interv.analysis.conditions import DICTIONARIES
from interv.backends.base import Call
from interv.engine.pipeline import backend_for
from interv.engine.plan import Inputs, Plan, make_plan
from interv.errors import InputError
from interv.models.tokens import decode_continuations
from interv.spec.sweep import make_spec
from interv.workbench.bench import methods_named

TOP, MOST_TOP = 5, 1000
SCHEMA = pl.Schema(
    {
        "method": pl.String,
        "artifact": pl.String,
        "layer": pl.Int64,
        "position": pl.Int64,
        "token": pl.String,
        "rank": pl.Int64,
        "feature": pl.Int64,
        "label": pl.String,
        "value": pl.Float64,
    }
)


def explain(text: str, *, top: int = TOP, norm: bool = False, **settings: Any) -> pl.DataFrame:
    """A row for each method, layer, token and rank. `settings` are a sweep's, such as `layer` and `sae`.

    A lens's feature is a token, whose text is its `label`. An SAE's features that are zero are left out,
    and a token with no active feature has one row of nulls. With `norm`, a lens applies the model's final
    norm first, and so shows its prediction of the next token, not the z that an edit changes.
    """
    if not text.strip():
        raise InputError("The text is empty. Give some text to explain.")
    if not 1 <= top <= MOST_TOP:
        raise InputError(f"--top can't be {top}. Give a number from 1 to {MOST_TOP:,}.")
    settings |= {"method": methods_named(settings, "logit-lens"), "max_new_tokens": 1}
    spec = make_spec(**settings)
    if any(method not in DICTIONARIES for method in spec.method) or spec.vector:
        raise InputError(f"explain reads a dictionary's features. Use --method {' or '.join(DICTIONARIES)}.")
    backend = backend_for(spec)
    plan = make_plan(spec, Inputs([], []), backend.checkpoint)
    ids, context = plan.token_ids(text.strip()), plan.checkpoint.context
    if len(ids) > context:
        raise InputError(f"The text has {len(ids):,} tokens, and the context holds {context:,}. Shorten it.")
    for entry in plan.skipped:
        progress.say(f"Left out: {entry['method']} at layer {entry['layer']}: {entry['reason']}.")

    from interv.traces.explain import top_features

    placements = sorted(plan.placements, key=lambda placement: placement.layer or 0)
    readers = [
        {
            "layer": p.layer,
            "features": p.method.features.read,
            "shared": p.artifact.source if p.artifact else {},
            "norm": norm,
        }
        for p in placements
    ]
    names = [(p.method.name, p.artifact and p.artifact.name, p.layer) for p in placements]
    args = {"layout": plan.checkpoint.layout, "ids": ids, "readers": readers, "top": top}
    call = Call(
        top_features, args, cache.digest("explain", plan.checkpoint.id, ids, names, top, norm), len(ids)
    )
    [(_, results)] = backend.run([call])

    rows, tokens = [], _spelled(plan, ids)
    for name, result in zip(names, results, strict=True):
        for position, token in enumerate(tokens):
            found, values = result["features"][position], result["values"][position]
            if name[0] == "sae":
                entries = [(f, None, value) for f, value in zip(found, values, strict=True) if value > 0]
            else:
                entries = list(zip(found, _spelled(plan, found), values, strict=True))  # type: ignore[arg-type]
            ranked: list[Any] = [(rank, *entry) for rank, entry in enumerate(entries, 1)] or [(None,) * 4]
            rows += [(*name, position, token, *entry) for entry in ranked]
    return pl.DataFrame(rows, schema=SCHEMA, orient="row")


def _spelled(plan: Plan, ids: list[int]) -> list[str]:
    """Each token's text, or its name in the vocabulary if it is special or only part of a character."""
    texts = decode_continuations(plan.checkpoint, [[token] for token in ids])
    names = plan.checkpoint.tokenizer.convert_ids_to_tokens(ids)
    return [
        text if text and "\ufffd" not in text else name or f"<{token}>"
        for token, text, name in zip(ids, texts, names, strict=True)
    ]
