"""What a method knows of its trained weights."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Artifact:
    """Trained weights that a method uses at one layer."""

    name: str  # the `artifact` column
    layer: int
    digest: str  # changes whenever the weights do
    source: Any = None  # whatever the method's `load` needs
    bos: bool = False  # it needs a BOS, which the whole run then gets
    transfer: bool = False  # it was trained on a sibling checkpoint
