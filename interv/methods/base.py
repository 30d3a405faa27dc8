"""The paper's section 3.1 as an interface: z = f(x), z′ = Edit(z), x̂′ = g(z′).

`encode`, `edit` and `decode` run inside the trace, here or on NDIF, so they are plain functions that
use only torch and don't change their arguments. They receive

    x      activations [n, d], in float32
    alpha  each row's α [n, 1]
    p      a dict: what `load` returned, each tensor of the rows' `Fit.target` with a leading
           axis of n, and `p["unembed"]`, the function x ↦ x·D

`load` and `fit` run on the client beforehand, and may use any library.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import Tensor

    from interv.artifacts.base import Artifact
    from interv.backends.base import Call
    from interv.methods.site import Site
    from interv.models.checkpoint import Checkpoint
    from interv.spec.sweep import Spec
    from interv.topics import Topic
    from interv.traces.types import Functions

Params = dict[str, Any]
Where = Literal["block", "logits", "trace", "prompt"]
Role = Literal["method", "control", "baseline"]


@dataclass(frozen=True, eq=False)
class Fit:
    """A method's aim at one topic. Shorter tensors are padded with zeros to share a batch."""

    target: dict[str, Tensor]
    feature: int | None = None
    evidence: dict[str, Any] = field(default_factory=dict)  # JSON for the report
    sign: int = 1  # −1 where a larger α pushes away from the topic
    shared: Params = field(default_factory=dict)  # joins what `load` gave, with no axis of rows


def nothing_to_fit(site: Site, topic: Topic) -> Fit:
    return Fit({})


def identity(x: Tensor, p: Params) -> Tensor:
    return x


def add(x: Tensor, alpha: Tensor, p: Params) -> Tensor:
    """x̂′ = x + α·v"""
    return x + alpha * p["v"]


@dataclass(frozen=True)
class Features:
    """How `explain` reads a dictionary: `read(x, p)` is the whole of z, where p is its artifact's weights."""

    read: Callable[[Tensor, Params], Tensor]
    are_tokens: bool = False


@dataclass(frozen=True, eq=False)
class Method:
    """With only a name and a `fit` that returns `v`, a method is additive. See docs/own-methods.md."""

    name: str
    # A list, with a Fit for each of `site.layers`, fits the whole span at once.
    fit: Callable[[Site, Topic], Fit | list[Fit]] = nothing_to_fit
    encode: Callable[[Tensor, Params], Any] = identity
    edit: Callable[[Any, Tensor, Params], Any] = add
    decode: Callable[[Any, Params], Tensor] = identity
    load: Callable[[Site], Params] | None = None
    # Any of "pairs", "paired", "tokens", "gradients", "direction" and "instruction". Planning checks them.
    # Unpaired positives and negatives serve as "pairs", unless a method needs them "paired" too.
    needs: tuple[str, ...] = ()
    # Finds and checks its artifacts for these layers, before any model runs.
    artifacts: Callable[[Spec, Checkpoint, list[int]], list[Artifact]] | None = None
    # The layers of the artifacts that the user named, which become the default. A tuple is a span.
    layers: Callable[[Spec, Checkpoint], Sequence[int | tuple[int, ...]]] | None = None

    _: KW_ONLY
    where: Where = "block"
    components: tuple[str, ...] = ("block", "mlp", "attention")  # that it can edit
    every_layer: bool = False  # with no --layer, it edits all of them together
    role: Role = "method"
    dosed: bool = True
    goal: Literal["promote", "suppress"] = "promote"  # of a positive dose
    # The least and the most α worth trying, where the edit isn't to a block's output and so has no strength.
    alphas: tuple[float, float] = (0.25, 64.0)
    doses: tuple[float, ...] = ()  # the α to try, if its fit has a size of its own. It then has no strength.
    fits_positions: bool = False  # it is fitted anew for each of --positions, which it reads from its site
    features: Features | None = None
    # Calls whose results `load` or `fit` will want. They join the one job that reads the model.
    ahead: Callable[[Site], list[Call]] | None = None
    # By topic, its scores for held-out positives and negatives, where those aren't projections on `v`.
    detect: Callable[[Site], dict[str, tuple[ndarray, ndarray]]] | None = None
    # `trace(model, alpha, p)`: nnsight code that runs at each step, in place of encode, edit and decode.
    trace: Callable[[Any, Tensor, Params], None] | None = None
    # `follow(tokens so far, p)`: p for pushing only a phrase's next token, and whether a phrase is begun.
    follow: Callable[[Tensor, Params], tuple[Params, Tensor]] | None = None

    def __post_init__(self) -> None:
        if self.trace:
            object.__setattr__(self, "where", "trace")

    @property
    def layered(self) -> bool:
        return self.where in ("block", "trace")

    @property
    def has_strength(self) -> bool:
        return self.dosed and self.where == "block" and not self.doses

    @property
    def reconstructs(self) -> bool:
        """Whether g(f(x)) can differ from x, so that it gets no-edit rows and `--keep-error`."""
        return self.decode is not identity

    @property
    def additive(self) -> bool:
        return self.where == "block" and (self.encode, self.edit, self.decode) == (identity, add, identity)

    @property
    def functions(self) -> Functions:
        """All of its code that runs inside a trace."""
        return {
            "encode": self.encode,
            "edit": self.edit,
            "decode": self.decode,
            "trace": self.trace,
            "follow": self.follow,
        }
