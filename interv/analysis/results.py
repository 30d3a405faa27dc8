"""Every table of one run, each worked out when it is first asked for."""

from functools import cached_property

import polars as pl

from interv.analysis import choices, curves, rounds
from interv.analysis.coherent_success import BUDGET, check_budget, label
from interv.analysis.conditions import BEST_LAYER, CLEAN, ENTRY, SERIES, summarise
from interv.analysis.detection import detection
from interv.analysis.examples import examples
from interv.analysis.gates import gates
from interv.analysis.harness import harness
from interv.analysis.leaderboard import Ranking
from interv.analysis.selection import VERDICTS
from interv.analysis.similarity import similarity
from interv.analysis.together import together
from interv.store.schema import Stored

_SITE = {"method": pl.String, "topic": pl.String, "layer": pl.Int64}
_SAMPLED = {"topic": str, "pair": int, "asked": bool, "prompt": str, "instruction": str, "text": str}
_SAMPLED |= {"success": bool, "coherence": float, "verdict": str}


class Results:
    def __init__(self, stored: Stored, budget: float = BUDGET) -> None:
        check_budget(budget)
        self.stored, self.info, self.budget = stored, stored.info, budget
        self.model, self.judge = self.info.model.name, self.info.judge

    @property
    def incomplete(self) -> bool:
        return self.stored.generations.height < self.info.planned_rows or bool(self.info.missing_shards)

    @cached_property
    def rows(self) -> pl.DataFrame:
        """The labelled rows. Of a conversation, they and every table but two are about the first reply."""
        return self._labelled(0)

    def _labelled(self, number: int) -> pl.DataFrame:
        """Each round has its own floor, from the clean model's replies in that round."""
        rows = self.stored.generations
        if self.follow_ups:
            rows = rows.filter(round=number)
        return label(rows, self.budget, self.info, self.stored.side_effects)

    @property
    def follow_ups(self) -> list[str]:
        return self.info.settings.get("follow_up") or []

    @cached_property
    def by_round(self) -> tuple[list[pl.DataFrame], list[Ranking]]:
        if not self.follow_ups:
            return [], []
        later = [self._labelled(number + 1) for number in range(len(self.follow_ups))]
        rankings = [Ranking(rows, self.budget, self.ranking) for rows in later]
        return [self.rows, *later], [self.ranking, *rankings]

    @cached_property
    def rounds(self) -> pl.DataFrame:
        return rounds.rounds(*self.by_round)

    @cached_property
    def conversations(self) -> pl.DataFrame:
        return rounds.conversations(*self.by_round)

    @cached_property
    def summary(self) -> pl.DataFrame:
        return summarise(self.rows)

    @cached_property
    def baseline(self) -> pl.DataFrame:
        """The clean model's row of `summary` for each topic, but for those that are only suppressed."""
        goal = pl.col("goal")
        only_suppressed = (goal == "suppress").any() & ~(goal == "promote").any()
        return self.summary.filter(CLEAN, ~only_suppressed.over("topic"))

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking(self.rows, self.budget)

    @cached_property
    def curves(self) -> pl.DataFrame:
        return curves.curves(self.rows)

    @cached_property
    def suppression(self) -> pl.DataFrame:
        return curves.points(self.rows, "suppress", "removed")

    @cached_property
    def choices(self) -> pl.DataFrame:
        return choices.probabilities(self.rows)

    @cached_property
    def steerability(self) -> pl.DataFrame:
        return choices.steerability(self.rows)

    @cached_property
    def about(self) -> str:
        """What the run steers: a key of NOUNS."""
        return next(iter(self.rows["about"]), "topic")

    @cached_property
    def pooled_doses(self) -> pl.DataFrame:
        """Both goals' doses over all topics, the most successful first. `success` is the raw rate of each."""
        points = pl.concat([self.curves, self.suppression.rename({"removed": "success"})], how="diagonal")
        return points.filter(pl.col("topic").is_null()).sort("goal", -pl.col("success"), maintain_order=True)

    @cached_property
    def best_layers(self) -> pl.DataFrame:
        """The layer at which each series' doses are drawn: the highest-ranked, or the most successful."""
        ranked = self.ranking.leaderboard.filter(pl.col("site").ne_missing(BEST_LAYER))
        found = pl.concat([ranked.select(ENTRY), self.pooled_doses.select(ENTRY)])
        return found.unique(SERIES, keep="first", maintain_order=True)

    @cached_property
    def best_conditions(self) -> pl.DataFrame:
        """For each goal, series and topic, the row of `summary` with the most coherent successes.

        It is chosen in hindsight, so use it as a setting, and quote `ranking.headlines`.
        Ties, as in a run with no judge, go to the most raw successes, then the first layer and mildest dose.
        """
        merits = (
            self.rows.drop_nulls("goal").group_by("condition", *SERIES, "topic").agg(pl.col(VERDICTS).sum())
        )
        best = merits.sort(-pl.col(VERDICTS).cast(int), "condition").unique([*SERIES, "topic"], keep="first")
        return self.summary.join(best, on="condition", how="semi", maintain_order="left")

    def at_best_layers(self, table: pl.DataFrame) -> pl.DataFrame:
        return table.join(self.best_layers, on=ENTRY, how="semi", nulls_equal=True, maintain_order="left")

    def marking_best(self, table: pl.DataFrame) -> pl.DataFrame:
        """With whether each row is shown first: as a headline, or else at its series' best layer."""
        if "headline" in table:
            return table.with_columns(best=pl.col("headline").fill_null(True))
        on = [name for name in ENTRY if name in table]
        best = self.best_layers.select(on).unique().with_columns(best=True)
        found = table.join(best, on=on, how="left", nulls_equal=True, maintain_order="left")
        return found.with_columns(pl.col("best").fill_null(False))

    @cached_property
    def fits(self) -> pl.DataFrame:
        """What was fitted for each method, topic and layer, with its evidence, such as a probe's accuracy."""
        fits = [fit.model_dump() for fit in self.info.fits]
        table = pl.DataFrame(
            fits, schema={**_SITE, "component": str, "positions": str, "artifact": str, "feature": int}
        )
        evidence = [fit["evidence"] for fit in fits]
        keys = [key for e in evidence for key, value in e.items() if isinstance(value, int | float | str)]
        new = (key for key in dict.fromkeys(keys) if key not in table)
        return table.with_columns(pl.Series(key, [e.get(key) for e in evidence], strict=False) for key in new)

    @cached_property
    def skipped(self) -> pl.DataFrame:
        skips = [skip.model_dump() for skip in self.info.skipped]
        return pl.DataFrame(skips, schema={**_SITE, "strength": pl.Float64, "reason": pl.String})

    @cached_property
    def sampled(self) -> pl.DataFrame:
        """The replies that were sampled with and without each instruction. Those "kept" are its pairs."""
        topics = self.info.topics.items()
        replies = [{"topic": name, **dict(reply)} for name, topic in topics for reply in topic.replies]
        return pl.DataFrame(replies, _SAMPLED)

    @cached_property
    def tables(self) -> dict[str, pl.DataFrame]:
        """Every table that has rows."""
        tables = {
            "leaderboard": self.ranking.leaderboard,
            "differences": self.ranking.differences,
            "controls": self.ranking.controls,
            "topics": self.ranking.topics,
            "counted": self.ranking.counted,
            "rounds": self.rounds,
            "conversations": self.conversations,
            "gates": gates(self.rows, self.ranking),
            "together": together(self.rows),
            "curves": self.curves,
            "layers": curves.layers(self.curves),
            "examples": examples(self.rows, self.summary),
            "similarity": similarity(self.stored.directions, self.summary),
            "reconstruction": curves.reconstruction(self.rows),
            "suppression": self.suppression,
            "choices": self.choices,
            "steerability": self.steerability,
            "detection": detection(self.fits, self.summary, self.ranking.topics),
            "harness": harness(self.stored.folders, self.summary, self.best_conditions),
            "fits": self.fits,
            "sampled": self.sampled,
            "skipped": self.skipped,
            "summary": self.summary,
        }
        return {name: table for name, table in tables.items() if not table.is_empty()}
