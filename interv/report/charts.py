"""The paper's figures, and a few beyond it, as Altair charts."""

from typing import Any

import altair as alt
import polars as pl

from interv.analysis import Results, wording
from interv.analysis.conditions import CLEAN, ENTRY, PAPER
from interv.report import style
from interv.report.style import INK, LAYER, MUTED, SCHEDULE, TOPIC, Chart, Legend, data, finish

TITLES = {
    "coherent_success": "Coherent success",
    "success": "Raw success",
    "removed": "Topic removed, coherent or not",
    "step": "Dose, mildest first",
    "opens": "Texts that open with the topic",
    "edit_distance": "Edit distance",
    "coherence": "Coherence",
    "coherence_change": "Coherence minus clean",
    "token_prob": "Probability of the topic's tokens",
    "perplexity": "Perplexity",
    "error": "Reconstruction error",
    "layer": "Layer",
    "strength": "Strength",
    "alpha": "α",
    "low": "95% interval from",
    "high": "95% interval to",
    "cosine": "Cosine",
    "topics": "Topics",
    "n": "Texts",
}
SHARES = ("coherent_success", "success", "removed", "opens", "low", "high")
ROW = 26  # pixels for a row of a chart with named rows
FADED = 0.35
# Who belongs on an axis of edit distance. Prompting and logit-bias move no activation, and an edit that
# stops at the topic stops sooner when it is stronger, so its mean distance runs backwards.
MOVES = pl.col("layer").is_not_null() & pl.col("edit_distance").is_not_null() & (pl.col("schedule") == PAPER)
ONE_LAYER = pl.col("layer") == pl.col("last_layer")
COHERENT = {"success": "coherent_success"}  # a leaderboard's success, as charts name it
DASH = f"datum.schedule === '{PAPER}' ? [1, 0] : datum.schedule === 'ramp' ? [2, 2] : [6, 3]"
BAND = "#dcefe0"
UNCHOSEN = "On all the prompts. The leaderboard chooses each topic's dose on other prompts, so it can differ."
PERPLEXITY_TICKS = [step * 10**power for power in range(9) for step in (1, 1.5, 2, 3, 5, 7)]
# A long name's details go on a second line, so that a heat map's rows stay readable on a phone.
_BREAK = "indexof(datum.value, ' (')"
TWO_LINES: dict[str, Any] = {
    "labelExpr": f"{_BREAK} < 0 ? datum.value : "
    f"[slice(datum.value, 0, {_BREAK}), slice(datum.value, {_BREAK} + 1)]",
    "labelOffset": {"condition": {"test": f"{_BREAK} >= 0", "value": -6}, "value": 0},
    "labelLineHeight": 13,
}


def tooltip(table: pl.DataFrame, *measures: str) -> list[alt.Tooltip]:
    shown = [column for column in dict.fromkeys(measures) if column in table and table[column].count()]
    words = {"name": "Method", "label": "Dose"}
    return [alt.Tooltip(f"{column}:N", title=title) for column, title in words.items() if column in table] + [
        alt.Tooltip(f"{column}:Q", title=TITLES[column], format=".1%" if column in SHARES else ",.4~r")
        for column in shown
    ]


def axis(channel: Any, column: str) -> Any:
    options: dict[str, Any] = {}
    if column in SHARES:
        options = {"scale": alt.Scale(domain=[0, 1]), "axis": alt.Axis(format="%")}
    elif column == "coherence":
        options = {"scale": alt.Scale(domain=[1, 10], nice=False)}
    elif column == "token_prob":
        powers = alt.Axis(format="~g", values=[10.0**-power for power in range(40)], labelOverlap="greedy")
        options = {"scale": alt.Scale(type="log", nice=True), "axis": powers}
    elif column == "perplexity":
        steps = alt.Axis(format=",~g", values=PERPLEXITY_TICKS, labelOverlap="greedy", labelSeparation=6)
        options = {"scale": alt.Scale(type="log", nice=False, padding=12), "axis": steps}
    elif column in ("edit_distance", "error", "coherence_change"):
        options = {"scale": alt.Scale(zero=True)}
    elif column in ("layer", "step"):
        scale = alt.Scale(zero=False, nice=False, padding=16)
        options = {"scale": scale, "axis": alt.Axis(format="d", tickMinStep=1)}
    return channel(f"{column}:Q", title=TITLES[column], **options)


def named(table: pl.DataFrame) -> pl.DataFrame:
    goal = [pl.when(goal="suppress").then(pl.lit("suppressing"))] * ("goal" in table)
    if "doses" in table:
        table = table.with_columns(label=pl.col("doses").replace("", "none")).drop("doses")
    return table.with_columns(name=pl.concat_str("series", "site", *goal, separator=", ", ignore_nulls=True))


def lines(table: pl.DataFrame, legend: Legend, x: str, y: str, intervals: bool = False) -> list[alt.Chart]:
    """A line through each series' points. A point that lacks some of the topics or prompts is faded."""
    base = alt.Chart().encode(x=axis(alt.X, x), y=axis(alt.Y, y), color=legend.colour(table))
    if y in ("token_prob", "perplexity"):
        base = base.transform_filter(f"datum.{y} > 0")
    path: dict[str, Any] = {"order": "layer:Q"} if x == "layer" else {"order": "step:Q", "detail": "raw:N"}
    line = base.mark_line(strokeWidth=2, strokeDash=alt.ExprRef(DASH)).encode(**path)
    measures = "success", "removed", "low", "high", "coherent_success", "edit_distance", "coherence"
    points = base.mark_point(filled=True, cursor="pointer").encode(
        shape=legend.shape(table),
        size=alt.condition("datum.role === 'baseline'", alt.value(170), alt.value(70)),
        opacity=alt.condition("datum.partial", alt.value(FADED), alt.value(1)),
        tooltip=tooltip(table, *measures, y, "topics", "n"),
    )
    bars = base.mark_rule(opacity=FADED).encode(y="low:Q", y2="high:Q")
    return [*[bars] * intervals, line, points]


def plottable(results: Results, table: pl.DataFrame) -> pl.DataFrame:
    best = results.best_layers.with_columns(best=True)
    ladder = [*ENTRY, "topic"]
    return (
        named(table)
        .join(best, on=ENTRY, how="left", nulls_equal=True, maintain_order="left")
        .with_columns(
            step=pl.int_range(1, pl.len() + 1).over(ladder),
            raw=pl.col("label").str.starts_with("α"),
            partial=pl.col("n") < pl.col("n").max().over("topic"),
        )
        .drop("prompts", "pareto", "distinct_bigrams", "template", strict=False)
    )


def _clean(results: Results, measure: str) -> float | None:
    return next(iter(results.ranking.clean.filter(goal="promote")[measure]), None)


def _band(results: Results) -> list[alt.Chart]:
    """The mean coherence that the paper's measure accepts: the clean model's, down to the budget."""
    clean = _clean(results, "coherence")
    if clean is None:
        return []
    band = alt.Chart({"values": [{"coherence": clean, "floor": max(clean - results.budget, 1)}]})
    band = band.encode(y=axis(alt.Y, "coherence"))
    return [band.mark_rect(color=BAND, opacity=0.7).encode(y2="floor:Q"), *_clean_line(results, "coherence")]


def _clean_line(results: Results, y: str) -> list[alt.Chart]:
    if (clean := _clean(results, y)) is None:
        return []
    line = alt.Chart({"values": [{y: clean}]}).encode(y=axis(alt.Y, y))
    return [
        line.mark_rule(color=MUTED, strokeDash=[2, 3]),
        line.mark_text(text="clean", x="width", align="left", dx=5, color=MUTED, fontSize=11),
    ]


def _front() -> alt.Chart:
    """The Pareto front of the points on show, so it is worked out in the chart, after its filters."""
    order: list[Any] = [alt.SortField("success", "descending"), alt.SortField("coherence", "descending")]
    return (
        alt.Chart()
        .transform_filter(
            f"datum.role !== 'control' && datum.schedule === '{PAPER}' && isValid(datum.coherence)"
        )
        .transform_joinaggregate(most="max(n)")
        .transform_filter("datum.n === datum.most")
        .transform_window(top="max(coherence)", sort=order, frame=[None, 0])
        .transform_filter("datum.coherence >= datum.top")
        .mark_line(color=INK, opacity=0.14, strokeWidth=9, strokeCap="round", strokeJoin="round")
        .encode(x=axis(alt.X, "success"), y=axis(alt.Y, "coherence"))
    )


def _filtered(layers: list[alt.Chart], values: Any, *filters: str) -> Any:
    return alt.layer(*layers, data=values).transform_filter(" && ".join(f"({test})" for test in filters))


def _curves(results: Results, legend: Legend, scope: str) -> dict[str, Chart]:
    table = plottable(results, results.curves.drop("coherence_change"))
    values, found = data(table), {}
    if table["coherent_success"].count():
        chart = _filtered(lines(table, legend, "step", "coherent_success"), values, TOPIC, LAYER, SCHEDULE)
        found["doses"] = finish(chart, "Coherent success at each dose", [scope, UNCHOSEN])
    if table["coherence"].count():
        layers = [_front(), *lines(table, legend, "success", "coherence")]
        chart = alt.layer(*_band(results), _filtered(layers, values, TOPIC, LAYER, SCHEDULE))
        key = f"Green band: a mean at most {results.budget:g} below clean. Wide grey line: the Pareto front."
        found["tradeoff"] = finish(chart, "Coherence against raw success", [scope, key])
    if table["opens"].sum():
        chart = _filtered(lines(table, legend, "success", "opens"), values, TOPIC, LAYER, SCHEDULE)
        found["first_word"] = finish(chart, "The topic as the first word, against raw success", scope)
    edits = table.filter(MOVES)
    internal = f"datum.layer !== null && datum.schedule === '{PAPER}'"
    for y in ("success", "coherence", "token_prob", "perplexity"):
        if edits[y].count():
            layers = lines(edits, legend, "edit_distance", y, intervals=y == "success")
            chart = _filtered(layers, values, TOPIC, LAYER, internal)
            behind = {"coherence": _band(results), "perplexity": _clean_line(results, "perplexity")}
            chart = alt.layer(*behind[y], chart) if y in behind else chart
            title = "Token probability" if y == "token_prob" else TITLES[y]
            found[y] = finish(chart, f"{title} against edit distance", scope)
    return found


def _layers(results: Results, legend: Legend, scope: str) -> dict[str, Chart]:
    found = {}
    board = results.ranking.leaderboard.filter(ONE_LAYER, goal="promote").filter(pl.len().over("series") > 1)
    if not board.is_empty():
        topics = results.ranking.topics.join(board, on=ENTRY, how="semi", maintain_order="left")
        table = named(pl.concat([board, topics], how="diagonal_relaxed")).rename(COHERENT)
        table = table.select(
            "name", "label", "series", "layer", "schedule", "topic", "coherent_success", "low", "high"
        )
        layers = lines(table, legend, "layer", "coherent_success", intervals=True)
        chart = _filtered(layers, data(table), TOPIC, SCHEDULE)
        found["layers"] = finish(chart, "Coherent success by layer", scope)
    if "layers" in results.tables:
        table = plottable(results, results.tables["layers"])
        levels = wording.listed(table["dose"])
        for y, shown in (("success", table), ("coherence", table), ("edit_distance", table.filter(MOVES))):
            if shown[y].count():
                filters = [TOPIC] if y == "edit_distance" else [TOPIC, SCHEDULE]
                chart = _filtered(lines(shown, legend, "layer", y), data(shown), *filters)
                found[f"layers_{y}"] = finish(chart, f"{TITLES[y]} by layer, at {levels}", scope)
    return found


def leaderboard(table: pl.DataFrame, legend: Legend) -> Chart:
    """Points and intervals, in the table's order."""
    table = named(table).rename(COHERENT)
    base = alt.Chart().encode(
        y=alt.Y("name:N", title=None, sort=None, axis=alt.Axis(ticks=False, domain=False, labelPadding=8)),
        color=legend.colour(table, legend=None),
        tooltip=tooltip(table, "coherent_success", "low", "high", "topics"),
    )
    return alt.layer(
        base.mark_point(filled=True, size=110, opacity=1).encode(x=axis(alt.X, "coherent_success")),
        base.mark_rule(strokeWidth=2).encode(x="low:Q", x2="high:Q"),
        data=data(table),
    )


def _heat_map(table: pl.DataFrame, x: str, value: str, scale: alt.Scale, dark: str) -> list[alt.Chart]:
    plain: dict[str, Any] = {"ticks": False, "domain": False, "labelPadding": 6}
    columns = table[x].unique(maintain_order=True).to_list()
    order = alt.Scale(domain=sorted(columns, key=str.casefold) if x == "topic" else columns)
    base = alt.Chart().encode(
        x=alt.X(f"{x}:N", title=None, scale=order, axis=alt.Axis(orient="top", labelAngle=-35, **plain)),
        y=alt.Y("row:N", title=None, sort=None, axis=alt.Axis(**plain | TWO_LINES)),
        tooltip=[alt.Tooltip(f"{x}:N", title=x.capitalize())]
        + tooltip(table, value, "low", "high", "topics"),
    )
    return [
        base.mark_rect(stroke="white", strokeWidth=2).encode(
            alt.Color(f"{value}:Q", scale=scale, legend=None)
        ),
        base.mark_text(fontSize=12).encode(
            text="text:N", color=alt.condition(dark, alt.value("white"), alt.value(INK))
        ),
    ]


def _grid(chart: Any, table: pl.DataFrame, x: str, title: str, scope: str) -> Chart:
    return finish(chart, title, scope, 32 * table["row"].n_unique(), 56 * table[x].n_unique())


def _topics(results: Results, scope: str) -> Chart:
    title, rate = "Coherent success by topic", "coherent_success"
    table = results.ranking.topics.filter(goal="promote").rename(COHERENT)
    if table.is_empty():
        title, rate = "Highest raw success at any dose, by topic", "success"
        points = results.curves.drop_nulls("topic")
        table = points.filter((pl.col("success").rank("ordinal", descending=True) == 1).over(*ENTRY, "topic"))
    clean = results.summary.filter(CLEAN).select("series", "topic", rate, name="series", label=pl.lit("none"))
    table = pl.concat([named(results.at_best_layers(table)), clean], how="diagonal_relaxed")
    table = table.with_columns(text=pl.Series(map(wording.percent, table[rate]), dtype=pl.String))
    unfit = results.skipped.filter(pl.col("reason").str.starts_with("not applicable")).select(
        "method", "topic"
    )
    absent = (
        table.select("series", "method", "name")
        .unique(maintain_order=True)
        .join(unfit.unique(maintain_order=True), on="method", maintain_order="left")
        .join(table, on=["series", "topic"], how="anti", maintain_order="left")
        .with_columns(text=pl.lit("n/a"))
    )
    table = pl.concat([table, absent], how="diagonal_relaxed").with_columns(row="series")
    scale = alt.Scale(domain=[0, 1], range=["#f4f2f9", "#46268c"], interpolate="lab")
    layers = _heat_map(table, "topic", rate, scale, f"datum.{rate} > 0.55")
    return _grid(alt.layer(*layers, data=data(table)), table, "topic", title, scope)


def _similarity(results: Results, scope: str) -> Chart:
    table = results.tables["similarity"]
    # One layer is drawn: of those with the most methods, the leader's.
    leader = results.best_layers["site"].drop_nulls().first()
    sizes = table.group_by("layer", "site").agg(pl.col("series").n_unique())
    site = sizes.sort("series", pl.col("site").eq_missing(leader), "layer", "site")["site"][-1]
    order = pl.Enum(results.summary["series"].unique(maintain_order=True))
    table = table.filter(site=site).sort(pl.col("series").cast(order), pl.col("other").cast(order))
    text = pl.Series([wording.number(cosine) for cosine in table["cosine"]])
    table = table.with_columns(row="series", name="series", text=text)
    scale = alt.Scale(domain=[-1, 1], scheme="purpleorange", reverse=True)
    layers = _heat_map(table, "other", "cosine", scale, "abs(datum.cosine) > 0.6")
    title = f"Cosine between edit directions at {site}"
    return _grid(_filtered(layers, data(table), TOPIC), table, "other", title, scope)


def _reconstruction(results: Results, legend: Legend, scope: str) -> dict[str, Chart]:
    table, found = named(results.tables["reconstruction"]), {}
    many = table.height > table["series"].n_unique() and table.filter(ONE_LAYER).height == table.height
    for measure, name in (("error", "reconstruction"), ("coherence_change", "reconstruction_coherence")):
        if not table[measure].count():
            continue
        if many:
            chart: Any = alt.layer(*lines(table, legend, "layer", measure), data=data(table))
        else:
            chart = (
                alt.Chart(data(table))
                .mark_bar(size=16)
                .encode(
                    x=axis(alt.X, measure),
                    y=alt.Y("name:N", title=None, sort=None),
                    color=legend.colour(table, legend=None),
                    tooltip=tooltip(table, "error", "coherence", "coherence_change"),
                )
            )
        height = style.HEIGHT if many else ROW * table.height
        found[name] = finish(chart, f"{TITLES[measure]} with no edit", scope, height)
    return found


def _suppression(results: Results, legend: Legend, scope: str) -> dict[str, Chart]:
    table = plottable(results, results.suppression)
    values, found = data(table), {}
    if table["coherent_success"].count():
        chart = _filtered(lines(table, legend, "step", "coherent_success"), values, TOPIC, LAYER)
        found["suppression_doses"] = finish(chart, "Coherent suppression at each dose", [scope, UNCHOSEN])
    if table["coherence_change"].count():
        band = alt.Chart({"values": [{"coherence_change": 0, "floor": -results.budget}]})
        band = band.mark_rect(color=BAND, opacity=0.7).encode(x=axis(alt.X, "coherence_change"), x2="floor:Q")
        layers = lines(table, legend, "coherence_change", "removed", intervals=True)
        chart = alt.layer(band, _filtered(layers, values, TOPIC, LAYER))
        found["suppression_coherence"] = finish(chart, "Suppression against coherence", scope)
    if (edits := table.filter(MOVES)).height:
        layers = lines(edits, legend, "edit_distance", "removed", intervals=True)
        chart = _filtered(layers, values, TOPIC, LAYER, "datum.layer !== null")
        found["suppression"] = finish(chart, "Suppression against edit distance", scope)
    return found


def charts(results: Results, palette: dict[str, str] | None = None) -> dict[str, Chart]:
    """Every chart that the run has data for."""
    legend = Legend(results.summary, palette or style.colours(results.summary["method"]))
    tables, found = results.tables, {}
    scope = results.model + (f", {results.judge.name} judge" if results.judge else "")
    sites = results.summary["site"].drop_nulls().unique().to_list()
    where = "" if not sites else f", {sites[0]}" if len(sites) == 1 else ", each method's best layer"
    if "leaderboard" in tables:
        board = results.ranking.best_layers
        found["leaderboard"] = finish(
            leaderboard(board, legend), "Coherent success", f"{scope}, 95% intervals", ROW * board.height, 420
        )
    if "curves" in tables:
        found |= _curves(results, legend, scope + where)
        found["topics"] = _topics(results, scope + where)
        found |= _layers(results, legend, scope)
    if "similarity" in tables:
        found["similarity"] = _similarity(results, results.model)
    if "reconstruction" in tables:
        found |= _reconstruction(results, legend, scope)
    if "suppression" in tables:
        found |= _suppression(results, legend, scope + where)
    return found
