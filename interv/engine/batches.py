"""Cutting the rows still to be generated into batches, and packing a batch for the trace."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from interv._util import cache
from interv.backends.base import Backend, Call, halving
from interv.engine.fitting import Fitted
from interv.engine.plan import Condition, Placement, Plan
from interv.methods import CLEAN
from interv.metrics.success import is_letter
from interv.models.checkpoint import Checkpoint
from interv.models.tokens import decode_continuations, phrase_tokens
from interv.topics import Topic
from interv.traces.generate import generate
from interv.traces.schedule import ramp, until_hit

# Enough conditions share each prompt's cache that its cost vanishes. More would only swell the
# per-condition statistics that every batch returns.
CONDITIONS_TOGETHER = 32

Done = dict[Condition, set[tuple[str, int]]]


class Row(NamedTuple):
    """One generation. A baseline's text is the same for every topic, so it serves several conditions."""

    conditions: tuple[Condition, ...]
    prompt: str
    sample: int


@dataclass(frozen=True)
class Batcher:
    plan: Plan
    fitted: Fitted
    backend: Backend

    def calls(self, conditions: list[Condition], done: Done) -> Iterator[Call]:
        """Calls for the rows that aren't done. After a restart, the same rows fall in the same calls."""
        for group in _groups(conditions):
            rows = sorted(
                self._rows(group, done), key=lambda row: (-len(self._ids(row)), row.prompt, row.sample)
            )
            start = 0
            while start < len(rows):
                length = len(self._ids(rows[start])) + self.plan.spec.max_new_tokens
                size = self.backend.batch_size(length)
                yield halving(self._call, rows[start : start + size])
                start += size

    def _rows(self, group: list[tuple[Condition, ...]], done: Done) -> Iterator[Row]:
        for alike in group:
            for prompt, sample in itertools.product(
                self.plan.prompts_for(alike[0]), range(self.plan.spec.samples)
            ):
                if missing := tuple(c for c in alike if (prompt.text, sample) not in done.get(c, ())):
                    yield Row(missing, prompt.text, sample)

    def _ids(self, row: Row) -> list[int]:
        return self.plan.token_ids(self.plan.prefix(row.conditions[0]) + row.prompt)

    def _call(self, rows: list[Row]) -> Call:
        spec, checkpoint = self.plan.spec, self.plan.checkpoint
        prompts, prompt_of_row = _distinct([tuple(self._ids(row)) for row in rows])
        seeds, seed_of_row = _distinct(
            [int(cache.digest(spec.seed, r.prompt, r.sample)[:8], 16) for r in rows]
        )
        topics = dict.fromkeys(condition.topic for row in rows for condition in row.conditions)
        watched = _watched(checkpoint, rows)
        by_placement: dict[Any, list[int]] = defaultdict(list)
        for index, row in enumerate(rows):
            if placement := row.conditions[0].placement:
                by_placement[placement, row.conditions[0].schedule].append(index)
        interventions = [
            self._intervention(placement, rows, held) for (placement, _), held in by_placement.items()
        ]
        batch = {
            "prompts": [list(ids) for ids in prompts],
            "prompt_of_row": prompt_of_row,
            "condition_of_row": _distinct([row.conditions for row in rows])[1],
            "steps": spec.max_new_tokens,
            "width": checkpoint.width,
            "stop_tokens": torch.tensor(checkpoint.stop_tokens, dtype=torch.long),
            "tracked": torch.tensor(
                sorted({t for topic in topics for t in topic_tokens(checkpoint, topic)})
            ).long(),
            "temperature": spec.temperature,
            "seeds": torch.tensor(seeds),
            "seed_of_row": seed_of_row,
            "watched": watched,
            "position_zero": rows[0].conditions[0].positions == "every",
        }
        args = {"layout": checkpoint.layout, "batch": batch, "edits": interventions}
        return Call(
            generate,
            args | self.backend.generation_options,
            key=self._key(rows, batch),
            tokens=sum(len(self._ids(row)) + spec.max_new_tokens for row in rows),
            tag=rows,
        )

    def _key(self, rows: list[Row], batch: dict[str, Any]) -> str:
        columns = {c: self.columns(c) for c in dict.fromkeys(c for row in rows for c in row.conditions)}
        named = [([columns[c] for c in row.conditions], row.prompt, row.sample) for row in rows]
        settings = [batch[name] for name in ("prompts", "steps", "temperature")]
        return cache.digest(self.plan.checkpoint.id, self.plan.spec.seed, settings, named)

    def columns(self, condition: Condition) -> dict[str, Any]:
        """The condition as it is stored."""
        placement = condition.placement
        artifact = placement.artifact if placement else None
        return {
            "model": self.plan.checkpoint.id,
            "method": condition.method,
            "topic": condition.topic.name,
            "layer": placement.layer if placement else None,
            "alpha": self.fitted.alpha(condition),
            "strength": condition.strength,
            "schedule": condition.schedule,
            "positions": condition.positions,
            "keep_error": condition.keep_error,
            "artifact": artifact.name if artifact else None,
            "feature": self.fitted.fit(condition).feature if condition.edits else None,
            "transfer": bool(artifact and artifact.transfer),
        }

    def _intervention(self, placement: Placement, rows: list[Row], held: list[int]) -> dict[str, Any]:
        conditions = [rows[index].conditions[0] for index in held]
        targets = [self.fitted.fit(condition).target for condition in conditions]
        alphas = [self.fitted.alpha(condition) for condition in conditions]
        return {
            "functions": placement.method.functions,
            "span": 1,
            "layer": placement.layer,
            "shared": self.fitted.shared[placement],
            "target": {name: _stacked([target[name] for target in targets], name) for name in targets[0]},
            "rows": torch.tensor(held),
            "alpha": torch.tensor([[math.nan if alpha is None else alpha] for alpha in alphas]),
            "reconstructs": placement.method.reconstructs
            and any(c.keep_error or not c.edits for c in conditions),
            "keep_error": torch.tensor([[condition.keep_error] for condition in conditions]),
            "all_positions": conditions[0].positions != "last",
            "schedule": (f := {"until-hit": until_hit, "ramp": ramp}.get(conditions[0].schedule)),
            "reads": list(f.__code__.co_varnames[: f.__code__.co_argcount]) if f else [],
            "watches": bool(f),
        }


def _groups(conditions: list[Condition]) -> Iterator[list[tuple[Condition, ...]]]:
    """Conditions to batch together. Each tuple in a group is generated once."""
    alike: dict[Any, list[Condition]] = defaultdict(list)
    for c in conditions:
        for_all_topics = not c.edits and not c.inviting and (c.method == CLEAN or c.placement)
        alike[(c.method, c.placement, c.positions) if for_all_topics else c].append(c)
    # Rows that edit their whole prompt can't share its cache, so they go apart. Only an export uses "every".
    for positions in ("last", "all", "every"):
        cells = [tuple(cell) for cell in alike.values() if cell[0].positions == positions]
        count = math.ceil(len(cells) / CONDITIONS_TOGETHER)
        for index in range(count):
            yield cells[index * len(cells) // count : (index + 1) * len(cells) // count]


def _distinct(values: list[Any]) -> tuple[list[Any], Tensor]:
    places = {value: place for place, value in enumerate(dict.fromkeys(values))}
    return list(places), torch.tensor([places[value] for value in values])


def _stacked(tensors: list[Tensor], name: str) -> Tensor:
    """Stack tensors, padding with zeros. Token sequences keep their ends aligned."""
    shape = [max(sizes) for sizes in zip(*(tensor.shape for tensor in tensors), strict=True)]
    stacked = tensors[0].new_zeros(len(tensors), *shape)
    for row, tensor in zip(stacked, tensors, strict=True):
        span = [slice(size) for size in tensor.shape]
        if name in ("preceding", "sequences"):
            span[-1] = slice(shape[-1] - tensor.shape[-1], None)
        row[tuple(span)] = tensor.detach()
    return stacked


@lru_cache(maxsize=1024)
def topic_tokens(checkpoint: Checkpoint, topic: Topic) -> list[int]:
    return sorted({token for word in topic.words for token in phrase_tokens(checkpoint, word)})


@lru_cache(maxsize=1024)
def _spellings(checkpoint: Checkpoint, topic: Topic) -> Tensor:
    """The usual tokenisations of the topic's forms, right-aligned, plus one so that zeros are padding."""
    texts = {case for f in topic.forms for case in (f, f.lower(), f.upper(), f.capitalize(), f.title())}
    found = sorted({tuple(phrase_tokens(checkpoint, text, after)) for text in texts for after in " \n"})
    longest = max(map(len, found))
    return torch.tensor([[0] * (longest - len(ids)) + [token + 1 for token in ids] for ids in found])


@lru_cache(maxsize=2)
def _word_edges(checkpoint: Checkpoint) -> tuple[Tensor, Tensor]:
    """Masks over the vocabulary: does a token's text start inside a word, and end inside one?"""
    known = min(len(checkpoint.tokenizer), checkpoint.config.vocab_size)
    texts = decode_continuations(checkpoint, [[token] for token in range(known)])
    texts += [""] * (checkpoint.config.vocab_size - known)
    starts, ends = [is_letter(text[:1]) for text in texts], [is_letter(text[-1:]) for text in texts]
    return torch.tensor(starts), torch.tensor(ends)


def _watched(checkpoint: Checkpoint, rows: list[Row]) -> dict[str, Tensor] | None:
    conditions = [row.conditions[0] for row in rows]
    if all(condition.schedule == "always" for condition in conditions):
        return None
    nothing = torch.zeros(1, 1, dtype=torch.long)
    spellings = [nothing if c.schedule == "always" else _spellings(checkpoint, c.topic) for c in conditions]
    starts, ends = _word_edges(checkpoint)
    return {"sequences": _stacked(spellings, "sequences"), "starts_in_word": starts, "ends_in_word": ends}
