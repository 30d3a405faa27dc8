"""The page's tables, with the rows for every choice of its menus. The page shows those that match."""

from dataclasses import dataclass
from itertools import combinations, pairwise

import polars as pl

from interv.analysis import Results
from interv.analysis.choices import flips, steerability
from interv.analysis.conditions import BOARD, ENTRY
from interv.report import clean
from interv.report import words as say
from interv.report.menus import shown_first, with_only
from interv.report.tables import saved_names, shown
from interv.report.words import WORDS

_POINT = [*ENTRY, "method", "role", "schedule", "topic", "dose", "doses"]
_FOR_THE_PAGE = ("best", "view", "few", "place", "only", "kind", "for_topic")
_WITHOUT_TEXTS = ("differences", "across", "together", "steerability", "harness", "fits", "settings")


@dataclass
class View:
    """`figures` are what a download holds, and what the menus read. `cells` are the same rows as text."""

    kind: str
    figures: pl.DataFrame
    cells: pl.DataFrame
    bar: str | None = None  # the figure that is drawn with its interval

    @property
    def opens(self) -> bool:
        """Whether each row is about one entry's texts, which choosing it opens."""
        return self.kind not in _WITHOUT_TEXTS

    def unfiltered(self) -> pl.DataFrame:
        """The cells that the page opens with."""
        return self.cells.filter(self.figures.select(shown_first(self.figures)).to_series())

    def saved(self) -> list[tuple[str, str]]:
        """The columns of a download, each with its name there."""
        names = saved_names(self.kind)
        return [(name, names.get(name, name)) for name in self.figures.columns if name not in _FOR_THE_PAGE]


def _ranked(results: Results) -> pl.DataFrame:
    """The leaderboard, and then each topic's, in its own order."""
    ranking, topics = results.ranking, results.ranking.topics["topic"].unique(maintain_order=True)
    order = [(*entry, topic) for topic in (None, *topics) for entry in ranking.order(topic)]
    table = pl.DataFrame(order, dict.fromkeys([*ENTRY, "topic"], pl.String), orient="row")
    figures = pl.concat([ranking.leaderboard.drop("rank"), ranking.topics], how="diagonal_relaxed")
    table = table.join(figures, on=table.columns, nulls_equal=True, maintain_order="left")
    if results.about == "choices":
        table = table.join(
            flips(ranking.chosen), on=[*ENTRY, "topic"], nulls_equal=True, maintain_order="left"
        )
    few = (
        pl.when(pl.col(size) < (most := pl.col(size).max().over(*BOARD, "topic"))).then(
            pl.format("{} of {} {}s", size, most, pl.lit(noun))
        )
        for size, noun in (("topics", WORDS[results.about].subject), ("prompts", "prompt"))
    )
    few_of = pl.concat_str(few, separator=", ", ignore_nulls=True).replace("", None)
    return results.marking_best(table).with_columns(few=few_of)


def _gaps(results: Results, ranked: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Every pair that a choice of topic and layer shows: neighbours, methods with controls, and the rest."""
    sites = ranked.drop_nulls("layer")["site"].unique(maintain_order=True).to_list()
    views = [None, *sites] if len(sites) > 1 else [None]
    found: dict[str, list[pl.DataFrame]] = {"gaps": [], "controls": [], "pairs": []}
    for (topic, *_), board in ranked.group_by("topic", *BOARD, maintain_order=True):
        wanted: dict[str, list] = {name: [] for name in found}
        for view in views:
            seen = board.filter(pl.col("site").fill_null(view) == view if view else "best")
            is_control = pl.col("role") == "control"
            methods, controls = (seen.filter(side).select(ENTRY).rows() for side in (~is_control, is_control))
            neighbours = list(pairwise(methods))
            others = [pair for pair in combinations(methods, 2) if pair not in neighbours]
            kinds: dict[str, list] = {
                "gaps": neighbours,
                "controls": results.ranking.with_controls(methods, controls),
                "pairs": [*others, *combinations(controls, 2)],
            }
            for kind, pairs in kinds.items():
                wanted[kind] += [(view, *pair) for pair in pairs]
        for kind, pairs in wanted.items():
            keys = [(view, *first[1:], *second[1:]) for view, first, second in pairs]
            names = ["view", "series", "site", "other", "other_site"]
            gaps = results.ranking.compare(dict.fromkeys(pair[1:] for pair in pairs), topic)
            table = pl.DataFrame(keys, dict.fromkeys(names, pl.String), orient="row")
            table = table.join(gaps, on=names[1:], nulls_equal=True, maintain_order="left")
            found[kind].append(table.with_columns(topic=pl.lit(topic, pl.String)))
    return {kind: pl.concat(tables) for kind, tables in found.items()}


def _steerability(results: Results) -> pl.DataFrame:
    each = [
        steerability(rows).with_columns(topic=pl.lit(topic))
        for (topic,), rows in results.rows.group_by("topic", maintain_order=True)
    ]
    table = pl.concat([results.steerability, *each], how="diagonal")
    schedules = results.summary.select("series", "schedule").unique()
    return results.marking_best(table.join(schedules, on="series", maintain_order="left"))


def _together(results: Results, words: say.Words) -> View:
    """An intervention's rows belong together, so the choice of any of its topics shows them all."""
    table, edit = results.tables["together"], ["series", "site", "dose"]
    topics = table.select(*edit, for_topic="topic").unique(maintain_order=True)
    table = table.join(topics, on=edit, nulls_equal=True, maintain_order="left_right")
    bar = "success" if table["success"].count() else None
    return View("together", table, shown("together", table, words), bar)


def _harness(results: Results, words: say.Words) -> View:
    """The clean model's score has no topic, so it stands beside each topic's."""
    schedules = results.summary.select("condition", "schedule")
    table = results.tables["harness"].join(schedules, on="condition", maintain_order="left")
    own = (
        table.filter(pl.col("topic").fill_null(topic) == topic).with_columns(for_topic=pl.lit(topic))
        for topic in results.info.topics
    )
    table = pl.concat([table, *own], how="diagonal")
    return View("harness", table, shown("harness", table, words))


def _fits(results: Results, words: say.Words) -> View:
    """Each fit, and again for each layer or span whose edits use it."""
    fits = results.tables["fits"].with_row_index()
    first, last = pl.coalesce("from_layer", "layer"), pl.coalesce("from_layer", "last_layer")
    sites = results.summary.select("method", view="site", first=first, last=last).unique()
    used = fits.join(sites, on="method").filter(pl.col("layer").is_between("first", "last"))
    used = used.select(*fits.columns, "view").unique().sort("view", "index")
    table = pl.concat([fits, used], how="diagonal").drop("index")
    return View("fits", table, shown("fits", table.drop("view"), words))


def view(kind: str, figures: pl.DataFrame, words: say.Words, bar: str | None = None) -> View:
    pooled = "topic" in figures and figures["topic"].has_nulls()
    # The menu names the topic, so a column needn't.
    cells = shown(kind, figures.with_columns(topic=None) if pooled else figures, words)
    return View(kind, with_only(figures), cells, bar)


def _leaderboards(results: Results, words: say.Words) -> dict[str, View]:
    """A table for each goal and schedule, and the tables that follow from them."""
    found, ranked, unedited = {}, _ranked(results), clean.figures(results)
    for place, board in enumerate(ranked.partition_by(BOARD)):
        board = pl.concat([board, unedited.filter(goal=board["goal"][0])], how="diagonal_relaxed")
        found[f"leaderboard_{place}"] = view("leaderboard", board, words, "success")
    measured = pl.col("accuracy").is_not_null() | (pl.col("about") != "topic")
    unedited = unedited.filter(measured, pl.col("goal").is_in(ranked["goal"].implode()))
    chosen = pl.concat([ranked, unedited], how="diagonal_relaxed").sort("goal", maintain_order=True)
    effects = "doses", "about", "first_word", "score", "kl", "accuracy", "best"
    found["chosen"] = view("chosen", chosen.select(*_POINT[:-2], *effects), words)
    for name, table in _gaps(results, ranked).items():
        found[name] = view("differences", table, words, "difference")
    return found


def views(results: Results) -> dict[str, View]:
    tables, words = results.tables, WORDS[results.about]
    found = _leaderboards(results, words) if "leaderboard" in tables else {}
    for name, rate in ("curves", "success"), ("suppression", "removed"):
        if name in tables and (name == "suppression" or "leaderboard" not in tables):
            table = tables[name].select(*_POINT, rate, "low", "high", "coherent_success", "coherence", "n")
            found[name] = view(name, results.marking_best(table), words, rate)
    for name, measure in ("choices", "probability"), ("detection", "success"):
        if name in tables:
            table = results.marking_best(tables[name]).with_columns(pl.col("best") | pl.col("site").is_null())
            found[name] = view(name, table, words, measure if table[measure].count() else None)
    if "rounds" in tables:
        table = results.marking_best(tables["rounds"]).with_columns(pl.col("goal").fill_null("promote"))
        for (goal,), own in table.group_by("goal", maintain_order=True):
            own = own.with_row_index().sort(pl.col("index").min().over(ENTRY), "index").drop("index")
            found[f"rounds_{goal}"] = view("rounds", own, words, "success")
    if "harness" in tables:
        found["harness"] = _harness(results, words)
    if "gates" in tables:
        found["gates"] = view("gates", results.marking_best(tables["gates"]), words, "success")
    if "together" in tables:
        found["together"] = _together(results, words)
    if "steerability" in tables:
        found["steerability"] = view("steerability", _steerability(results), words)
    if "reconstruction" in tables:
        table = tables["reconstruction"].with_columns(kind=pl.lit("no edit"))
        found["reconstruction"] = view("reconstruction", table, words)
    if "fits" in tables:
        found["fits"] = _fits(results, words)
    return {name: table for name, table in found.items() if table.figures.height}
