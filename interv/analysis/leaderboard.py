"""The leaderboard: each entry's share of coherent successes, and paired differences between entries."""

from collections.abc import Iterable
from functools import cached_property
from itertools import combinations, groupby, product
from typing import Any

import numpy as np
import polars as pl

from interv.analysis import selection
from interv.analysis.coherent_success import BUDGET, WHY
from interv.analysis.conditions import ABOUT, BEST_LAYER, BOARD, DOSES, ENTRY, PAPER, SERIES, WITH_PROMPT
from interv.analysis.rates import Estimate

FEW_PROMPTS = 10  # With fewer, a prompt's texts are treated as one observation.
NEAR = 1.0  # The successes within this many points of the floor show how much its error matters.
# The best dose's true rate lies between the held-out rate and the rate in hindsight. Intervals reach this
# share of the way up, which simulation chose: at one half they miss a weak method's too often.
SHORTFALL = 2 / 3

Entry = tuple[str, str, str | None]  # conditions.ENTRY
_SETTINGS = ["headline", "component", "from_layer", "when", "intervention", "model", "about", "kl_budget"]
_HELD_OUT = pl.col("site").eq_missing(BEST_LAYER)
_DIFFERENCE: dict[str, type] = dict.fromkeys([*BOARD, "series", "site", "other", "other_site"], str)
_DIFFERENCE |= dict.fromkeys(["difference", "low", "high"], float)
_DIFFERENCE |= {"within_noise": bool, "topics": int, "prompts": int, "same_prompts": bool}


class Ranking:
    """`rows` are labelled. A cell is a topic and a prompt, and an entry counts one dose's text in each.

    A series' `headline` is its only entry or, if it has several layers, its entry at BEST_LAYER.
    A conversation's later round counts the same doses as the ranking of its `first`.
    """

    def __init__(self, rows: pl.DataFrame, budget: float = BUDGET, first: "Ranking | None" = None) -> None:
        cell = ["topic", "turn", "inviting"]
        chosen = selection.as_chosen(rows, first.chosen) if first else selection.choose(rows)
        self.chosen: pl.DataFrame = chosen.with_columns(
            cell=pl.struct(cell).rank("dense") - 1,
            headline=_HELD_OUT | ~_HELD_OUT.any().over(SERIES),
        )
        self.chosen = self.chosen.join(_papers_measure(rows, budget), on="ladder", maintain_order="left")
        self.clean = _clean(rows)
        self.cells = self.chosen.select("cell", *cell, "prompt_id").unique("cell").sort("cell")
        self._turn, self._inviting = self.cells["turn"].to_numpy(), self.cells["inviting"].to_numpy()
        self._topic = self.cells["topic"].rank("dense").to_numpy()
        near = pl.col("earned") & ((pl.col("coherence") - pl.col("floor")).abs() < NEAR).fill_null(False)
        # Of shape (4, cells): the texts, those that count, those in hindsight, and successes near the floor.
        self.sums: dict[Entry, np.ndarray] = {}
        self.boards: dict[Entry, tuple[str, str]] = {}
        for (goal, series, site), own in self.chosen.group_by(ENTRY, maintain_order=True):
            parts = own.select(pl.lit(1), "coherent_success", "hindsight", near).cast(pl.Float64)
            sums = [np.bincount(own["cell"], part, self.cells.height) for part in parts]
            self.sums[goal, series, site] = np.array(sums)
            self.boards[goal, series, site] = goal, own["schedule"][0]
        # Each prompt's part in the error of the ordinary prompts' floor, and of the inviting ones'.
        self.floor_errors = np.zeros((2, rows["turn"].n_unique()))
        self.floor_errors[rows["inviting"].cast(int), rows["turn"]] = rows["floor_error"].fill_null(0)

    def estimate(self, entry: Entry, cells: np.ndarray) -> Estimate:
        texts, counted, hindsight, near = self.sums[entry][:, cells]
        turn, total, floors = self._turn[cells], texts.sum(), self.floor_errors
        value, prompts = counted.sum() / total, int(np.count_nonzero(np.bincount(turn)))
        errors = np.bincount(turn, counted - value * texts, floors.shape[1]).astype(float)
        errors -= np.bincount(self._inviting[cells], near / (2 * NEAR), 2) @ floors
        errors *= (prompts / max(prompts - 3, 1)) ** 0.5 / total  # about what Student's t would allow
        most, least = (int(total), len(turn)) if prompts >= FEW_PROMPTS else (prompts, prompts)
        return Estimate(value, errors, most, least, SHORTFALL * max(hindsight.sum() / total - value, 0))

    def covers(self, entry: Entry) -> np.ndarray:
        return self.sums[entry][0] > 0

    def _cells_of(self, topic: str | None) -> np.ndarray:
        return (
            np.full(self.cells.height, True) if topic is None else (self.cells["topic"] == topic).to_numpy()
        )

    @cached_property
    def _headlines(self) -> set[Entry]:
        return set(self.chosen.filter("headline").select(ENTRY).unique().rows())

    @cached_property
    def ranked(self) -> list[Entry]:
        """The headline entries, and then each layer's own."""
        return sorted(self.order(), key=lambda entry: entry not in self._headlines)

    def _tied(self, first: Entry, second: Entry) -> bool:
        """Whether they have exactly the same rate on the cells that they share."""
        cells = self.covers(first) & self.covers(second)
        (texts, counted), (other_texts, other_counted) = (
            self.sums[e][:2, cells].sum(1) for e in (first, second)
        )
        return bool(cells.any() and counted * other_texts == other_counted * texts)

    def _ranks(self) -> dict[Entry, int]:
        """Each headline entry's place on its board. Entries that tie share the first of their places."""
        ranks: dict[Entry, int] = {}
        for _, board in groupby((e for e in self.ranked if e in self._headlines), self.boards.get):
            level: list[Entry] = []
            for place, entry in enumerate(board, 1):
                level = [*level, entry] if all(self._tied(entry, other) for other in level) else [entry]
                ranks[entry] = ranks.get(level[0], place)
        return ranks

    def order(self, topic: str | None = None) -> list[Entry]:
        """Entries by their rate, board by board. One that lacks some cells is held against each of the others
        on the cells that they share, so that skipping the hard topics or prompts earns no place."""
        entries, cells = list(self.sums), self._cells_of(topic)
        if not entries:
            return []
        texts, counted = np.stack([sums[:2, cells] for sums in self.sums.values()], axis=1)
        covered = texts > 0
        # On the cells that i and j share, i's rate is the higher where lead[i, j] exceeds lead[j, i].
        lead = (counted @ covered.T) * (texts @ covered.T).T
        boards: dict[tuple[str, str], list[int]] = {}
        for place in np.argsort(-covered.sum(axis=1), kind="stable"):
            if covered[place].any():
                board = boards.setdefault(self.boards[entries[place]], [])
                board.insert((lead[board, place] >= lead[place, board]).sum(), place)
        order = sorted(boards, key=lambda board: (board[0], board[1] != PAPER, board[1]))
        return [entries[place] for board in order for place in boards[board]]

    def _table(self, by: list[str], estimates: dict[Any, Estimate]) -> pl.DataFrame:
        achieved, coherence = pl.col("achieved"), pl.col("coherence")
        # An α solved from a strength is on another scale for every topic.
        alpha = pl.col("alpha").filter(pl.col("strength").is_null() | ("topic" in by))
        figures = self.chosen.group_by(by).agg(
            pl.col(name for name in [*ABOUT, *_SETTINGS] if name not in by).first(),
            counted=pl.col("coherent_success").sum(),
            texts=pl.len(),
            raw_success=achieved.mean(),
            success_coherence=coherence.filter(achieved).mean(),
            paper_success=pl.col("paper_success").mean().round(12),
            floor=pl.col("floor").max(),
            lowest_floor=pl.col("floor").min(),
            doses=DOSES,
            strength=pl.col("strength").quantile(0.5, "lower"),
            alpha=alpha.quantile(0.5, "lower"),
            **{name: pl.col(name).mean() for name in ("coherence", "edit_distance", "distinct_bigrams")},
            **{name: pl.col(name).mean() for name in ("score", "kl", "accuracy")},
            first_hit=pl.col("first_hit").median(),
            first_word=(pl.col("first_hit") == 0).mean(),
            topics=pl.col("topic").n_unique(),
            prompts=pl.col("turn").n_unique(),
            judge=pl.col("judge").drop_nulls().first(),
        )
        figures = figures.with_columns(pl.when(~_HELD_OUT).then(pl.col("layer", "last_layer")))
        found = [(*key, *estimate.interval()) for key, estimate in estimates.items()]
        schema = dict.fromkeys(by, str) | dict.fromkeys(["success", "low", "high"], float)
        table = pl.DataFrame(found, schema=schema, orient="row")
        table = table.join(figures, on=by, nulls_equal=True, maintain_order="left")
        clean = self.clean.select("goal", "clean_coherent")
        return table.join(clean, on="goal", maintain_order="left").select(*ABOUT, pl.exclude(ABOUT))

    @cached_property
    def leaderboard(self) -> pl.DataFrame:
        table = self._table(ENTRY, {e: self.estimate(e, self.covers(e)) for e in self.ranked})
        # The highest row is flattered by its luck, so each layer is held against the headline instead.
        gaps = self.compare(((*e[:2], BEST_LAYER), e) for e in self.ranked if e not in self._headlines)
        ties = gaps.select(*SERIES, site="other_site", ties_best=pl.col("low") <= 0)
        table = table.join(ties, on=ENTRY, how="left", nulls_equal=True, maintain_order="left")
        return table.insert_column(0, pl.Series("rank", list(map(self._ranks().get, self.ranked)), pl.Int64))

    @cached_property
    def topics(self) -> pl.DataFrame:
        """The leaderboard for each topic."""
        topics = {topic: self._cells_of(topic) for topic in self.cells["topic"].unique()}
        cells = {(e, topic): self.covers(e) & topics[topic] for e in self.ranked for topic in sorted(topics)}
        found = {(*e, topic): self.estimate(e, own) for (e, topic), own in cells.items() if own.any()}
        return self._table([*ENTRY, "topic"], found).drop("topics")

    @cached_property
    def counted(self) -> pl.DataFrame:
        """The texts behind the leaderboard. An entry's success is the share of its own that `counts`."""
        text = ["prompt_id", "prompt", "sample", "text", "success", "score", "first_hit", "coherence"]
        dose = ["topic", "condition", "strength", "alpha", "template", "placement"]
        return self.chosen.select(*ABOUT, *dose, "turn", *text, "floor", counts="coherent_success", why=WHY)

    def compare(self, pairs: Iterable[tuple[Entry, Entry]], topic: str | None = None) -> pl.DataFrame:
        """First minus second, on the cells that both have. A pair needs some, and one goal and schedule."""
        found, within = [], self._cells_of(topic)
        for first, second in pairs:
            a, b = self.covers(first) & within, self.covers(second) & within
            if self.boards[first] == self.boards[second] and (cells := a & b).any():
                gap = self.estimate(first, cells).minus(self.estimate(second, cells))
                shared = [np.count_nonzero(np.bincount(of[cells])) for of in (self._topic, self._turn)]
                same = bool((a == b).all())
                verdict = bool(gap.low <= 0 <= gap.high), *shared, same
                found.append((*self.boards[first], *first[1:], *second[1:], *gap, *verdict))
        return pl.DataFrame(found, schema=_DIFFERENCE, orient="row")

    @cached_property
    def headlines(self) -> pl.DataFrame:
        """The leaderboard's row for each series and goal."""
        return self.leaderboard.filter("headline")

    @cached_property
    def differences(self) -> pl.DataFrame:
        """Pairs at the same layer, and every entry against each headline."""
        pairs = combinations(self.ranked, 2)
        return self.compare([(a, b) for a, b in pairs if a[2] == b[2] or a in self._headlines])

    @cached_property
    def controls(self) -> pl.DataFrame:
        """Each method's headline, minus each control's."""
        methods, controls = (
            self.headlines.filter(role=role).select(ENTRY).rows() for role in ("method", "control")
        )
        return self.compare(self.with_controls(methods, controls))

    def with_controls(self, methods: list[Entry], controls: list[Entry]) -> list[tuple[Entry, Entry]]:
        """An edit that has the instruction beside it is held to a control that has it too."""
        pairs = product(methods, controls)
        return [(a, b) for a, b in pairs if (a in self._with_prompt) == (b in self._with_prompt)]

    @cached_property
    def _with_prompt(self) -> set[Entry]:
        return set(self.chosen.filter(WITH_PROMPT).select(ENTRY).unique().rows())


def _papers_measure(rows: pl.DataFrame, budget: float) -> pl.DataFrame:
    """Each ladder's highest success at a dose whose mean coherence is within the budget."""
    means = pl.col("achieved", "coherence_change").mean(), (pl.col("about") != "choices").all()
    doses = rows.lazy().drop_nulls("achieved").group_by("ladder", "condition").agg(means)
    within = pl.col("achieved").filter(pl.col("coherence_change").round(9) >= -budget)
    best = pl.when(pl.col("about").all()).then(within.max().fill_null(0))
    return doses.group_by("ladder").agg(paper_success=best).collect()


def _clean(rows: pl.DataFrame) -> pl.DataFrame:
    """For each goal, the means of the clean texts for its topics. Each prompt weighs the same."""
    means = pl.col(
        "coherence", "perplexity", "coherent", "success", "coherent_success", "score", "accuracy"
    ).mean()
    goals = rows.lazy().select("goal", "inviting", "topic").unique()
    clean = goals.join(rows.lazy().filter(kind="clean").drop("goal"), on=["inviting", "topic"], how="left")
    prompts = clean.group_by("goal", "inviting", "turn").agg(means)
    return prompts.group_by("goal").agg(means).rename({"coherent": "clean_coherent"}).collect()
