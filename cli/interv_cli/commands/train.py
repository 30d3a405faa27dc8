from typing import Any

import typer

import interv
from interv.training.options import LensOptions, ReftOptions, SaeOptions
from interv_cli.options import takes

train = typer.Typer(help="Train an SAE, a tuned lens or ReFT-r1 for a model.", no_args_is_help=True)
_NO_GRADIENTS = "Refused: NDIF gives no gradients."


@train.command("sae")
@takes(SaeOptions)
def sae(**settings: Any) -> None:
    """Train a TopK sparse autoencoder, for --sae."""
    _show(interv.train_sae(**settings))


@train.command("tuned-lens")
@takes(LensOptions, remote=_NO_GRADIENTS)
def tuned_lens(**settings: Any) -> None:
    """Train a tuned lens for one or more layers, for --tuned-lens."""
    _show(interv.train_tuned_lens(**settings))


@train.command("reft-r1")
@takes(ReftOptions, remote=_NO_GRADIENTS)
def reft(**settings: Any) -> None:
    """Train a ReFT-r1 dictionary with a direction for each topic, for --reft."""
    _show(interv.train_reft(**settings))


def _show(trained: Any) -> None:
    print("On held-out text:")
    for scores in trained.scores:
        cells = {name: f"{v:.3f}" if isinstance(v, float) else v for name, v in scores.items()}
        print("  " + ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in cells.items()))
    print(trained.folder)
