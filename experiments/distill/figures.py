"""The tables of the distill study, and its picture, from the runs that `study` and `rounds` made."""

import argparse
from pathlib import Path

import altair as alt
import numpy as np
import polars as pl

import interv
from experiments.distill.study import ARMS, GROUPS
from interv.analysis.rates import Z
from interv.report.style import THEME

COLOURS = {"distill": "#D55E00", "distill-linear": "#E69F00", "prompting": "#000000", "steering": "#56B4E9"}
COLOURS["random"] = "#AAAAAA"


def against_prompt(run: interv.Run) -> pl.DataFrame:
    """Each entry's coherent success and its lead over prompting, for each topic and for all (null)."""
    ranking, tables = run.results.ranking, []
    [prompt] = [entry for entry in ranking.ranked if entry[1] == "prompting"]
    for topic in (*run.info.topics, None):
        own = ranking.topics.filter(topic=topic) if topic else ranking.leaderboard.with_columns(topic=None)
        gaps = ranking.compare([(entry, prompt) for entry in ranking.ranked if entry != prompt], topic)
        gaps = gaps.select("series", lead="difference", lead_low="low", lead_high="high")
        figures = own.select("topic", "series", "success", "low", "high", "raw_success", "kl")
        tables.append(figures.join(gaps, on="series", how="left"))
    return pl.concat(tables, how="vertical_relaxed")


def accuracy(folder: Path) -> pl.DataFrame:
    """A reply that is cut off before its answer counts as wrong here. Intervals are paired by question."""
    answers = pl.read_parquet(folder / "*/side_effects.parquet").filter(measure="accuracy")
    answers = answers.with_columns(right=pl.col("value").fill_null(0), cut=pl.col("weight") == 0)
    by_question = answers.group_by("method", "prompt").agg(pl.col("right", "cut").mean()).sort("prompt")
    rows = []
    for arm in ("clean", *ARMS):
        own = by_question.filter(method=arm)
        gaps = (own["right"] - by_question.filter(method="prompting")["right"]).to_numpy()
        margin = Z * gaps.std(ddof=1) / np.sqrt(len(gaps))
        rows.append((arm, own["right"].mean(), own["cut"].mean(), gaps.mean(), margin))
    return pl.DataFrame(rows, ["series", "right", "cut", "lead", "margin"], orient="row")


def picture(tables: dict[str, pl.DataFrame]) -> alt.VConcatChart:
    names, rows = list(COLOURS), []
    for group, title in (
        ("held-out", "Behaviours that played no part in tuning"),
        ("tuning", "The other three"),
    ):
        base = alt.Chart(tables[group].filter(pl.col("series").is_in(names)).drop_nulls("topic")).encode(
            y=alt.Y("series", sort=names, title=None)
        )
        x = alt.X("success", title="Coherent success", scale=alt.Scale(domain=[0, 1])).axis(
            format="%", values=[0, 0.25, 0.5, 0.75, 1]
        )
        colour = alt.Color("series", scale=alt.Scale(domain=names, range=list(COLOURS.values())), legend=None)
        dots = base.mark_circle(size=110, opacity=1).encode(x=x, color=colour)
        bars = base.mark_rule(strokeWidth=2).encode(x="low", x2="high", color=colour)
        panels = alt.Column("topic", sort=GROUPS[group], title=None, header=alt.Header(labelFontSize=14))
        rows.append((bars + dots).properties(width=220, height=120).facet(column=panels, title=title))
    return alt.vconcat(*rows, spacing=28, config=THEME)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/distill"))
    out = parser.parse_args().out
    pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=200, float_precision=3)
    done = [name for name in (*GROUPS, "large") if (out / name / "summary.csv").exists()]
    tables = {name: against_prompt(interv.load(out / name)) for name in done}
    for name, table in tables.items():
        print(name, table)
    if (out / "accuracy").exists():
        print(accuracy(out / "accuracy"))
    for folder in sorted(path.parent for path in out.glob("rounds/*/summary.csv")):
        rounds = interv.load(folder).tables["rounds"].drop_nulls("topic")
        print(folder.name, rounds.pivot("round", index="series", values=["success", "coherence"]))
    if tables.keys() >= GROUPS.keys():
        picture(tables).save(out / "distill.png", scale_factor=2)


if __name__ == "__main__":
    main()
