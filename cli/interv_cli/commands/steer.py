from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import interv
from interv.spec.options import SteerOptions
from interv_cli import stdout
from interv_cli.options import Force, Saved, summed, takes
from interv_cli.stdout import harmless


@takes(SteerOptions, method="As in sweep. Default: logit-lens.", strength="Default: the saved one, or 0.25.")
def steer(
    prompt: Annotated[list[str], Argument(metavar="PROMPT", help="The text to continue, in quotes.")],
    intervention: Saved = None,
    save: Annotated[Path | None, Option(metavar="FOLDER", help="Also save it as an intervention.")] = None,
    force: Force = False,
    **settings: Any,
) -> None:
    """Show clean and steered text side by side, from flags or a saved intervention.

    Repeat a flag to compare several settings.
    """
    saved = summed(intervention, settings)
    rows = interv.steer([text.strip() for text in prompt], saved, save=save, force=force, **settings)
    for group in rows.partition_by("prompt_id"):
        topics = group["topic"].unique(maintain_order=True).to_list()
        found = group.to_dicts()  # each text stands once for each topic
        _print(topics, *(found[start : start + len(topics)] for start in range(0, len(found), len(topics))))


def _print(topics: list[str], clean: list[dict[str, Any]], *steered: list[dict[str, Any]]) -> None:
    from rich.text import Text

    from interv.report.score import label

    def text(row: dict[str, Any]) -> Text:
        return Text.assemble((harmless(row["prompt"]), "dim"), " ▸", harmless(row["text"]))

    cells = []
    for rows in steered:
        scored = [row for row in rows if row["success"] is not None]
        verdicts = [f"{row['topic']} {'present' if row['success'] else 'absent'}" for row in scored]
        if rows[0]["gate_open"] is False:
            verdicts.insert(0, "gate closed")
        note = (harmless(f"\n({'; '.join([label(rows[0]), *verdicts])})"), "italic")
        cells.append((text(clean[0]) if rows is steered[0] else Text(), Text.assemble(text(rows[0]), note)))
    table = stdout.side_by_side(("clean", f"steered: {', '.join(topics)}"), cells)
    console = stdout.console()
    console.print(table, "", width=min(console.width, 120))
