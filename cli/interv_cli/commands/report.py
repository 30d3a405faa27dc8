from pathlib import Path
from typing import Annotated

import typer

from interv_cli.options import Force


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN", help="Run folders, or shards of a run.")],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Where to write it. Default: RUN/report.html, or comparison.html for several.",
        ),
    ] = None,
    export: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Also write each chart and table into this folder.")
    ] = None,
    formats: Annotated[
        list[str] | None,
        typer.Option(
            "--format",
            metavar="FORMAT",
            help="For --export: svg, png, pdf, csv, md, tex or all. Repeatable. Default: svg and csv.",
        ),
    ] = None,
    budget: Annotated[
        float, typer.Option(metavar="B", help="How far below clean coherence a text may be and count.")
    ] = 1.0,
    width: Annotated[
        str | None,
        typer.Option(metavar="column|page", help="For --export: the charts' width. Default: column."),
    ] = None,
    force: Force = False,
) -> None:
    """Print a run's leaderboard, and write one self-contained HTML report of it, or of several."""
    from interv.run import open_runs, write_report
    from interv_cli.tables import print_run

    opened = open_runs(runs, budget)
    path = write_report(opened, out=out, export=export, formats=formats, width=width, force=force)
    for run in opened:
        print_run(run)
    print(f"\n{path}")
