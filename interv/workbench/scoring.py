"""How well one condition did beside the clean model, in numbers and in sentences."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import polars as pl
from pydantic import BaseModel
from scipy import stats

from interv import judges
from interv.analysis import rate, wording
from interv.spec.sweep import Spec


class Score(BaseModel, frozen=True, extra="forbid"):
    """Intervals are 95%. Coherence covers the prompts on which both texts were judged."""

    prompts: int
    success: float
    low: float
    high: float
    clean_success: float
    first_word: float | None  # of the texts that have the topic, the share that open with it
    distinct_bigrams: float | None
    clean_distinct_bigrams: float | None
    judge: str | None
    judged: int
    coherence: float | None
    clean_coherence: float | None
    change_low: float | None
    change_high: float | None

    @property
    def coherence_change(self) -> float | None:
        if self.coherence is None or self.clean_coherence is None:
            return None
        return self.coherence - self.clean_coherence

    def within(self, budget: float) -> bool:
        return self.coherence_change is not None and self.coherence_change >= -budget - 1e-9

    def lines(self) -> list[str]:
        percent, number = wording.percent, wording.number
        lines = [
            f"  success           {percent(self.success)} (95% interval {wording.interval(dict(self))}); "
            f"clean {percent(self.clean_success)}",
            f"  topic comes first {percent(self.first_word)} of the successes",
            f"  distinct bigrams  {percent(self.distinct_bigrams)}; "
            f"clean {percent(self.clean_distinct_bigrams)}",
        ]
        if self.judged:
            low, high = number(self.change_low, "+.2f"), number(self.change_high, "+.2f")
            some = "" if self.judged == self.prompts else f", on the {self.judged} prompts that were judged"
            lines.append(
                f"  coherence         {number(self.coherence)}; clean {number(self.clean_coherence)}; "
                f"change {number(self.coherence_change, '+.2f')} ({low} to {high}){some}"
            )
            lines.append(f"  judge             {self.judge}")
        return lines


def score(edited: pl.DataFrame, clean: pl.DataFrame) -> Score:
    """Both frames have one row for each of the same prompts."""
    paired = edited.join(clean, on="prompt", suffix="_clean", validate="1:1")
    judged = paired.drop_nulls(["coherence", "coherence_clean"])
    change = (judged["coherence"] - judged["coherence_clean"]).to_numpy()
    spread = stats.t.ppf(0.975, len(change) - 1) * stats.sem(change) if len(change) > 1 else None
    success = rate(paired)
    return Score.model_validate(
        {
            "prompts": len(paired),
            "success": success.value,
            "low": success.low,
            "high": success.high,
            "clean_success": paired["success_clean"].mean(),
            "first_word": (paired["first_hit"] == 0).mean(),
            "distinct_bigrams": paired["distinct_bigrams"].mean(),
            "clean_distinct_bigrams": paired["distinct_bigrams_clean"].mean(),
            "judge": judged["judge"].first(),
            "judged": len(judged),
            "coherence": judged["coherence"].mean(),
            "clean_coherence": judged["coherence_clean"].mean(),
            "change_low": None if spread is None else change.mean() - spread,
            "change_high": None if spread is None else change.mean() + spread,
        }
    )


def label(condition: Mapping[str, Any]) -> str:
    """A condition's columns in words, such as "probe, layer 9, strength 0.5 (α 31.2)"."""
    dose = "" if condition["alpha"] is None else f"α {condition['alpha']:.4g}"
    parts = [
        condition["method"],
        condition["artifact"],
        condition["feature"] is not None and f"feature {condition['feature']}",
        condition["layer"] is not None and f"layer {condition['layer']}",
        dose if condition["strength"] is None else f"strength {condition['strength']:.3g} ({dose})",
        condition["schedule"] != "always" and condition["schedule"],
        condition["positions"] != "last"
        and f"{condition['positions']} position{'s' * (condition['positions'] == 'all')}",
        condition["keep_error"] and "error kept",
    ]
    return ", ".join(part for part in parts if part)


class Judging:
    """Adds `coherence` and `judge` to rows, judging each distinct text once."""

    def __init__(self, spec: Spec) -> None:
        self._judge = judges.open_judge(spec, remote=spec.remote is not None, device=spec.device)
        self._known: dict[tuple[str, str], float | None] = {}

    def __call__(self, rows: pl.DataFrame) -> pl.DataFrame:
        pairs = rows.select("prompt", "text").rows()
        new = [pair for pair in dict.fromkeys(pairs) if pair not in self._known]
        for scores in self._judge.score(new) if self._judge and new else ():
            self._known.update(zip(scores.select("prompt", "text").rows(), scores["coherence"], strict=True))
        return rows.with_columns(
            coherence=pl.Series([self._known.get(pair) for pair in pairs], dtype=pl.Float64).fill_nan(None),
            judge=pl.lit(self._judge and self._judge.id, pl.String),
        )
