"""lm-eval's `hf` model under one condition: with its edits, and its words in the prompt."""

from __future__ import annotations

import copy
import io
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import torch
from lm_eval.models.huggingface import HFLM

from interv._util import progress
from interv.data.messages import Message
from interv.data.prompts import Prompt
from interv.interventions.condition import Ask
from interv.interventions.hooks import Hooks
from interv.models.chat import marks
from interv.models.tokens import rendered
from interv.tasks.encoder import Encoder
from interv.traces.model import padded

_MOST_LOGITS = 2**26  # in a batch

Text = tuple[tuple[int, ...], tuple[int, ...]]  # a context, and the tokens that the model reads after it


class EditedModel(HFLM):
    """Use it while `hooks` are installed. `batch_size` gives the rows that fit, for texts of some length."""

    def __init__(
        self,
        hooks: Hooks,
        encoder: Encoder,
        asks: tuple[Ask, ...],
        batch_size: Callable[[int], int],
        label: str,
    ) -> None:
        # Given the model itself, lm-eval would tie its weights again. It sets the tokenizer's padding too.
        shell = SimpleNamespace(device=hooks.module.device, config=hooks.module.config)
        with redirect_stderr(io.StringIO()):  # it warns of any model that is loaded already
            super().__init__(shell, backend="causal", tokenizer=copy.deepcopy(encoder.checkpoint.tokenizer))
        self._model, self._max_length = hooks.module, min(self.max_length, encoder.checkpoint.context)
        self.hooks, self.encoder, self.asks, self.rows_that_fit = hooks, encoder, asks, batch_size
        self.label, self.stderr = label, sys.stderr

    def apply_chat_template(
        self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True
    ) -> str:
        """A benchmark leaves no room for a thought."""
        checkpoint, opening = self.encoder.checkpoint, ""
        turns = tuple(Message(turn["role"], turn["content"]) for turn in chat_history)
        if not add_generation_prompt:
            turns, opening = turns[:-1], marks(checkpoint).gap + turns[-1].content
        if not marks(checkpoint).system:  # as lm-eval does
            turns = tuple(turn for turn in turns if turn.role != "system")
        asked = self.encoder.asked(Prompt(turns[-1].content, 0, messages=turns), self.asks)
        return rendered(checkpoint, asked, self.encoder.settings["system"], thinking=False) + opening

    def loglikelihood(self, requests: list[Any]) -> list[tuple[float, bool]]:
        return super().loglikelihood(list(map(self._asked, requests)), disable_tqdm=True)

    def loglikelihood_rolling(self, requests: list[Any]) -> list[float]:
        self.batch_size_per_gpu = sys.maxsize  # `_loglikelihood_tokens` makes its own batches
        return super().loglikelihood_rolling(requests, disable_tqdm=True)

    def generate_until(self, requests: list[Any]) -> list[str]:
        requests = list(map(self._asked, requests))
        longest = max(len(self.tok_encode(request.args[0])) for request in requests)
        reply = max(request.args[1].get("max_gen_toks", self.max_gen_toks) for request in requests)
        self.batch_size_per_gpu = self.rows_that_fit(min(longest + reply, self.max_length))
        self.hooks.prompt_length = None
        with self._bar(len(requests)) as self.advance:
            return super().generate_until(requests, disable_tqdm=True)

    def _model_generate(self, context: torch.Tensor, **options: Any) -> torch.Tensor:
        found = super()._model_generate(context, **options)
        self.advance(len(context))
        return found

    def _loglikelihood_tokens(self, requests: list[Any], **_: Any) -> list[tuple[float, bool]]:
        """lm-eval's own doesn't tell the model where each context ends, which is where an edit starts."""
        served: dict[Text, list[int]] = defaultdict(list)  # answers of one token share a pass
        for place, (_, context, answer) in enumerate(requests):
            served[tuple(context[len(answer) - 1 - self.max_length :]), tuple(answer[:-1])].append(place)
        found = {}
        with self._bar(len(served)) as advance, torch.no_grad():
            for batch in self._batches(sorted(served, key=lambda text: (-len(text[0]), text))):
                for text, log_p in zip(batch, self._log_probabilities(batch), strict=True):
                    for place in served[text]:
                        answer = torch.tensor(requests[place][2], device=log_p.device)
                        total = log_p.gather(1, answer[:, None]).sum()
                        found[place] = float(total), torch.equal(log_p.argmax(1), answer)
                advance(len(batch))
        return [found[place] for place in range(len(requests))]

    def _batches(self, texts: list[Text]) -> Iterator[list[Text]]:
        """The texts come with the longest context first."""
        batch: list[Text] = []
        width = most = 0
        for text in texts:
            length = sum(map(len, text))
            logits = (len(batch) + 1) * (max(width, length) - len(text[0]) + 1) * self.vocab_size
            if batch and (len(batch) == most or logits > _MOST_LOGITS):
                yield batch
                batch = []
            if not batch:
                width, most = length, self.rows_that_fit(length)
            batch.append(text)
            width = max(width, length)
        yield batch

    def _log_probabilities(self, texts: Sequence[Text]) -> Iterator[torch.Tensor]:
        """For each text, of the tokens that follow its context [answer's tokens, V]."""
        inputs = padded([[*context, *read] for context, read in texts], "right")
        self.hooks.prompt_length = lengths = [len(context) for context, _ in texts]
        width = inputs["input_ids"].shape[1]
        inputs = {name: value.to(self.device) for name, value in inputs.items()}
        logits = self.model(**inputs, use_cache=False, logits_to_keep=width - min(lengths) + 1).logits
        for own, (context, read) in zip(logits, texts, strict=True):
            yield own[len(context) - 1 - width :][: len(read) + 1].float().log_softmax(1)

    def _asked(self, request: Any) -> Any:
        """The request as a sweep would write it. Under --chat, the template has placed the words already."""
        (context, *rest), settings, bos = request.args, self.encoder.settings, self.tokenizer.bos_token
        if not settings["chat"]:
            context = self.encoder.asked(Prompt(context, 0), self.asks)
        if settings["bos"] and bos and not context.startswith(bos):
            context = bos + context
        return replace(request, arguments=(context, *rest))

    @contextmanager
    def _bar(self, total: int) -> Iterator[Callable[[int], None]]:
        with redirect_stderr(self.stderr), progress.bar(self.label, total) as advance:
            yield advance
