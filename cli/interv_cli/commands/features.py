from typing import Annotated, Any

import typer

from interv_cli import options


def features(
    topic: Annotated[str, typer.Argument(metavar="TOPIC", help="A word or phrase, or a bundled concept.")],
    model: options.Model = None,
    remote: options.Remote = None,
    sae: options.Saes = None,
    layer: options.Layers = None,
    pairs: options.Pairs = None,
    top: Annotated[int, typer.Option(metavar="N", help="How many candidates to show.")] = 10,
    neuronpedia: Annotated[
        bool, typer.Option("--neuronpedia", help="Also search Neuronpedia's labels, which sends it TOPIC.")
    ] = False,
    bos: options.Bos = None,
    allow_transfer: options.AllowTransfer = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
) -> None:
    """Show the SAE features that respond to a topic, and which one a sweep would edit."""
    settings = options.given(locals())
    from interv.workbench.features import find_features

    for (name, at), found in find_features(**settings).group_by("sae", "layer", maintain_order=True):
        print(f"{name}, layer {at}")
        _show(topic, found.to_dicts())


def _show(topic: str, rows: list[dict[str, Any]]) -> None:
    from rich.console import Console
    from rich.table import Table

    labelled = any(row["label"] for row in rows)
    headers = ["Feature", "Selective", "Fires in\nwith / without", "Mean peak\nwith / without", "Peaks on"]
    table = Table(*headers, *["Label"] * labelled, box=None)
    for row in rows:
        table.add_row(
            str(row["feature"]),
            "yes" if row["selective"] else "no",
            f"{row['positive_rate']:.0%} / {row['negative_rate']:.0%}",
            f"{row['positive_peak']:.2f} / {row['negative_peak']:.2f}",
            " ".join(map(repr, row["peaks_on"])),
            *["".join(filter(str.isprintable, row["label"] or ""))] * labelled,
        )
    Console(markup=False, highlight=False, emoji=False).print(table)
    if chosen := next((row for row in rows if row["chosen_by"]), None):
        print(f"A sweep would edit feature {chosen['feature']}, chosen by {chosen['chosen_by']}.")
    else:
        print(
            f"No feature is selective for {topic}, so a sweep would skip it. --feature TOPIC=INDEX sets one."
        )
