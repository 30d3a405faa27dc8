"""A/B items along the signed dose, and detection beside control."""

import polars as pl

from interv.report.charts.canvas import Canvas, Drawn, bounded


def choices(canvas: Canvas) -> Drawn:
    """A chart for all the items and one for each answer's. A strength and an α never share an axis."""
    table = canvas.results.choices.drop("success")
    clean = table.filter(method="clean")
    table = canvas.named(bounded(table.drop_nulls("goal"), "probability")).with_columns(
        pl.col("value").fill_null(0),  # prompting and ablation have no dose
        # One line runs through both goals, so it is drawn at the layer that the method is first shown at.
        best=pl.col("site").eq_missing(
            pl.col("site").sort_by(~pl.col("best"), "goal").first().over("series")
        ),
        path=pl.when(pl.col("unit").is_null()).then(pl.col("condition").cast(str)).otherwise("topic"),
    )
    units = table["unit"].drop_nulls().unique().sort().to_list() or ["dose"]
    for unit in units:
        canvas.titles["value"] = f"Signed {unit}"
        stem = "choices" if unit == units[0] else "choices_alpha"
        for place, answer in enumerate(table["answer"].unique().sort()):
            name = stem if answer is None else f"{stem}_{place}"
            title = "All items" if answer is None else f"Items whose matching answer is {answer}"
            shown = table.filter(pl.col("answer").eq_missing(answer), pl.col("unit").fill_null(unit) == unit)
            behind = canvas.level(_clean_probability(clean.filter(pl.col("answer").eq_missing(answer))))
            yield name, canvas.plot(shown, "value", "probability", title, behind, "value")


def _clean_probability(clean: pl.DataFrame) -> pl.DataFrame:
    pooled = clean.select((pl.col("probability") * pl.col("items")).sum() / pl.col("items").sum())
    return pl.concat([clean.select("topic", "probability"), pooled], how="diagonal")


def detection(whole: Canvas) -> Drawn:
    table = whole.named(bounded(whole.results.tables["detection"], "coherent_success", "success"))
    if not table["auc_low"].count():
        table = table.drop("auc_low", "auc_high")
    chance = whole.level(pl.DataFrame({"auc": [0.5]}), "chance", upright=True)
    for prefix, canvas, own in whole.each_goal(table):
        title = f"{canvas.rate} against detection"
        yield f"{prefix}detection", canvas.plot(own, "auc", "coherent_success", title, chance, along=None)
