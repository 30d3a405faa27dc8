"""The plain data that crosses into a trace. These are annotations only: no class of ours travels."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypedDict

if TYPE_CHECKING:
    from torch import Tensor

Params = dict[str, Any]


class Functions(TypedDict):
    """A method's code, as `interv.Method` describes it."""

    encode: Callable[[Tensor, Params], Any]
    edit: Callable[[Any, Tensor, Params], Any]
    decode: Callable[[Any, Params], Tensor]
    trace: Callable[[Any, Tensor, Params], None] | None
    follow: Callable[[Tensor, Params], tuple[Params, Tensor]] | None


class Edit(TypedDict):
    """One method at one layer under one schedule, for some of a batch's rows."""

    functions: Functions
    layer: int | None  # None for the output logits
    span: int  # how many layers its condition edits
    shared: Params  # parameters that serve every topic, such as a dictionary
    target: Params  # parameters for each row's topic, with a leading axis of rows
    rows: Tensor
    alpha: Tensor  # [rows, 1]; where it is NaN, x is encoded and decoded with no edit
    reconstructs: bool  # whether any row needs g(f(x))
    keep_error: Tensor  # [rows, 1]
    all_positions: bool  # edit the whole prompt, and not only its last token
    schedule: Callable[..., Any] | None  # None for the whole edit at every step
    reads: list[str]  # the schedule's arguments
    watches: bool  # whether any of those depends on the topic's keywords


class Watched(TypedDict):
    """What a schedule needs in order to see a topic appear."""

    sequences: Tensor  # [rows, spellings, tokens], as `schedule` lays them out
    starts_in_word: Tensor  # masks over the vocabulary
    ends_in_word: Tensor


class Batch(TypedDict):
    prompts: list[list[int]]  # the distinct ones
    prompt_of_row: Tensor
    condition_of_row: Tensor
    steps: int
    width: int
    stop_tokens: Tensor
    tracked: Tensor  # the tokens whose probability is wanted
    temperature: float
    seeds: Tensor
    seed_of_row: Tensor
    watched: Watched | None
    position_zero: bool  # the whole prompt includes its first token, as in llama.cpp


class Calibration(TypedDict):
    """One topic's fit at each layer of a span, and the strengths to solve α for."""

    functions: Functions
    shared: list[Params]
    targets: list[Params]
    by_token: bool  # a schedule that watches pushes a phrase a token at a time
    strengths: list[float]


class Reader(TypedDict):
    """One dictionary's features at one layer."""

    layer: int
    features: Callable[[Tensor, Params], Tensor]
    shared: Params
    norm: bool  # apply the model's final norm before unembedding
