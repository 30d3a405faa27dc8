"""A conversation: `generate` for each round, each row with its own history, in one call and so one job."""

from __future__ import annotations

from collections.abc import Callable
from os.path import commonprefix
from typing import TYPE_CHECKING, Any, TypedDict

import torch
from torch import Tensor

from interv.traces.edit import edit_layers
from interv.traces.generate import generate
from interv.traces.model import head_input, left_padded

if TYPE_CHECKING:
    from interv.traces.types import Batch, Edit


class Script(TypedDict):
    """A prompt's conversation as its template writes it, with gaps for the replies."""

    start: list[int]  # a BOS that isn't in the text
    opening: str  # the part of the first reply that was written for the model
    trims: bool  # the template drops the white space around a reply
    rounds: list[list[str]]  # for each later round, the text before, between and after the earlier replies


def converse(
    model: Any,
    layout: dict[str, Any],
    batch: Batch,
    edits: list[Edit],
    scripts: list[Script],
    script_of_row: list[int],
    texts_of: Callable[..., list[str]],
    new_cache: Callable[[int], Any] | None = None,
) -> list[dict[str, Any]]:
    """What `generate` gives in each round, with the `texts` of the replies.

    A reply goes back into the history as text, as it does in any chat. `texts_of` is `reply_texts`.
    """
    own = [scripts[index] for index in script_of_row]
    prompts = [batch["prompts"][index] for index in batch["prompt_of_row"].tolist()]
    results: list[dict[str, Any]] = []
    history = None
    # A gate reads the whole prompt before it edits any of it, and a user's trace may do anything.
    remembers = not any(edit["gate"] or edit["functions"]["trace"] for edit in edits)
    for number in range(len(own[0]["rounds"]) + 1):
        now: Any = {**batch, "seeds": batch["seeds"] + number}
        if number:
            said = zip(*(result["texts"] for result in results), strict=True)
            prompts = [_prompt(model.tokenizer, *each) for each in zip(own, said, strict=True)]
            now.update(prompts=prompts, prompt_of_row=torch.arange(len(prompts)))
        cache_for = new_cache
        if new_cache and remembers:
            history = _read(model, layout, now, edits, [ids[:-1] for ids in prompts], history, new_cache)
            cache_for = _copier(history[1], new_cache)
        result: dict[str, Any] = generate(model, layout, now, edits, new_cache=cache_for)
        lengths, stops = result["length"].tolist(), batch["stop_tokens"].tolist()
        tokens = [ids[:length] for ids, length in zip(result["tokens"].tolist(), lengths, strict=True)]
        results.append({**result, "texts": texts_of(model.tokenizer, stops, prompts, tokens)})
    return results


def _prompt(tokenizer: Any, script: Script, said: tuple[str, ...]) -> list[int]:
    replies = [script["opening"] + said[0], *said[1:]]
    if script["trims"]:
        replies = [reply.strip() for reply in replies]
    parts = zip(script["rounds"][len(replies) - 1], [*replies, ""], strict=True)
    text = "".join(around + reply for around, reply in parts)
    return script["start"] + tokenizer(text, add_special_tokens=False).input_ids


def _read(
    model: Any,
    layout: dict[str, Any],
    batch: Batch,
    edits: list[Edit],
    rows: list[list[int]],
    history: tuple[list[list[int]], Any] | None,
    new_cache: Callable[[int], Any],
) -> tuple[list[list[int]], Any]:
    """`rows` and their key-value cache. What starts as it did in the last round's `history` isn't read again.

    The last reply is read again, since its own states had edits that a prompt's positions don't get.
    """
    inputs = left_padded(rows)
    mask = inputs["attention_mask"]
    cache, kept = new_cache(mask.shape[1]), 0
    if history:
        old, old_cache = history
        pairs = zip(old, rows, strict=True)
        kept = mask.shape[1] - max(len(new) - len(commonprefix([was, new[:-1]])) for was, new in pairs)
    if history and kept:
        # Each row is padded on the left by another amount than before.
        shifts = torch.tensor([len(new) - len(was) for was, new in zip(old, rows, strict=True)])
        columns = torch.arange(kept) + shifts[:, None] - (mask.shape[1] - max(map(len, old)))
        _copy(old_cache, cache, columns.clamp(min=0))
    unread = {name: inputs[name][:, kept:] for name in ("input_ids", "position_ids")}
    of_prompt = [edit for edit in edits if edit["positions"] not in ("last", "reply")]
    with model.trace(**unread, attention_mask=mask, past_key_values=cache, use_cache=True, logits_to_keep=1):
        edit_layers(model, layout, batch, of_prompt, {"prompt": mask})
        head_input(model, layout)
    return rows, cache


def _copier(history: Any, new_cache: Callable[[int], Any]) -> Callable[[int], Any]:
    """`generate` adds to its cache and drops rows from it, so it gets a copy."""
    return lambda length: _copy(history, new_cache(length))


def _copy(source: Any, target: Any, columns: Tensor | None = None) -> Any:
    """Fill an empty cache with all of `source`, or with these `columns` [rows, positions] of each row."""
    for layer, empty in zip(source.layers, target.layers, strict=True):
        if layer.is_initialized:  # some layers use another's keys
            parts = layer.plain()
            if columns is not None:
                parts = [part.take_along_dim(columns[:, None, :, None].to(part.device), 2) for part in parts]
            empty.update(*parts)
    return target
