"""An intervention as hooks on a plain transformers model. The edits themselves are the trace's."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor

from interv.errors import InputError
from interv.interventions.edit import Edit
from interv.interventions.trace_data import pack_edits
from interv.models.checkpoint import Checkpoint
from interv.traces.apply import begin_rows
from interv.traces.edit import State, edit_logits, edit_site, observe, reaches_prompt, sites
from interv.traces.model import full_precision, placed

# Under these, `generate` runs the model on something other than the prompt and then each new token.
_OTHER_PASSES = ("assistant_model", "assistant_early_exit", "prompt_lookup_num_tokens", "prefill_chunk_size")
_ONE_AT_A_TIME = (
    "An edit with a schedule takes its reply one token at a time, in order. Use generate, or the schedule "
    "always."
)
_hooked: WeakSet[Any] = WeakSet()


class Hooks:
    """Follows a model from pass to pass. A pass holds a prompt, the tokens of its reply, or both.

    With `prompt_length`, only that many of each row's tokens are its prompt, and the others are its reply.
    """

    def __init__(
        self,
        module: Any,
        checkpoint: Checkpoint,
        edits: Sequence[Edit],
        steps: int,
        prompt_length: int | Sequence[int] | None = None,
    ) -> None:
        self.module, self.prompt_length = module, prompt_length
        self.layout: dict[str, Any] = dict(checkpoint.layout)
        self.edits, batch = pack_edits(checkpoint, [edits])
        self.batch = batch | {"steps": steps, "width": checkpoint.width}
        self.state: State = {}
        # Masks [rows, positions] over the current pass. None where it holds no such tokens.
        self.prompt: Tensor | None = None
        self.reply: Tensor | None = None
        self.prompt_end = 0  # the cache's length after the last prompt
        self.passes: int | None = None  # so far in this call of `generate`
        self.running = False
        self.lock = threading.RLock()  # the state serves one call at a time

    @contextmanager
    def installed(self) -> Iterator[None]:
        if self.module in _hooked:
            raise InputError("This model already has an edit on. Add the two: `with (a + b).on(model):`.")
        body = self.module.get_submodule(self.layout["blocks"].rpartition(".")[0])
        with ExitStack() as undo:
            _hooked.add(self.module)
            undo.callback(_hooked.discard, self.module)
            # peft calls `forward` itself, which a hook wouldn't see.
            undo.enter_context(_wrapped(self.module, "forward", partial(self._forward, True)))
            undo.enter_context(_wrapped(body, "forward", partial(self._forward, False)))
            undo.enter_context(_wrapped(self.module, "generate", self._generate))
            for layer, component in sites(self.edits, gates=True):
                undo.enter_context(self._hook(layer, component))
            yield

    def _hook(self, layer: int, component: str) -> Any:
        """It goes first, so that other hooks, and `output_hidden_states`, see the edit."""
        part = self.module.get_submodule(self.layout["blocks"])[layer]
        if component != "block":
            part = part.get_submodule(self.layout["components"][component])

        def edited(values: Any) -> Any:
            if isinstance(values, Tensor):
                return self._edit(layer, component, values)
            return self._edit(layer, component, values[0]), *values[1:]

        if component == "heads":
            return part.register_forward_pre_hook(lambda _, inputs: edited(inputs), prepend=True)
        return part.register_forward_hook(lambda _, __, output: edited(output), prepend=True)

    def _generate(self, generate: Callable[..., Any], *args: Any, **options: Any) -> Any:
        given = _by_name(generate, args, options)
        configs = [given.get("generation_config"), self.module.generation_config]

        def setting(name: str) -> Any:
            stated = [getattr(config, name, None) for config in configs]
            return given.get(name, next((value for value in stated if value is not None), None))

        unusable = [name for name in _OTHER_PASSES if setting(name)]
        if setting("guidance_scale") not in (None, 1):
            unusable.append("guidance_scale")
        if (setting("num_beams") or 1) > 1 and any(edit["watch"] for edit in self.edits):
            unusable.append("num_beams")  # beams swap places, and the schedule would follow the wrong one
        if unusable:
            raise InputError(f"This edit can't follow a generation that uses {unusable[0]}. Leave it out.")
        if setting("use_cache") is False:  # without it, earlier tokens would lose their edits
            options["use_cache"] = True
        with self.lock:
            self.passes = 0
            try:
                return generate(*args, **options)
            finally:
                self.passes = None

    def _forward(self, has_head: bool, forward: Callable[..., Any], *args: Any, **options: Any) -> Any:
        with self.lock:
            if self.running or not self.edits:
                return forward(*args, **options)
            self._begin_pass(_by_name(forward, args, options))
            self.running = True
            try:
                output = forward(*args, **options)
            finally:
                self.running = False
            if has_head and any(edit["layer"] is None for edit in self.edits):
                self._edit_logits(next(t for t in output[:2] if isinstance(t, Tensor) and t.dim() == 3))
            return output

    def _begin_pass(self, given: dict[str, Any]) -> None:
        ids, cache = given.get("input_ids"), given.get("past_key_values")
        mask: Any = given.get("attention_mask")
        rows, width = (given["inputs_embeds"] if ids is None else ids).shape[:2]
        cached = 0 if cache is None else int(cache.get_seq_length())
        plain_mask = isinstance(mask, Tensor) and mask.dim() == 2
        real = mask[:, -width:].cpu() > 0 if plain_mask else torch.ones(rows, width, dtype=torch.bool)
        if self.passes is None:
            goes_on = 0 < self.prompt_end <= cached and len(self.state.get("rows", ())) == rows
        else:
            goes_on, self.passes = self.passes > 0, self.passes + 1
        if not goes_on:
            if reaches_prompt(self.edits) and (cached or not (plain_mask or mask is None)):
                raise InputError(
                    "This edit reads or changes the whole prompt. Give all of it at once, with a plain "
                    "attention_mask, and no filled or static cache."
                )
            self._begin_prompt(real, cached)
            return
        if self.passes and width > 1:
            raise InputError("This model reads its text again for each token, which would lose the edits.")
        if self._scheduled:
            step = self.state["history"].shape[1]
            if width > 1 or ids is None or (not self.passes and cached != self.prompt_end + step):
                raise InputError(_ONE_AT_A_TIME)
        observe(
            self.state, (torch.zeros(rows).long() if ids is None else ids[:, -1]).to(self.state["device"])
        )
        self.prompt, self.reply = None, real if width > 1 else None

    def _begin_prompt(self, real: Tensor, cached: int) -> None:
        self.state, self.prompt, self.reply = {}, real, None
        self.prompt_end = cached + real.shape[1]
        if self.prompt_length is None:
            return
        lengths = torch.as_tensor(self.prompt_length).reshape(-1, 1)
        if len(lengths) not in (1, len(real)) or ((lengths < 1) | (lengths > real.sum(1, True))).any():
            raise InputError(
                "prompt_length must be one number, or one for each row, from 1 to that row's count of tokens."
            )
        if self._scheduled:
            raise InputError(_ONE_AT_A_TIME)
        self.prompt = real & (real.cumsum(1) <= lengths)
        self.reply = real & ~self.prompt

    @property
    def _scheduled(self) -> bool:
        return any(edit["schedule"] for edit in self.edits)

    def _begin_state(self, output: Tensor) -> None:
        """The trace's code takes prompts that end in the last column."""
        if self.prompt is not None and not self.state:
            mask = self.prompt.gather(1, _ending_last(self.prompt))
            begin_rows(self.batch, self.edits, self.state, output, mask, 0, None)

    def _edit(self, layer: int, component: str, output: Tensor) -> Tensor:
        for edit in self.edits:
            if edit["layer"] == layer:  # a dictionary moves only once
                edit["shared"] = placed(edit["shared"], output.device)
        self._begin_state(output)
        run = partial(edit_site, self.module, self.layout, layer=layer, component=component)
        if self.prompt is not None:
            order = _ending_last(self.prompt).to(output.device)[..., None].expand_as(output)
            edited = run(edits=self.state["edits"], output=output.gather(1, order), state=self.state)
            edited = torch.empty_like(edited).scatter_(1, order, edited)
        elif self.reply is None:
            edited = run(edits=self.state["edits"], output=output, state=self.state)
        else:
            edited = output.detach()
        if self.reply is not None:
            edits, state = _for_replies(self.state, self.reply)
            edited = run(edits=edits, output=edited, state=state)
        # A constant shift, so gradients still reach earlier layers.
        return edited + (output - output.detach()) if output.requires_grad else edited

    def _edit_logits(self, logits: Tensor) -> None:
        """In place, for logits [rows, kept positions, V] that choose a token of the reply."""
        self._begin_state(logits)
        chosen = torch.ones(len(logits), 1, dtype=torch.bool) if self.reply is None else self.reply
        if self.prompt is not None:
            last = self.prompt & (self.prompt.cumsum(1) == self.prompt.sum(1, True))
            chosen = last if self.reply is None else last | self.reply
        chosen = chosen[:, -logits.shape[1] :].to(logits.device)
        with torch.no_grad(), full_precision():
            for column in chosen.any(0).nonzero()[:, 0].tolist():
                edited, rows = logits[:, column].to(torch.float32, copy=True), chosen[:, column]
                edit_logits(self.module, self.layout, self.state["edits"], edited, logits.dtype, self.state)
                logits[rows, column] = edited[rows].to(logits.dtype)


def _ending_last(mask: Tensor) -> Tensor:
    """For each row, an order of its columns in which those of the mask come last."""
    return mask.byte().argsort(dim=1, stable=True)


def _for_replies(state: State, mask: Tensor) -> tuple[list[Any], State]:
    """The edits and state under which all of these tokens are edited at once, as each would be in turn."""
    edits = [
        {**edit, "positions": "every", "gate": None}  # its gate's verdict is already in its scale
        for _, edit in sorted(state["placed"].items())
        if edit["positions"] != "prompt"
    ]
    return edits, {**state, "placed": {}, "prompt": mask, "history": state["history"][:, :0]}


def _by_name(function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> dict[str, Any]:
    return (
        dict(zip(inspect.signature(function).parameters, args, strict=False)) | options if args else options
    )


@contextmanager
def _wrapped(module: Any, name: str, around: Callable[..., Any]) -> Iterator[None]:
    """For a while, `module.name(...)` is `around(module.name, ...)`."""
    method, own = getattr(module, name), vars(module).get(name)
    vars(module)[name] = wraps(method)(partial(around, method))
    try:
        yield
    finally:
        del vars(module)[name]
        if own:
            vars(module)[name] = own
