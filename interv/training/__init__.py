"""Training the artifacts that a model lacks, in their published formats."""

from __future__ import annotations

from typing import Any

from interv._util.settings_file import validate
from interv.training.settings import LensSettings, ReftSettings, SaeSettings, Trained

__all__ = ["Trained", "train_reft", "train_sae", "train_tuned_lens"]


def train_sae(**settings: Any) -> Trained:
    """Train a TopK SAE, as in `train_sae(model="gpt2", layer=9, topic=["snow"], out="my-sae")`."""
    given = validate(SaeSettings, settings)
    from interv.training.sae import train

    return train(given)


def train_tuned_lens(**settings: Any) -> Trained:
    """Train a tuned lens, as in `train_tuned_lens(model="gpt2", layer=[8, 9], out="my-lens")`."""
    given = validate(LensSettings, settings)
    from interv.training.tuned_lens import train

    return train(given)


def train_reft(**settings: Any) -> Trained:
    """Train a ReFT-r1 direction for each topic, as in `train_reft(topic=["snow"], out="my-reft")`."""
    given = validate(ReftSettings, settings)
    from interv.training.reft import train

    return train(given)
