"""What the rest of the library needs from the place where traces run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

if TYPE_CHECKING:
    from interv.models.checkpoint import Checkpoint

Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class Call:
    """One batch of work: `trace(model, **args)`, with a function from `interv.traces`.

    The arguments and the result hold only plain functions, tensors, lists, dicts and scalars. A dict
    among the arguments may hold recipes, as `deferred` describes.
    """

    trace: Callable[..., Any]
    args: dict[str, Any]
    key: str  # equal for the same work in any process, so that a submitted job can be recognised
    tokens: int = 0  # positions that pass through the model, for sizing jobs
    result_bytes: int = 0  # roughly, where the result is large
    split: Callable[[], list[Call]] | None = None  # the same work in smaller calls, if there are any
    logits: int = 0  # about how many positions' logits it reads
    tag: Any = None  # the caller's own record of what this call is; it never travels


def halving(make: Callable[[Sequence[Item]], Call], items: Sequence[Item]) -> Call:
    """`make(items)`, which a backend may split into the calls for each half of the items, and so on down."""
    half = len(items) // 2
    return replace(
        make(items), split=lambda: [halving(make, part) for part in (items[:half], items[half:]) if half]
    )


class Backend(Protocol):
    checkpoint: Checkpoint
    remote: bool

    @property
    def dtype(self) -> str:
        """The model's dtype, such as "float32"."""

    @property
    def generation_options(self) -> dict[str, Any]:
        """How `traces.generate` should treat the key-value cache here."""

    def batch_size(self, length: int) -> int:
        """How many rows of `length` positions one call should carry."""

    def run(self, calls: Iterable[Call]) -> Iterator[tuple[Call, Any]]:
        """Yield each call with its result, in any order. A call that was split yields its parts.

        `calls` is read lazily. A result counts as delivered once the next one is asked for.
        """

    def close(self) -> None:
        """Free what it holds. It opens again if it is used."""
