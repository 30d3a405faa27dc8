"""Rows and their edits as the plain data that a trace takes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from interv.engine.conditions import Condition
from interv.metrics.success import is_letter, mentions
from interv.models.checkpoint import Checkpoint, per_checkpoint
from interv.models.tokens import decode_continuations, phrase_tokens

if TYPE_CHECKING:
    from interv.engine.fitting import Aim
    from interv.traces.types import Batch, Edit, Watched


def pack_batch(
    checkpoint: Checkpoint,
    prompts: Sequence[list[int]],
    steps: int,
    temperature: float,
    seeds: Sequence[int],
    served: Sequence[tuple[Condition, ...]] = (),
) -> Batch:
    """`prompts` and `seeds` have an entry for each row, and so has `served`, where rows serve conditions."""
    distinct, prompt_of_row = _distinct([tuple(ids) for ids in prompts])
    distinct_seeds, seed_of_row = _distinct(seeds)
    return {
        "prompts": [list(ids) for ids in distinct],
        "prompt_of_row": prompt_of_row,
        "condition_of_row": _distinct(served or [()] * len(prompts))[1],
        "steps": steps,
        "width": checkpoint.width,
        "stop_tokens": torch.tensor(checkpoint.stop_tokens, dtype=torch.long),
        "tracked": torch.tensor(tracked_tokens(checkpoint, [c for row in served for c in row])).long(),
        "temperature": temperature,
        "seeds": torch.tensor(distinct_seeds),
        "seed_of_row": seed_of_row,
        "watched": pack_watched(checkpoint, [conditions[0] for conditions in served]),
        "position_zero": any(conditions[0].positions == "every" for conditions in served),
    }


def pack_edits(
    rows: list[int], conditions: list[Condition], aims: list[list[Aim]], alphas: list[float | None]
) -> list[Edit]:
    """An edit for each layer, for rows whose conditions share a placement, a schedule and positions."""
    first = conditions[0]
    assert first.placement
    method = first.placement.method
    doses = [
        [(1.0 if alpha is None else alpha) if c.goal else math.nan]
        for c, alpha in zip(conditions, alphas, strict=True)
    ]
    return [
        {
            "functions": method.functions,
            "layer": at[0].layer,
            "span": len(aims[0]),
            "shared": at[0].shared,
            "target": {name: _stacked([aim.fit.target[name] for aim in at]) for name in at[0].fit.target},
            "rows": torch.tensor(rows),
            "alpha": torch.tensor(doses),
            "reconstructs": method.reconstructs and any(c.keep_error or not c.goal for c in conditions),
            "keep_error": torch.tensor([[condition.keep_error] for condition in conditions]),
            "all_positions": first.positions != "last",
            "schedule": first.schedule.function,
            "reads": first.schedule.reads,
            "watches": first.schedule.watches,
        }
        for at in zip(*aims, strict=True)
    ]


def pack_watched(checkpoint: Checkpoint, conditions: list[Condition]) -> Watched | None:
    watching = {schedule for schedule in {c.schedule for c in conditions} if schedule.watches}
    if not watching:
        return None
    nothing = torch.zeros(1, 1, dtype=torch.long)
    spellings = [
        _spellings(checkpoint, c.topic.forms) if c.schedule in watching else nothing for c in conditions
    ]
    starts, ends = _word_edges(checkpoint)
    return {"sequences": _stacked(spellings), "starts_in_word": starts, "ends_in_word": ends}


def tracked_tokens(checkpoint: Checkpoint, conditions: list[Condition]) -> list[int]:
    return sorted(
        {t for words in {c.topic.words for c in conditions} for t in topic_tokens(checkpoint, words)}
    )


@per_checkpoint
def topic_tokens(checkpoint: Checkpoint, words: tuple[str, ...]) -> list[int]:
    return sorted({token for word in words for token in phrase_tokens(checkpoint, word)})


@per_checkpoint
def _spellings(checkpoint: Checkpoint, forms: tuple[str, ...]) -> Tensor:
    """The usual tokenisations of a topic's forms, as `traces.schedule` holds sequences."""
    texts = {
        case
        for f in forms
        for case in (f, f.lower(), f.upper(), f.capitalize(), f.title())
        if mentions(forms, case)
    }
    found = sorted({tuple(phrase_tokens(checkpoint, text, after)) for text in texts for after in " \n"})
    return _stacked([torch.tensor(ids, dtype=torch.long) + 1 for ids in found])


@per_checkpoint
def _word_edges(checkpoint: Checkpoint) -> tuple[Tensor, Tensor]:
    """Masks over the vocabulary: does a token's text start inside a word, and end inside one?"""
    known = min(len(checkpoint.tokenizer), checkpoint.vocabulary)
    texts = decode_continuations(checkpoint, [[token] for token in range(known)])
    texts += [""] * (checkpoint.vocabulary - known)
    starts, ends = [is_letter(text[:1]) for text in texts], [is_letter(text[-1:]) for text in texts]
    return torch.tensor(starts), torch.tensor(ends)


def _distinct(values: Sequence[Any]) -> tuple[list[Any], Tensor]:
    places = {value: place for place, value in enumerate(dict.fromkeys(values))}
    return list(places), torch.tensor([places[value] for value in values])


def _stacked(tensors: list[Tensor]) -> Tensor:
    """Stack tensors, padding with zeros."""
    shape = [max(sizes) for sizes in zip(*(tensor.shape for tensor in tensors), strict=True)]
    stacked = tensors[0].new_zeros(len(tensors), *shape)
    for row, tensor in zip(stacked, tensors, strict=True):
        row[tuple(slice(size) for size in tensor.shape)] = tensor.detach()
    return stacked
