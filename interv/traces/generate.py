"""The one generation trace: a batch of rows, each with its own intervention, or none."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from interv.traces.edit import begin, edit_layers, edit_logits, observe, reaches_prompt
from interv.traces.model import (
    capped,
    full_precision,
    left_padded,
    module_at,
    padded,
    past_position_zero,
    skip_head,
)
from interv.traces.sampling import sample

if TYPE_CHECKING:
    from interv.traces.types import Batch, Edit

# The trace chooses every token itself, so nothing in a checkpoint's generation config may interfere.
_PLAIN_DECODING = {
    "do_sample": False,
    "num_beams": 1,
    "num_return_sequences": 1,
    "use_cache": True,
    "pad_token_id": 0,
    "return_dict_in_generate": False,
    **dict.fromkeys(["stop_strings", "max_time", "min_length", "min_new_tokens"]),
    **dict.fromkeys(["repetition_penalty", "no_repeat_ngram_size", "bad_words_ids", "sequence_bias"]),
    **dict.fromkeys(["suppress_tokens", "begin_suppress_tokens", "forced_bos_token_id"]),
    **dict.fromkeys(["forced_eos_token_id", "penalty_alpha", "guidance_scale", "temperature", "top_p"]),
    **dict.fromkeys(["top_k", "cache_implementation", "streamer", "prefill_chunk_size", "dola_layers"]),
    **dict.fromkeys(["encoder_no_repeat_ngram_size", "encoder_repetition_penalty"]),
    **dict.fromkeys(["exponential_decay_length_penalty", "watermarking_config", "prompt_lookup_num_tokens"]),
}
_CHECK_FOR_END_EVERY = 8  # steps; looking makes the host wait for the GPU


def generate(
    model: Any,
    layout: dict[str, Any],
    batch: Batch,
    edits: list[Edit],
    share_prompt: bool = False,
    new_cache: Callable[[int], Any] | None = None,
    logits: list[Tensor] | None = None,
    force: Callable[[Tensor, int], tuple[Tensor, Tensor]] | None = None,
) -> dict[str, Tensor]:
    """Tokens and per-row statistics, each through the row's first stop token. `logits` gains each step's.

    `force(logits, step)` gives the tokens to take in place of the model's, and which rows go on after them.
    """
    prompts = padded(batch["prompts"], "left")
    inputs = {name: value[batch["prompt_of_row"]] for name, value in prompts.items()}
    length = prompts["input_ids"].shape[1]
    cache = new_cache(length + batch["steps"]) if new_cache else None
    if share_prompt and length > 1 and not reaches_prompt(edits):
        cache = _prompt_cache(model, batch["prompts"], cache)
        cache.batch_select_indices(batch["prompt_of_row"])
    options = {**_PLAIN_DECODING, **({} if cache is None else {"past_key_values": cache})}
    # Skipping the head would hide it from a user's own code, and leave a second embedding the wrong tokens.
    skips = layout["embeds_once"] and not any(edit["functions"]["trace"] for edit in edits)
    options["eos_token_id"] = 1 if skips else batch["stop_tokens"][:1].tolist() or None

    mask = inputs["attention_mask"]
    editable = mask > 0 if batch["position_zero"] else past_position_zero(mask)
    state: dict[str, Any] = {
        "earlier": editable[:, :-1],
        "skips_head": skips,
        "logits": logits,
        "force": force,
    }
    with model.generate(**inputs, max_new_tokens=batch["steps"], **options) as tracer:
        _run_steps(tracer, model, layout, batch, edits, state)
    return _results(batch, state)


def _prompt_cache(model: Any, prompts: list[list[int]], cache: Any) -> Any:
    """Keys and values for all of each prompt but its last token, which no edit can reach."""
    inputs = {name: value[:, :-1] for name, value in left_padded(prompts).items()}
    found: list[Any] = []
    with model.trace(**inputs, past_key_values=cache, use_cache=True, logits_to_keep=1):
        found.append(model.output.past_key_values)
    return found[0]


def _run_steps(
    tracer: Any,
    model: Any,
    layout: dict[str, Any],
    batch: Batch,
    edits: list[Edit],
    state: dict[str, Any],
) -> None:
    """Where it can, each step calls the head itself, and hands its token to the next step's embedding.

    transformers then sees only a 0, or a 1 to stop, and the logits cross NDIF's socket once, not thrice.
    """
    head, embedding = module_at(model, layout["head"]), module_at(model, layout["embedding"])
    skips, end = state["skips_head"], batch["stop_tokens"][:1].tolist()
    for step in tracer.iter[: batch["steps"]]:
        if skips and step > 0:
            embedding.input = state["history"][:, -1:].to(embedding.input.device, copy=True)
        edit_layers(model, layout, batch, edits, state)
        output = head(head.input[:, -1:].clone()) if skips else head.output[:, -1:]
        with torch.no_grad(), full_precision():
            begin(batch, state, output.device)
            logits = capped(output[:, 0], layout)
            edit_logits(model, layout, edits, logits, output.dtype, state)
            if state["logits"] is not None:
                state["logits"].append(logits.clone())
            chosen = _choose(logits.to(state["device"]), step, state).to(output.device)
            ended = (
                not state["force"]
                and (step + 1) % _CHECK_FOR_END_EVERY == 0
                and not bool(state["live"].any())
            )
        if skips:
            skip_head(model, layout, len(output), output.device, int(ended))
        else:
            head.output = torch.zeros_like(output).scatter_(
                2, _to_feed(chosen, end, ended)[:, None, None], 1.0
            )
        if ended:
            break


def _to_feed(chosen: Tensor, end: list[int], ended: bool) -> Tensor:
    """transformers sees the end token only when we stop too. If it stopped first, our loop would hang."""
    if not end:
        return chosen
    return (
        torch.full_like(chosen, end[0]) if ended else chosen.masked_fill(chosen == end[0], int(end[0] == 0))
    )


def _choose(logits: Tensor, step: int, state: dict[str, Any]) -> Tensor:
    """Choose each row's token and record the step. This overwrites `logits`, to spare a large copy."""
    batch, live = state["batch"], state["live"]
    top, chosen = logits.max(1, keepdim=True)
    chosen = chosen[:, 0]
    if batch["temperature"] > 0:
        chosen = sample(logits, batch["temperature"], batch["seeds"], batch["seed_of_row"], step)
    goes_on = ~(chosen[:, None] == batch["stop_tokens"]).any(1)
    if state["force"]:
        chosen, goes_on = state["force"](logits, step)
    weights = logits.sub_(top).exp_()
    probability = weights[:, batch["tracked"]] / weights.sum(1, keepdim=True)

    state["probability"] += torch.where(live[:, None], probability, 0.0)
    state["length"] += live
    state["live"] = live & goes_on
    observe(state, chosen)
    return chosen


def _results(batch: Batch, state: dict[str, Any]) -> dict[str, Tensor]:
    length = state["length"].cpu()
    directions = torch.zeros(int(batch["condition_of_row"].max()) + 1, batch["width"])
    return {
        "tokens": state["history"].cpu().int(),
        "length": length,
        "probability": state["probability"].cpu() / length[:, None],
        "distance": state["distance"].cpu() / length,
        # Summed over each condition's rows.
        "direction": directions.index_add_(
            0, batch["condition_of_row"], state["direction"].cpu() / length[:, None]
        ),
    }
