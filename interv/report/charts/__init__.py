"""The paper's figures, and a few beyond it, as Altair charts."""

from interv.analysis import Results
from interv.report import style
from interv.report.charts import behaviours, curves, layers, rounds, rows
from interv.report.charts.canvas import Canvas


def charts(results: Results, palette: dict[str, str] | None = None) -> dict[str, style.Chart]:
    """Every chart that the run has data for."""
    canvas = Canvas(results, palette or style.colours(results.summary["method"]))
    drawn_from = [
        ("leaderboard", rows.leaderboard),
        ("rounds", rounds.rounds),
        ("curves", rows.topics),
        ("curves", curves.promotion),
        ("choices", behaviours.choices),
        ("detection", behaviours.detection),
        ("leaderboard", layers.ranked),
        ("layers", layers.at_one_dose),
        ("similarity", rows.similarity),
        ("reconstruction", layers.reconstruction),
        ("suppression", curves.suppression),
    ]
    found = [chart for table, draw in drawn_from if table in results.tables for chart in draw(canvas)]
    return {name: chart for name, chart in found if chart is not None}
