"""Rows of token ids as batched calls of a trace."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from interv._util import cache
from interv.backends.base import Backend, Call, halving
from interv.judges.pairs import Pair, Scores

Row = tuple[Any, list[int]]  # the caller's own label, and the tokens
Results = Iterable[tuple[Call, Any]]


def row_calls(
    backend: Backend,
    trace: Callable[..., Any],
    rows: Sequence[Row],
    arguments: Callable[[list[Any]], dict[str, Any]],
    most_tokens: int,
) -> Iterator[Call]:
    """`arguments` gives the trace's other arguments for a batch's labels."""
    checkpoint = backend.checkpoint

    def call(batch: Sequence[Row]) -> Call:
        labels = [label for label, _ in batch]
        args = {"layout": checkpoint.layout, "rows": [ids for _, ids in batch], **arguments(labels)}
        asked = {name: value for name, value in args.items() if name not in backend.generation_options}
        key = cache.digest(trace.__name__, checkpoint.id, checkpoint.revision, asked)
        logits = sum(args["counts"]) if "counts" in args else len(batch)
        return Call(trace, args, key, tokens=len(batch) * len(batch[0][1]), logits=logits, tag=labels)

    ordered, start = sorted(rows, key=lambda row: -len(row[1])), 0
    while start < len(ordered):
        length = len(ordered[start][1])
        size = max(1, min(backend.batch_size(length), most_tokens // length))
        yield halving(call, ordered[start : start + size])
        start += size


def by_label(results: Results, trace: Callable[..., Any]) -> Iterator[dict[Any, Any]]:
    """Each of this trace's batches, as its results by label."""
    for call, result in results:
        if call.trace is trace:
            yield dict(zip(call.tag, result.tolist(), strict=True))


class Traced(ABC):
    """A scorer whose work is calls on a backend, so that two of them can share a remote job."""

    backend: Backend

    @abstractmethod
    def calls(self, pairs: Sequence[Pair]) -> Iterator[Call]: ...

    @abstractmethod
    def read(self, pairs: Sequence[Pair], results: Results) -> Iterator[Scores]: ...

    def score(self, pairs: Sequence[Pair]) -> Iterator[Scores]:
        return self.read(pairs, self.backend.run(self.calls(pairs)))
