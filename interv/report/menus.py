"""The page's menus, and the columns by which a table's row or a chart's point answers to them.

`topic`    The Topic menu. Where some rows have no topic, those stand for all the topics.
           A table whose topics belong together has its rows once more `for_topic` instead.
`site`     The Layer menu. A table of pairs has rows for each `view` instead.
`best`     Whether the row is shown until a layer is chosen.
`schedule` The Schedule menu, which never hides a baseline.
`only`     The part of an entry's texts that the row is about, if not all of them.

`matches` in selection.js applies them, to tables, charts and texts alike.
"""

import polars as pl

from interv.analysis import Results

PARTS = {
    "answer": pl.format("answer {}", "answer"),
    "gate_open": pl.when(gate_open=True)
    .then(pl.lit("gate open"))
    .when(gate_open=False)
    .then(pl.lit("gate closed")),
    "round": pl.format("reply {}", pl.col("round") + 1),
}


def menus(results: Results) -> dict[str, list[str]]:
    """Each menu's values. One layer or one schedule needs no menu."""
    summary = results.summary
    layers = summary.sort("layer", "last_layer")["site"].drop_nulls().unique(maintain_order=True).to_list()
    schedules = summary["schedule"].unique().sort().to_list()
    return {
        "topic": sorted(summary["topic"].unique(), key=str.casefold),
        "layer": layers if len(layers) > 1 else [],
        "schedule": schedules if len(schedules) > 1 else [],
    }


def shown_first(table: pl.DataFrame) -> pl.Expr:
    """The rows that are on show before any menu is used."""
    test = pl.repeat(True, pl.len())
    if "best" in table:
        test &= pl.col("best")
    if "view" in table:
        test &= pl.col("view").is_null()
    if "for_topic" in table:
        test &= pl.col("for_topic").is_null()
    elif "topic" in table and table["topic"].has_nulls():
        test &= pl.col("topic").is_null()
    return test


def with_only(table: pl.DataFrame) -> pl.DataFrame:
    """With `only`, if the table splits an entry's texts by answer, gate or round."""
    parts = [words for column, words in PARTS.items() if column in table]
    return table.with_columns(only=pl.coalesce(parts)) if parts else table
