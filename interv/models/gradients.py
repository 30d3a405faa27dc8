"""Training through a frozen model: texts under differentiable edits, and an optimiser's steps."""

import sys
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from interv._util import memory, progress
from interv.data.messages import Text, text_of
from interv.errors import InputError, RunError
from interv.models.checkpoint import Checkpoint
from interv.models.kernels import accelerate_training, frozen_product
from interv.models.tokens import encode_pair
from interv.models.weights import out_of_memory
from interv.traces.capture import spanned
from interv.traces.model import capped, padded

Place = tuple[int, str]  # a layer and a component
Change = Tensor | Callable[[Tensor], Tensor]  # to add, [d] or [texts, d]; or a function of x [tokens, d]
Edits = Mapping[Place, Change] | None


class Tokens(NamedTuple):
    ids: list[int]
    start: int  # of the reply


class Differentiable:
    """A text is a pair's side, or `Tokens`. Edits apply as in a sweep, at the same `positions`."""

    def __init__(self, module: Any, checkpoint: Checkpoint, **encoding: Any) -> None:
        self.module, self.checkpoint, self.encoding = module, checkpoint, encoding
        if not checkpoint.is_quantised:
            accelerate_training(module)
        self._most_texts = sys.maxsize  # in a batch, since one ran out of memory

    def tokens(self, text: Text | Tokens) -> Tokens:
        if isinstance(text, Tokens):
            return text
        ids, start, end = encode_pair(self.checkpoint, text, **self.encoding)
        if not start < end <= self.checkpoint.context:
            raise InputError(
                f"The text that starts {text_of(text)[:40]!r} has {end:,} tokens. "
                f"Training needs from 2 to {self.checkpoint.context:,}, so change its length."
            )
        return Tokens(ids, start)

    def log_probs(
        self, texts: Sequence[Text | Tokens], edits: Edits = None, positions: str = "last"
    ) -> Tensor:
        """Each text's log-probability of its reply [texts]. A plain text is all reply, past position 0."""
        rows = list(map(self.tokens, texts))
        normed = self._run(rows, (edits or {}).items(), positions)
        predicting = spanned([[start - 1, len(ids) - 1] for ids, start in rows], normed.shape[1])
        predicted = self._unembed(normed[predicting])
        replies = torch.tensor([token for ids, start in rows for token in ids[start:]])
        each = -torch.nn.functional.nll_loss(predicted, replies.to(predicted.device), reduction="none").cpu()
        return torch.zeros(len(rows)).index_add(0, predicting.nonzero()[:, 0], each)

    def activations(self, texts: Sequence[Text | Tokens], place: Place, edits: Edits = None) -> Tensor:
        """The activations from each prompt's last token on, end to end [tokens, d]."""
        found: list[Tensor] = []

        def keep(x: Tensor) -> Tensor:
            found.append(x)
            return x

        self._run(list(map(self.tokens, texts)), [*(edits or {}).items(), (place, keep)], "last")
        return found[0].cpu()

    def in_parts(self, work: Callable[[list[Tokens]], Tensor], texts: list[Tokens]) -> list[Tensor]:
        """`work` on all of the texts or, if memory runs out, on each of some smaller batches."""
        while True:
            size = min(len(texts), self._most_texts)
            try:
                return [work(texts[start : start + size]) for start in range(0, len(texts), size)]
            except (RuntimeError, MemoryError) as error:
                if not out_of_memory(error):
                    raise
            if size == 1:
                raise RunError(
                    "Out of memory while training, even on one text. Free some memory, or use --dtype "
                    "bfloat16, or a method that takes no gradients, such as distill-linear."
                )
            progress.say("Out of memory: halving the batch")
            self._most_texts = size // 2
            memory.release()
            torch.cuda.empty_cache()

    @staticmethod
    def steps(label: str, parameters: Iterable[Any], count: int, rate: float) -> Generator[int]:
        """A loop whose body calls `backward`. Adam then steps, at a rate that falls to zero."""
        optimizer = torch.optim.Adam(parameters, lr=rate)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, count)
        with progress.bar(label, count) as advance, torch.enable_grad():
            for step in range(count):
                yield step
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()
                advance(1)

    @cached_property
    def _unembed(self) -> "Unembedding":
        return Unembedding(self.module, self.checkpoint, self.module.dtype)

    def _run(self, rows: list[Tokens], edits: Iterable[tuple[Place, Change]], positions: str) -> Tensor:
        """The final norm's output [texts, positions, d]."""
        layout, normed = self.checkpoint.layout, []
        inputs = {n: t.to(self.module.device) for n, t in padded([row.ids for row in rows], "right").items()}
        spans = [_edited_span(row, positions) for row in rows]
        edited = spanned(spans, inputs["input_ids"].shape[1]).nonzero(as_tuple=True)

        def take(_: Any, __: Any, output: Tensor) -> Tensor:
            normed.append(output)
            return output[:, :0]  # so the model's own head has nothing to do

        with ExitStack() as hooks:
            for (layer, component), change in edits:
                path = "" if component == "block" else layout["components"][component]
                part = self.module.get_submodule(layout["blocks"])[layer].get_submodule(path)
                hook = part.register_forward_pre_hook if component == "heads" else part.register_forward_hook
                hooks.enter_context(hook(partial(_edit, change, edited)))
            hooks.enter_context(self.module.get_submodule(layout["norm"]).register_forward_hook(take))
            self.module(**inputs, use_cache=False)
        return normed[-1]


def _edited_span(row: Tokens, positions: str) -> list[int]:
    first = {"every": 0, "all": 1, "prompt": 1, "last": max(1, row.start - 1), "reply": row.start}
    return [first[positions], row.start if positions == "prompt" else len(row.ids)]


def _edit(change: Change, edited: tuple[Tensor, ...], *seen: Any) -> Any:
    """A hook. Its last argument is a module's inputs or its output, either of which may be a tuple."""
    if not isinstance(whole := seen[-1], Tensor):
        return _edit(change, edited, whole[0]), *whole[1:]
    x = whole[edited].float()
    x = change(x) if callable(change) else x + change.expand(len(whole), -1)[edited[0]].to(x.device)
    return whole.index_put(edited, x.to(whole))


class Unembedding:
    """Log-probabilities from the final norm's output, with the product in the model's dtype."""

    def __init__(self, module: Any, checkpoint: Checkpoint, dtype: torch.dtype) -> None:
        self.layout, head = checkpoint.layout, module.get_submodule(checkpoint.layout["head"])
        # By calling it: the weight of an adapted or quantised head isn't what it multiplies by.
        basis = torch.eye(checkpoint.width + 1, checkpoint.width, dtype=module.dtype, device=module.device)
        found = torch.cat([head(rows).detach().float() for rows in basis.split(512)])
        weight, self.bias = found[:-1].sub_(found[-1]), found[-1].clone()
        # GPT-2's logits lie near -100, where bfloat16 moves in steps of 0.5. Softmax ignores a shift.
        weight = weight if self.layout["softcap"] else weight.sub_(weight.mean(1, keepdim=True))
        self.product, self.dtype = frozen_product(weight.to(dtype)), dtype

    def __call__(self, normed: Tensor) -> Tensor:
        logits = self.product((self.layout["gain"] * normed).to(self.bias.device, self.dtype))
        return capped(logits.float() + self.bias, dict(self.layout)).log_softmax(-1)
