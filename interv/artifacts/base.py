"""What a method knows of its trained weights."""

from dataclasses import dataclass
from typing import Any

from interv.errors import Unavailable


class TooLarge(Unavailable):
    """An artifact on this machine doesn't fit in a request to NDIF."""


@dataclass(frozen=True, eq=False)
class Artifact:
    """Trained weights that a method uses at one layer."""

    name: str  # the `artifact` column
    layer: int
    digest: str  # changes whenever the weights do
    source: Any = None  # whatever the method's `load` needs
    bos: bool = False  # it needs a BOS, which the whole run then gets
    transfer: bool = False  # it was trained on a sibling checkpoint

    @property
    def shared(self) -> Any:
        """`source` as a call carries it, which for NDIF may be a recipe to fetch it there."""
        return self.source
