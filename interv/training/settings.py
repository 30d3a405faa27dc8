"""The settings of `interv train`, validated, and what it returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, StrictInt, model_validator

from interv.spec.model import Count, Location, ModelSettings, listed
from interv.spec.sweep import Given
from interv.topics import Concept


def _layer(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return int(value) if value.strip().removeprefix("-").isdecimal() else value.strip().lower()


Layer = Annotated[StrictInt, BeforeValidator(_layer)]
Rate = Annotated[float, Field(gt=0, le=1)]


@dataclass(frozen=True)
class Trained:
    """A new artifact's folder, and its scores on text that it wasn't trained on."""

    folder: Path
    scores: list[dict[str, Any]]


class Settings(ModelSettings):
    method: ClassVar[str]
    gradient_through: ClassVar[str | None] = None  # the part of the model that training differentiates

    out: Location | None = None
    topic: Annotated[list[str], BeforeValidator(listed)] = []
    pairs: Given = None
    concepts: dict[str, Concept] = {}
    seed: Annotated[StrictInt, Field(ge=0, lt=2**32)] = 0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.remote and self.gradient_through:
            raise ValueError(
                f"{self.method} can't be trained on NDIF: it needs gradients through "
                f"{self.gradient_through}, and the sandbox gives none. Train it with --model {self.remote}. "
                "The result runs on NDIF."
            )
        if self.remote and self.dtype:
            raise ValueError("The server chooses the model's dtype. Drop --dtype.")
        if self.pairs is not None and not self.topic:
            raise ValueError("--pairs needs the --topic that they are for.")
        return self


class TextSettings(Settings):
    text: Location | None = None
    tokens: Annotated[StrictInt, Field(ge=256, le=100_000_000)] = 64_000


class SaeSettings(TextSettings):
    method = "sae"

    layer: Layer | None = None
    features: Count | None = None
    k: Count = 32
    epochs: Count = 5
    learning_rate: Rate = 1e-3


class LensSettings(TextSettings):
    method = "tuned-lens"
    gradient_through = "the model's final norm and unembedding"

    layer: Annotated[
        list[Annotated[StrictInt | Literal["all"], BeforeValidator(_layer)]], BeforeValidator(listed)
    ] = []
    epochs: Count = 2
    learning_rate: Rate = 1e-3


class ReftSettings(Settings):
    method = "reft-r1"
    gradient_through = "the blocks after the edit"

    layer: Layer | None = None
    epochs: Count = 3
    learning_rate: Rate = 0.01
