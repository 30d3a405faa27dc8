"""Teacher forcing under an edit: the likelihood of given answers, and KL from the clean model.

Both are `generate` with its tokens chosen for it, so every method, span and model works as it does there.
Where rows can be packed, the same steps are taken on one pass's activations, and a prompt is read once.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from interv.traces.edit import begin, edit_site, observe, reaches_prompt, sites
from interv.traces.generate import generate, next_tokens, results
from interv.traces.model import call_head, head_input, last_positions, read_site, write_site
from interv.traces.packing import can_pack, pack

if TYPE_CHECKING:
    from interv.traces.edit import State
    from interv.traces.types import Batch, Edit


def log_probabilities(
    model: Any,
    layout: dict[str, Any],
    batch: Batch,
    edits: list[Edit],
    answers: Tensor,
    lengths: Tensor,
    **options: Any,
) -> dict[str, Tensor]:
    """What `generate` gives, and `total`: each row's log-probability of its answer [rows, steps]."""

    def read(log_p: Tensor, tokens: Tensor, step: int, state: State) -> Tensor:
        return log_p.gather(1, tokens[:, None])[:, 0]

    return forced(model, layout, batch, edits, answers, lengths, read, **options)


def divergences(
    model: Any,
    layout: dict[str, Any],
    batch: Batch,
    edits: list[Edit],
    clean: Batch,
    text_of_row: Tensor,
    **options: Any,
) -> dict[str, Tensor]:
    """`total` is KL(clean ‖ edited), summed over the `length` tokens of the clean greedy continuation."""
    logits: list[Tensor] = []
    written = generate(model, layout, clean, [], logits=logits, **options)

    def read(log_p: Tensor, tokens: Tensor, step: int, state: State) -> Tensor:
        log_q = logits[step].to(log_p.device).log_softmax(1)
        q, own = log_q.exp(), state["batch"]["text_of_row"][state["rows"]]
        cross = (log_p.clamp(min=-1e30) @ q.T).gather(1, own[:, None])[:, 0]
        return torch.special.xlogy(q, q).sum(1)[own] - cross

    tokens, lengths = written["tokens"].long()[text_of_row], written["length"][text_of_row]
    along: Any = {**batch, "steps": int(lengths.max()), "text_of_row": text_of_row}
    return forced(model, layout, along, edits, tokens, lengths, read, **options)


def forced(
    model: Any,
    layout: dict[str, Any],
    batch: Batch,
    edits: list[Edit],
    tokens: Tensor,
    lengths: Tensor,
    read: Callable[[Tensor, Tensor, int, State], Tensor],
    **options: Any,
) -> dict[str, Tensor]:
    """What `generate` gives when each row takes its `tokens`, and the `total` of `read` over its steps."""
    values = []

    def force(logits: Tensor, step: int, state: State) -> tuple[Tensor, Tensor]:
        taken, left = _given(step, state)
        found = torch.where(left > 0, read(logits.log_softmax(1), taken, step, state), 0.0)
        values.append(found.new_zeros(len(tokens)).index_put_((state["rows"],), found))
        return taken, left > 1

    # With no stop tokens, a forced token is never taken for the end.
    given: Any = {**batch, "stop_tokens": batch["stop_tokens"][:0], "tokens": tokens, "lengths": lengths}
    if can_pack(layout, max(map(len, batch["prompts"])) - 1 + batch["steps"]) and not reaches_prompt(edits):
        found = _in_one_pass(model, layout, given, edits, force, options.get("logits"))
    else:
        found = generate(model, layout, given, edits, force=force, **options)
    return {**found, "total": torch.stack(values).sum(0).cpu()}


def _given(step: int, state: State) -> tuple[Tensor, Tensor]:
    """Each row's token for this step, and how many it has left with that one."""
    batch, rows = state["batch"], state["rows"]
    return batch["tokens"][rows, step], batch["lengths"][rows] - step


def _in_one_pass(
    model: Any, layout: dict[str, Any], batch: Any, edits: list[Edit], force: Any, logits: list[Tensor] | None
) -> dict[str, Tensor]:
    """No edit reaches a prompt before its last token, so each row's own positions begin there."""
    prompts, prompt_of_row = batch["prompts"], batch["prompt_of_row"].tolist()
    fed = batch["tokens"][:, : batch["steps"] - 1].tolist()
    ends = [prompts[prompt][-1:] + tokens for prompt, tokens in zip(prompt_of_row, fed, strict=True)]
    inputs, sequence, positions = pack(layout, [ids[:-1] for ids in prompts], prompt_of_row, ends)
    from_end = positions - inputs["input_ids"].shape[1]
    state: State = {"force": force, "logits": logits, "results": {}}
    with model.trace(**inputs, use_cache=False, logits_to_keep=last_positions(layout, -int(from_end.min()))):
        _take_steps(model, layout, batch, edits, (sequence[:, None], from_end), state)
    return results(batch, state)


def _take_steps(
    model: Any,
    layout: dict[str, Any],
    batch: Batch,
    edits: list[Edit],
    places: tuple[Tensor, Tensor],
    state: State,
) -> None:
    """`places` picks [rows, steps] from the packed sequences. Each site takes all its steps in turn."""
    for layer, component in sites(edits, gates=False):
        output = read_site(model, layout, layer, component)
        own: State = {}
        begin(batch, own, output.device)
        edited = []
        for step, x in enumerate(output[places].split(1, 1)):
            edited.append(edit_site(model, layout, edits, layer, component, x, own))
            taken, left = _given(step, own)
            own["live"] = left > 1
            observe(own, taken)
        hidden = output.clone()
        hidden[places] = torch.cat(edited, 1)
        write_site(model, layout, layer, hidden, component)
        begin(batch, state, output.device)
        for name in ("distance", "direction"):
            state[name] += own[name].to(state["device"])
    for step, x in enumerate(head_input(model, layout)[places].unbind(1)):
        next_tokens(model, layout, batch, edits, call_head(model, layout, x), step, state)
