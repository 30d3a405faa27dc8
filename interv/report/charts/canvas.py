"""What a run's charts share: the words on their axes, their tooltips, and lines with error bars."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import altair as alt
import polars as pl

from interv.analysis import Results
from interv.analysis.conditions import ENTRY, PAPER
from interv.report import clean
from interv.report.menus import with_only
from interv.report.privacy import hider
from interv.report.style import MUTED, Chart, Legend, finish, layered
from interv.report.words import WORDS

Drawn = Iterator[tuple[str, Chart | None]]

TITLES = {
    "name": "Method",
    "other": "Against",
    "label": "Dose",
    "success": "Raw success",
    "step": "Dose, mildest first",
    "first_word": "Successes that open with the topic",
    "edit_distance": "Edit distance",
    "coherence": "Coherence",
    "coherence_change": "Coherence minus clean",
    "token_prob": "Probability of the topic's tokens",
    "perplexity": "Perplexity",
    "error": "Reconstruction error",
    "layer": "Layer",
    "middle": "Layers edited",
    "cosine": "Cosine",
    "kl": "KL on unrelated texts, in nats a token",
    "accuracy": "Accuracy on known answers",
    "probability": "Probability of the matching answer",
    "auc": "AUC as a detector",
    "auc_examples": "Held-out examples",
    "items": "Items",
    "reply": "Reply",
}
SHARES = ("coherent_success", "success", "removed", "first_word", "accuracy", "probability")
LOGARITHMIC = ("token_prob", "perplexity", "kl")
TOLD = ("name", "topic", "label", "coherent_success", "success", "removed", "coherence")
ROW = 26  # pixels for a row of a chart with named rows
FADED = 0.35
# The rows that belong on an axis of edit distance. Prompting and logit-bias move no activation. An edit
# that stops at the topic stops sooner when it is stronger, so its mean distance runs backwards.
MOVES = pl.col("layer").is_not_null() & pl.col("edit_distance").is_not_null() & (pl.col("schedule") == PAPER)
MOVING = f"datum.layer !== null && datum.schedule === '{PAPER}'"
DASH = f"datum.schedule === '{PAPER}' ? [1, 0] : datum.schedule === 'ramp' ? [2, 2] : [6, 3]"
BAND = "#dcefe0"
_TICKS = [step * 10**power for power in range(9) for step in (1, 1.5, 2, 3, 5, 7)]


def bounded(table: pl.DataFrame, measure: str, source: str | None = None) -> pl.DataFrame:
    """With a table's `low` and `high` named after their measure, which is how a chart finds error bars."""
    return table.rename({source or measure: measure, "low": f"{measure}_low", "high": f"{measure}_high"})


class Canvas:
    """Draws one goal, so that promoting and suppressing never share an axis."""

    def __init__(self, results: Results, palette: dict[str, str], goal: str = "promote") -> None:
        self.results, self.words, self.goal = results, WORDS[results.about], goal
        self.legend, self.rate = Legend(results.summary, palette), self.words.rate(goal)
        judge = f", {results.judge.name} judge" if results.judge else ""
        self.scope = hider([results])(results.model + judge)
        self.titles = TITLES | {
            "coherent_success": self.rate,
            "removed": self.words.raw_rate("suppress"),
            "topic": self.words.subject.capitalize(),
            "n": f"{self.words.unit.capitalize()}s",
        }

    def for_goal(self, goal: str) -> "Canvas":
        return self if goal == self.goal else Canvas(self.results, self.legend.palette, goal)

    def each_goal(self, table: pl.DataFrame) -> Iterator[tuple[str, "Canvas", pl.DataFrame]]:
        """Each goal's prefix for its charts' names, its canvas and its rows. A lone goal has no prefix."""
        for prefix, goal in zip(("", "suppression_"), table["goal"].unique().sort(), strict=False):
            yield prefix, self.for_goal(goal), table.filter(goal=goal)

    def axis(self, channel: Any, column: str, table: pl.DataFrame | None = None) -> Any:
        """A share that is often small ends a little above its highest in `table`, whatever the filters."""
        options: dict[str, Any] = {}
        if column in SHARES:
            top = 1.0
            if table is not None and column == "coherent_success":
                highest = pl.max_horizontal(pl.col(f"^{column}(_high)?$")).max()
                top = table.select(((highest * 10).ceil() / 10).clip(0.2, 1)).item()
            options = {"scale": alt.Scale(domain=[0, top]), "axis": alt.Axis(format="%")}
        elif column == "coherence":
            options = {"scale": alt.Scale(domain=[1, 10], nice=False, zero=False, clamp=True)}
        elif column in ("token_prob", "kl"):
            powers = [10.0**power for power in range(3, -40, -1)]
            ticks = alt.Axis(format="~g", values=powers, labelOverlap="greedy")
            options = {"scale": alt.Scale(type="log", nice=True), "axis": ticks}
        elif column == "perplexity":
            ticks = alt.Axis(format=",~g", values=_TICKS, labelOverlap="greedy", labelSeparation=6)
            options = {"scale": alt.Scale(type="log", nice=False, padding=12), "axis": ticks}
        elif column in ("layer", "middle", "step", "reply"):
            scale = alt.Scale(zero=False, nice=False, padding=16)
            whole = alt.Axis(format="d", tickMinStep=1, labelExpr="datum.value % 1 ? '' : datum.label")
            options = {"scale": scale, "axis": whole}
        elif column == "auc":
            options = {"scale": alt.Scale(zero=False, domainMax=1, nice=False, padding=16)}
        return channel(f"{column}:Q", title=self.titles[column], **options)

    def tooltip(self, table: pl.DataFrame, *columns: str) -> alt.ExprRef:
        """Leaves out what a point has no value for."""
        lines = []
        for column in (
            column for column in dict.fromkeys([*TOLD, *columns, "auc_examples", "n"]) if column in table
        ):
            form = ".1%" if column in SHARES else ",.4~r"
            text = (
                f"format(datum.{column}, '{form}')" if table[column].dtype.is_numeric() else f"datum.{column}"
            )
            if f"{column}_low" in table:
                ends = " + ' to ' + ".join(f"format(datum.{column}_{e}, '{form}')" for e in ("low", "high"))
                text += f" + (isValid(datum.{column}_low) ? ' (' + {ends} + ')' : '')"
            lines.append(f"isValid(datum.{column}) ? {{{json.dumps(self.titles[column])}: {text}}} : {{}}")
        return alt.ExprRef(f"merge({', '.join(lines)})")

    def named(self, table: pl.DataFrame) -> pl.DataFrame:
        """With each row's `name`, the `label` of its doses, and whether its layer is its method's `best`."""
        goal = [pl.when(goal="suppress").then(pl.lit("suppressing"))] if "goal" in table else []
        if "doses" in table:
            table = table.with_columns(label=pl.col("doses").replace("", None)).drop("doses")
        name = pl.concat_str("series", "site", *goal, separator=", ", ignore_nulls=True)
        return with_only(self.results.marking_best(table)).with_columns(name=name)

    def ladders(self, table: pl.DataFrame, measure: str) -> pl.DataFrame:
        """Points along doses. One is `partial` if it lacks some of the topics or prompts."""
        unused = "prompts", "topics", "pareto", "distinct_bigrams", "template", "alpha", "last_layer", "score"
        return (
            bounded(self.named(table), measure)
            .with_columns(
                step=pl.int_range(1, pl.len() + 1).over(*ENTRY, "topic"),
                path=pl.col("label").str.starts_with("α"),
                partial=pl.col("n") < pl.col("n").max().over("topic"),
            )
            .drop(unused, strict=False)
        )

    def marks(self, table: pl.DataFrame, x: str, y: str, along: str | None = "step") -> list[alt.Chart]:
        """Points with their 95% intervals, and a line through each series' in the order of `along`."""
        base = alt.Chart().encode(
            x=self.axis(alt.X, x), y=self.axis(alt.Y, y, table), color=self.legend.colour(table)
        )
        for column in sorted({x, y} & set(LOGARITHMIC)):
            base = base.transform_filter(f"datum.{column} > 0")
        bar = base.mark_rule(opacity=FADED, strokeWidth=1.5, aria=False)
        layers = [
            bar.encode(**{channel: f"{column}_low:Q", f"{channel}2": f"{column}_high:Q"})
            for channel, column in (("x", x), ("y", y))
            if f"{column}_low" in table
        ]
        if along:
            line = base.mark_line(strokeWidth=2, strokeDash=alt.ExprRef(DASH), aria=False)
            layers.append(line.encode(order=f"{along}:Q", detail="path:N"))
        size = alt.ExprRef("(datum.role === 'baseline' ? 1.8 : 1) * dot")
        points = base.mark_point(filled=True, size=size, tooltip=self.tooltip(table, x, y)).encode(
            shape=self.legend.shape(table),
            opacity=alt.condition("datum.partial", alt.value(FADED), alt.value(1)),
        )
        return [*layers, points]

    def plot(
        self,
        table: pl.DataFrame,
        x: str,
        y: str,
        title: str,
        behind: Sequence[alt.Chart] = (),
        along: str | None = "step",
    ) -> Chart | None:
        """None where there is nothing to draw. Charts of one table keep it whole, to share it in the page."""
        of_distance = "edit_distance" in (x, y)
        shown = table.drop_nulls([x, y]).filter(MOVES if of_distance else True)
        shown = shown.filter(True, *(pl.col(column) > 0 for column in {x, y} & set(LOGARITHMIC)))
        if shown.is_empty():
            return None
        chart = layered(self.marks(shown, x, y, along), table)
        if of_distance:
            chart = chart.transform_filter(MOVING)
        return finish(alt.layer(*behind, chart) if behind else chart, title, self.scope)

    def clean(self, measure: str) -> pl.DataFrame:
        """The clean model's `measure`, for all topics and for each."""
        return self._clean.select("topic", measure).drop_nulls(measure)

    @cached_property
    def _clean(self) -> pl.DataFrame:
        return clean.figures(self.results).filter(goal=self.goal)

    def level(self, table: pl.DataFrame, label: str = "clean", upright: bool = False) -> list[Any]:
        """A dotted line across the chart, at the value in the table's last column."""
        column = table.columns[-1]
        if not table[column].count():
            return []
        line = alt.Chart().encode(self.axis(alt.X if upright else alt.Y, column))
        place: dict[str, Any] = {"y": 0, "dy": -7} if upright else {"x": "width", "align": "left", "dx": 5}
        rule = line.mark_rule(color=MUTED, strokeDash=[2, 3], aria=False)
        return [layered([rule, line.mark_text(text=label, color=MUTED, aria=False, **place)], table)]
