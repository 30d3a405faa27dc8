"""Readings of the clean model that methods are fitted on. Each is taken once, and cached on the client."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from interv._util import cache, progress
from interv.backends.base import Backend, Call, halving
from interv.errors import InputError
from interv.methods.base import NotApplicable
from interv.models.tokens import encode, phrase_tokens
from interv.topics import Topic
from interv.traces import capture

VERSION = 1  # raise it when a cached reading's meaning changes
TOKENS_PER_CALL = 4096


class Readings:
    def __init__(
        self, backend: Backend, pairs: Callable[[Topic], list[tuple[str, str]]], bos: bool = False
    ) -> None:
        self.backend, self.pairs, self.bos = backend, pairs, bos
        self._sentences: dict[str, list[list[int]]] = {}

    def key(self, *parts: Any) -> str:
        checkpoint = self.backend.checkpoint
        return cache.digest(VERSION, checkpoint.id, checkpoint.revision, self.backend.dtype, self.bos, parts)

    def cached(self, calls: Sequence[Call]) -> list[dict[str, Tensor]]:
        """The results of calls that return a dict of tensors, running those that aren't cached."""
        for call, result in self.backend.run([call for call in calls if not cache.has(call.key)]):
            cache.write(call.key, result)
        return [cache.read(call.key) for call in calls]

    def sentences(self, topic: Topic) -> list[list[int]]:
        """Token ids of the topic's pairs: every positive sentence, then every negative one."""
        if topic.name not in self._sentences:
            if not self.pairs(topic):
                raise NotApplicable(f"{topic.name} has no pairs, and no keywords to build them from")
            self._sentences[topic.name] = pair_tokens(self.backend.checkpoint, self.pairs(topic), self.bos)
        return self._sentences[topic.name]

    def pooled(self, topic: Topic, layer: int) -> tuple[Tensor, Tensor]:
        self.take(pooled=[topic], layers=[layer])
        positive, negative = cache.read(self._pooled_key(topic, layer))["pooled"].chunk(2)
        return positive, negative

    def gram(self) -> Tensor:
        """G = D·Dᵀ, in float64."""
        self.take(gram=True)
        return cache.read(self.key("gram"))["gram"]

    def columns(self, tokens: Sequence[int]) -> Tensor:
        """The unembedding's columns for these tokens [tokens, d]."""
        self.take(tokens=tokens)
        return torch.stack([cache.read(self.key("column", token))["column"] for token in tokens])

    def topic_tokens(self, topic: Topic) -> list[int]:
        return [token for word in topic.words for token in phrase_tokens(self.backend.checkpoint, word)]

    def take(
        self,
        pooled: Sequence[Topic] = (),
        layers: Sequence[int] = (),
        tokens: Sequence[int] = (),
        gram: bool = False,
    ) -> None:
        """Take whichever of these readings aren't cached, together."""
        missing = {
            topic.name: (topic, absent)
            for topic in pooled
            if (
                absent := [layer for layer in sorted(layers) if not cache.has(self._pooled_key(topic, layer))]
            )
        }
        calls = self._unembedding_calls(tokens, gram)
        for topic, absent in missing.values():
            calls += self._pooled_calls(topic, absent)
        if not calls:
            return
        found: dict[str, dict[int, Tensor]] = defaultdict(dict)
        with progress.bar("Reading the model", sum(call.tokens for call in calls)) as advance:
            for call, result in self.backend.run(calls):
                if call.trace is capture.unembedding:
                    self._keep_unembedding(call.args["tokens"], result)
                else:
                    name, indices = call.tag
                    found[name].update(zip(indices, result.unbind(1), strict=True))
                    if len(found[name]) == len(self._sentences[name]):
                        self._keep_pooled(*missing[name], found.pop(name))
                advance(call.tokens)

    def _pooled_key(self, topic: Topic, layer: int) -> str:
        return self.key("pooled", self.sentences(topic), layer)

    def _pooled_calls(self, topic: Topic, layers: list[int]) -> list[Call]:
        sentences = self.sentences(topic)
        order = sorted(range(len(sentences)), key=lambda index: len(sentences[index]))
        size = max(1, min(64, TOKENS_PER_CALL // len(sentences[order[-1]])))
        return [
            halving(partial(self._pooled_call, topic, layers), order[i : i + size])
            for i in range(0, len(order), size)
        ]

    def _pooled_call(self, topic: Topic, layers: list[int], indices: Sequence[int]) -> Call:
        checkpoint = self.backend.checkpoint
        sentences = [self.sentences(topic)[index] for index in indices]
        return Call(
            capture.pooled,
            {"layout": checkpoint.layout, "sentences": sentences, "layers": layers},
            self.key("pooled call", topic.name, sentences, layers),
            tokens=sum(map(len, sentences)),
            result_bytes=4 * len(layers) * len(sentences) * checkpoint.width,
            tag=(topic.name, indices),
        )

    def _keep_pooled(self, topic: Topic, layers: list[int], found: dict[int, Tensor]) -> None:
        by_layer = torch.stack([found[index] for index in sorted(found)], 1)
        for layer, pooled in zip(layers, by_layer, strict=True):
            cache.write(self._pooled_key(topic, layer), {"pooled": pooled.clone()})

    def _unembedding_calls(self, tokens: Sequence[int], gram: bool) -> list[Call]:
        checkpoint = self.backend.checkpoint
        tokens = sorted({token for token in tokens if not cache.has(self.key("column", token))})
        gram = gram and not cache.has(self.key("gram"))
        if not tokens and not gram:
            return []
        args = {"layout": checkpoint.layout, "width": checkpoint.width, "tokens": tokens, "gram": gram}
        key = self.key("unembedding", tokens, gram)
        return [Call(capture.unembedding, args, key, checkpoint.width, gram * 8 * checkpoint.width**2)]

    def _keep_unembedding(self, tokens: list[int], result: dict[str, Tensor]) -> None:
        for token, column in zip(tokens, result["columns"], strict=True):
            cache.write(self.key("column", token), {"column": column.clone()})
        if "gram" in result:
            cache.write(self.key("gram"), {"gram": result["gram"]})


def pair_tokens(checkpoint: Any, pairs: list[tuple[str, str]], bos: bool) -> list[list[int]]:
    sentences = []
    for text in [pair[side] for side in (0, 1) for pair in pairs]:
        ids = encode(checkpoint, text, bos=bos)
        if len(ids) < 2:
            raise InputError(
                f"The pair sentence {text!r} is a single token, and position 0 is left out of pooling. "
                "Use longer sentences, or --bos."
            )
        if len(ids) > checkpoint.context:
            raise InputError(
                f"The pair sentence that starts {text[:40]!r} has {len(ids):,} tokens, and the model's "
                f"context holds {checkpoint.context:,}. Shorten it."
            )
        sentences.append(ids)
    return sentences
