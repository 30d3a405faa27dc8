from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import interv
from interv._util import progress
from interv.spec.options import SteerOptions
from interv.workbench import NOT_FOR_READING
from interv_cli import stdout
from interv_cli.options import Force, Saved, summed, takes

MOST_TOKENS = 3000


@takes(
    SteerOptions,
    NOT_FOR_READING,
    method="steering (default), probe, sae or another with a direction.",
    layer="A block, a span or all. Default: of a saved span, the layer that best tells its examples apart.",
)
def monitor(
    text: Annotated[str, Argument(metavar="TEXT|FILE", help="A text, or a file of texts or conversations.")],
    intervention: Saved = None,
    column: Annotated[str | None, Option(metavar="NAME", help="The file's column of texts.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Also write .html, .csv or .parquet.")] = None,
    force: Force = False,
    show_template: Annotated[bool, Option("--show-template", help="Also show a template's tokens.")] = False,
    **settings: Any,
) -> None:
    """Show how strongly a direction is present at each token and turn of a text."""
    rows = interv.monitor(
        text, summed(intervention, settings), column=column, out=out, force=force, **settings
    )

    from rich.table import Table
    from rich.text import Text

    from interv.workbench.monitor_page import directions, left_out

    console = stdout.console()
    for direction in directions(rows, MOST_TOKENS, show_template):
        table = Table.grid(padding=(0, 2))
        table.add_column(justify="right", no_wrap=True)
        table.add_column(style="dim", no_wrap=True)
        table.add_column(overflow="fold")
        for turn in direction.turns:
            tokens = [(stdout.harmless(token), f"#000000 on {colour}") for token, colour, _ in turn.tokens]
            figure = Text(turn.figure, f"#000000 on {turn.colour}")
            table.add_row(figure, Text(turn.heading), Text.assemble(*tokens))
        console.print(Text(stdout.harmless(direction.title), "bold"))
        console.print(f"{direction.scale} Orange is toward it, and blue away.", table, "", sep="\n")
    if more := left_out(rows, MOST_TOKENS):
        progress.say(f"{more:,} more texts aren't shown. --out writes a page, or every row.")
