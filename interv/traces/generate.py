"""The one generation trace: a batch of rows, each with its own intervention, or none."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from interv.traces.edit import begin, edit_layers, edit_logits, keep_rows, observe, reaches_prompt
from interv.traces.model import (
    call_head,
    capped,
    full_precision,
    last_positions,
    module_at,
    padded,
    read_prompts,
    skip_head,
)
from interv.traces.sample import sample

if TYPE_CHECKING:
    from interv.traces.edit import State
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
_DROP_ENDED_FROM = 1 / 8  # of the rows, since it copies the cache
_TOTALS = ("length", "probability", "distance", "direction", "open")


def generate(
    model: Any,
    layout: dict[str, Any],
    batch: Batch,
    edits: list[Edit],
    new_cache: Callable[[int], Any] | None = None,
    logits: list[Tensor] | None = None,
    force: Callable[[Tensor, int, State], tuple[Tensor, Tensor]] | None = None,
) -> dict[str, Tensor]:
    """Tokens and per-row statistics, each through the row's first stop token. `logits` gains each step's.

    With `new_cache`, each prompt is read once, and rows that have ended leave the batch.
    `force` takes the place of `decide`.
    """
    prompts = padded(batch["prompts"], "left")
    inputs = {name: value[batch["prompt_of_row"]] for name, value in prompts.items()}
    length = prompts["input_ids"].shape[1]
    cache = new_cache(length + batch["steps"]) if new_cache else None
    # No edit can reach all but the last token. A conversation's cache holds those already.
    if cache is not None and length > 1 and not reaches_prompt(edits) and not cache.get_seq_length():
        read_prompts(model, layout, [ids[:-1] for ids in batch["prompts"]], batch["prompt_of_row"], cache)
    options = {**_PLAIN_DECODING, **({} if cache is None else {"past_key_values": cache})}
    # Skipping the head would hide it from a user's own code, and leave a second embedding the wrong tokens.
    skips = layout["embeds_once"] and not any(edit["functions"]["trace"] for edit in edits)
    options["eos_token_id"] = 1 if skips else batch["stop_tokens"][:1].tolist() or None
    if "packing" in layout:
        options["logits_to_keep"] = last_positions(layout, 1)

    state: State = {
        "prompt": inputs["attention_mask"],
        "skips_head": skips,
        "logits": logits,
        "force": force,
        "cache": cache if skips else None,
        "results": {},
    }
    with model.generate(**inputs, max_new_tokens=batch["steps"], **options) as tracer:
        _run_steps(tracer, model, layout, batch, edits, state)
    return results(batch, state)


def _run_steps(
    tracer: Any,
    model: Any,
    layout: dict[str, Any],
    batch: Batch,
    edits: list[Edit],
    state: State,
) -> None:
    """Where it can, each step calls the head itself, and hands its token to the next step's embedding.

    transformers then sees only a 0, or a 1 to stop, so it sends no logits over NDIF's socket.
    """
    head, embedding = module_at(model, layout["head"]), module_at(model, layout["embedding"])
    skips, end, rows = state["skips_head"], batch["stop_tokens"][:1].tolist(), len(batch["prompt_of_row"])
    for step in tracer.iter[: batch["steps"]]:
        if skips and step > 0:
            if len(state["rows"]) < rows:
                model.inputs = _of_rows(model.inputs, state["rows"])
            embedding.input = state["history"][:, -1:].to(embedding.input.device, copy=True)
        edit_layers(model, layout, batch, edits, state)
        output = call_head(model, layout, head.input[:, -1:]) if skips else head.output[:, -1:]
        chosen = next_tokens(model, layout, batch, edits, output[:, 0], step, state).to(output.device)
        running = len(chosen)
        live = int(state["live"].sum()) if step % _CHECK_FOR_END_EVERY == 0 else running
        if state["cache"] is not None and 0 < live <= running * (1 - _DROP_ENDED_FROM):
            edits = _drop_ended(state)
        if skips:
            skip_head(model, layout, rows, output.device, int(not live))
        else:
            fed = _to_feed(chosen, end, not live)
            head.output = torch.zeros_like(output).scatter_(2, fed[:, None, None], 1.0)
        if not live:
            break


def next_tokens(
    model: Any,
    layout: dict[str, Any],
    batch: Batch,
    edits: list[Edit],
    output: Tensor,
    step: int,
    state: State,
) -> Tensor:
    """Finish a step, from the head's output [rows, V]."""
    with torch.no_grad(), full_precision():
        begin(batch, state, output.device)
        logits = capped(output, layout)
        edit_logits(model, layout, edits, logits, output.dtype, state)
        logits = logits.to(state["device"])
        if state["logits"] is not None:
            whole = logits.new_zeros(len(batch["prompt_of_row"]), logits.shape[1])
            state["logits"].append(whole.index_put_((state["rows"],), logits))
        return _choose(logits, step, state)


def decide(logits: Tensor, step: int, state: State) -> tuple[Tensor, Tensor]:
    """The token that each of the state's rows takes, and whether it goes on after that."""
    batch = state["batch"]
    if batch["temperature"] > 0:
        seeds = batch["seed_of_row"][state["rows"]]
        chosen = sample(logits, batch["temperature"], batch["seeds"], seeds, step)
    else:
        chosen = logits.argmax(1)
    return chosen, ~(chosen[:, None] == batch["stop_tokens"]).any(1)


def _drop_ended(state: State) -> list[Edit]:
    """Take the rows that have ended out of the state and the cache. Returns the edits that are left."""
    _record(state)
    kept = state["live"].nonzero()[:, 0]
    for layer in state["cache"].layers:
        if layer.is_initialized:
            layer.batch_select_indices(kept)
    return keep_rows(state, kept)


def _of_rows(inputs: tuple[Any, dict[str, Any]], rows: Tensor) -> tuple[Any, Any]:
    """A step's inputs [..., rows, positions] for some of the rows. transformers still counts them all."""
    args, given = inputs
    by_row = {name: value for name, value in given.items() if isinstance(value, Tensor) and value.dim() > 1}
    return args, {**given, **{name: value[..., rows.to(value.device), :] for name, value in by_row.items()}}


def _to_feed(chosen: Tensor, end: list[int], ended: bool) -> Tensor:
    """transformers sees the end token only when we stop too. If it stopped first, our loop would hang."""
    if not end:
        return chosen
    return (
        torch.full_like(chosen, end[0]) if ended else chosen.masked_fill(chosen == end[0], int(end[0] == 0))
    )


def _choose(logits: Tensor, step: int, state: State) -> Tensor:
    """Choose each row's token and record the step."""
    batch, live = state["batch"], state["live"]
    chosen, goes_on = (state["force"] or decide)(logits, step, state)
    state["probability"] += torch.where(live[:, None], logits.softmax(1)[:, batch["tracked"]], 0.0)
    state["length"] += live
    state["live"] = live & goes_on
    observe(state, chosen)
    return chosen


def _record(state: State) -> None:
    """Copy the running rows' tokens and totals to their places among all the rows."""
    missing = state["batch"]["steps"] - state["history"].shape[1]
    found = {name: state[name] for name in _TOTALS}
    found["tokens"] = torch.nn.functional.pad(state["history"], (0, missing))
    for name, values in found.items():
        state["results"].setdefault(name, values.clone())[state["rows"]] = values


def results(batch: Batch, state: State) -> dict[str, Tensor]:
    """What `generate` returns, after the last step."""
    _record(state)
    totals = {name: values.cpu() for name, values in state["results"].items()}
    length = totals["length"]
    directions = torch.zeros(int(batch["condition_of_row"].max()) + 1, batch["width"])
    return {
        "tokens": totals["tokens"][:, : int(length.max())].int(),
        "length": length,
        "probability": totals["probability"] / length[:, None],
        "distance": totals["distance"] / length,
        "open": totals["open"],
        # Summed over each condition's rows.
        "direction": directions.index_add_(
            0, batch["condition_of_row"], totals["direction"] / length[:, None]
        ),
    }
