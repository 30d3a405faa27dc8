"""A conversation: `generate` for each round, each row with its own history, in one call and so one job."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypedDict

import torch

from interv.traces.generate import generate
from interv.traces.history import remember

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
    for number in range(len(own[0]["rounds"]) + 1):
        now: Any = {**batch, "seeds": batch["seeds"] + number}
        if number:
            said = zip(*(result["texts"] for result in results), strict=True)
            prompts = [_prompt(model.tokenizer, *each) for each in zip(own, said, strict=True)]
            now.update(prompts=prompts, prompt_of_row=torch.arange(len(prompts)))
        history, cache_for = remember(model, layout, now, edits, history, new_cache)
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
