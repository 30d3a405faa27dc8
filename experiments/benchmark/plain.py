"""The baselines: what one would write with transformers alone."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

Tokens = list[list[int]]
Generate = Callable[[dict[str, Tensor], list[int], dict[str, Any]], Tensor]  # inputs, their rows, options


class Plain:
    def __init__(self, name: str, device: str, dtype: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
        self.tokenizer.pad_token = self.tokenizer.eos_token
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device).requires_grad_(False)
        self.blocks = next(m for m in self.model.modules() if isinstance(m, torch.nn.ModuleList))

    def inputs(self, texts: Sequence[str]) -> dict[str, Tensor]:
        return dict(self.tokenizer(list(texts), padding=True, return_tensors="pt").to(self.model.device))

    def chat(self, requests: Sequence[str]) -> list[str]:
        turns = [[{"role": "user", "content": request}] for request in requests]
        return self.tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)

    def batches(self, texts: Sequence[str], size: int) -> list[list[int]]:
        order = sorted(range(len(texts)), key=lambda index: len(self.tokenizer.encode(texts[index])))
        return [order[start : start + size] for start in range(0, len(order), size)]

    def generate(
        self, texts: Sequence[str], steps: int = 30, size: int = 128, through: Generate | None = None
    ) -> Tokens:
        """Each text's greedy tokens, through its first stop token, in batches sorted by length."""
        stop, found = self.tokenizer.eos_token_id, {}
        options = {"max_new_tokens": steps, "do_sample": False, "pad_token_id": stop}
        for rows in self.batches(texts, size):
            inputs = self.inputs([texts[row] for row in rows])
            made = through(inputs, rows, options) if through else self.model.generate(**inputs, **options)
            for row, ids in zip(rows, made[:, inputs["input_ids"].shape[1] :].tolist(), strict=True):
                found[row] = ids[: ids.index(stop) + 1] if stop in ids else ids
        return [found[row] for row in range(len(texts))]

    def converse(self, requests: Sequence[str], follow_ups: Sequence[str], steps: int) -> None:
        talks = [[{"role": "user", "content": request}] for request in requests]
        for follow_up in [*follow_ups, None]:
            texts = self.tokenizer.apply_chat_template(talks, tokenize=False, add_generation_prompt=True)
            replies = self.tokenizer.batch_decode(self.generate(texts, steps), skip_special_tokens=True)
            for talk, reply in zip(talks, replies, strict=True):
                talk += [{"role": "assistant", "content": reply}, {"role": "user", "content": follow_up}]

    def train(self, texts: Sequence[str], steps: int = 30, size: int = 8) -> None:
        """The work of `distill`: a vector at every block, trained for the likelihood of the texts."""
        shape = len(self.blocks), self.model.config.hidden_size
        vectors = self.model.lm_head.weight.new_zeros(shape).requires_grad_()
        optimiser = torch.optim.Adam([vectors], 0.01)
        with ExitStack() as hooks:
            for layer, block in enumerate(self.blocks):
                hooks.enter_context(block.register_forward_hook(lambda _, __, x, n=layer: x + vectors[n]))
            for step in range(steps):
                inputs = self.inputs(
                    [texts[(step * size + n) % len(texts)] for n in range(size)][: len(texts)]
                )
                labels = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)
                self.model(**inputs, labels=labels).loss.backward()
                optimiser.step()
                optimiser.zero_grad()

    def projections(self, texts: Sequence[str], layer: int) -> None:
        for rows in self.batches(texts, 16):
            inputs = self.inputs([texts[row] for row in rows])
            x = self.model.base_model(**inputs, output_hidden_states=True).hidden_states[layer + 1]
            (x @ x.new_ones(x.shape[2])).tolist()

    def log_probabilities(self, texts: Sequence[str], keep: int) -> Tensor:
        """One pass: what each text's last `keep` positions predict."""
        inputs = self.inputs(texts)
        positions = (inputs["attention_mask"].cumsum(1) - 1).clamp(min=0)
        logits = self.model(**inputs, position_ids=positions, logits_to_keep=keep, use_cache=False).logits
        return logits.float().log_softmax(2)

    def choices(
        self,
        items: Sequence[dict[str, str]],
        doses: Sequence[float],
        size: int = 16,
        steered: Callable[[float], AbstractContextManager[Any]] = lambda _: nullcontext(),
    ) -> Tensor:
        """log P(A) − log P(B) [doses, items], from one pass over each item."""
        texts, found = [item["question"] for item in items], torch.zeros(len(doses), len(items))
        letters = [self.tokenizer.encode(letter)[-1] for letter in "AB"]
        for index, dose in enumerate(doses):
            with steered(dose):
                for rows in self.batches(texts, size):
                    log_p = self.log_probabilities([texts[row] for row in rows], 1)[:, 0, letters]
                    found[index, rows] = (log_p[:, 0] - log_p[:, 1]).cpu()
        return found

    def divergences(self, texts: Sequence[str], doses: int, steps: int = 30) -> None:
        """The work of KL: a clean continuation, and then a whole pass over it for clean and each dose."""
        made = self.tokenizer.batch_decode(self.generate(texts, steps))
        whole = [text + more for text, more in zip(texts, made, strict=True)]
        clean = self.log_probabilities(whole, steps)
        for _ in range(doses):
            (clean.exp() * (clean - self.log_probabilities(whole, steps))).sum()

    def lens(self, text: str, layers: Sequence[int]) -> None:
        hidden = self.model.base_model(**self.inputs([text]), output_hidden_states=True).hidden_states
        for layer in layers:
            self.model.get_output_embeddings()(hidden[layer + 1]).topk(5)

    def literal_lens(self, layer: int) -> Callable[[str, str, float], list[int]]:
        """The logit lens as the paper writes it: a prompt at a time, a hook, and the whole pseudoinverse."""
        dictionary = self.model.get_output_embeddings().weight.T.float()
        inverse = torch.linalg.pinv(dictionary)

        def edit(tokens: list[int], alpha: float, _module: Any, _inputs: Any, output: Tensor) -> None:
            z = output[0, -1].float() @ dictionary
            z[tokens] = top = alpha * z.max()
            z[tokens[0]] = 2 * top if len(tokens) > 1 else top
            output[0, -1] = z @ inverse

        def run(prompt: str, topic: str, alpha: float) -> list[int]:
            tokens = self.tokenizer.encode(f" {topic}", add_special_tokens=False)
            with self.blocks[layer].register_forward_hook(partial(edit, tokens, alpha)):
                return self.generate([prompt])[0]

        return run


load = cache(Plain)
