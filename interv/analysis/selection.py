"""Choosing the dose and the layer at which each prompt's text is counted, without looking at that text."""

import numpy as np
import polars as pl

from interv.analysis.conditions import BEST_LAYER, SERIES

# The prompts stand in a circle, and each has its choice made by this share of them, which follow it.
# Leaving out only the prompt itself is noisier even than two halves: where two doses tie, each prompt gets
# the one that fails on it. With a window that moves, the choice changes a little at a time.
DOSE_WINDOW = 0.75
# Among many layers, prompts that choose for each other agree on a lucky one, which adds an error that no
# interval would show. With half of the circle, no two prompts choose for each other.
LAYER_WINDOW = 0.5
VERDICTS = ["coherent_success", "achieved", "coherent"]


def choose(rows: pl.DataFrame) -> pl.DataFrame:
    """The labelled rows that each entry counts: every prompt's, at the dose that other prompts chose.

    A series with several layers also gets an entry whose `site` is BEST_LAYER, where they chose that too.
    `hindsight` is the prompt's rate under the choice that all the prompts would make.
    """
    # Indexing, because `select` would first copy every column to line their chunks up.
    tried = rows[[*SERIES, "ladder", "turn", "condition", *VERDICTS]].with_row_index().drop_nulls()
    hindsight = np.full(rows.height, np.nan)
    for ladder in tried.drop(SERIES).partition_by("ladder"):
        sums, prompt, dose = _tally(ladder)
        if dose.any() and not prompt.any():
            continue  # no other prompt could choose
        chosen = _best_dose(_following(sums, DOSE_WINDOW), ran=sums[0] > 0)[prompt]
        best = _best_dose(sums.sum(axis=1, keepdims=True), ran=sums[0] > 0)[prompt]
        rate = sums[1, prompt, best] / sums[0, prompt, best]
        hindsight[ladder["index"]] = np.where(dose == chosen, rate, np.nan)
    places = np.flatnonzero(~np.isnan(hindsight))
    counted = rows[places].with_columns(hindsight=hindsight[places])
    layered = counted.filter(pl.col("site").n_unique().over(SERIES) > 1).partition_by(SERIES, as_dict=True)
    held_out = (
        _at_best_layer(own, tried.filter(goal=goal, series=series)) for (goal, series), own in layered.items()
    )
    order = pl.col("ladder").min().over(SERIES), pl.col("site").ne_missing(BEST_LAYER), "ladder"
    return pl.concat([counted, *held_out]).sort(*order, "turn", "sample")


def as_chosen(rows: pl.DataFrame, chosen: pl.DataFrame) -> pl.DataFrame:
    """Of a later round's rows, those that continue the conversations that `choose` gave for the first."""
    same = ["condition", "turn", "sample"]
    later = rows.drop("site").drop_nulls(VERDICTS)
    found = chosen.select(*same, "site").join(later, on=same, maintain_order="left")
    return found.with_columns(hindsight=pl.col("coherent_success").cast(pl.Float64))


def _tally(tried: pl.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sums of shape (4, prompts, conditions), and each row's place on those two axes.

    The four are the texts, and how many of them count, succeed and are coherent.
    """
    prompt, condition = (np.unique(tried[name], return_inverse=True)[1] for name in ("turn", "condition"))
    sums = np.zeros((4, prompt.max() + 1, condition.max() + 1), np.int32)
    np.add.at(sums.T, (condition, prompt), tried.select(pl.lit(True), *VERDICTS).to_numpy())
    return sums, prompt, condition


def _following(sums: np.ndarray, window: float) -> np.ndarray:
    """For each prompt, the sums over the prompts in its window."""
    prompts, width = sums.shape[1], int(window * sums.shape[1])
    running = np.concatenate([sums, sums], axis=1).cumsum(axis=1, dtype=sums.dtype)
    return running[:, width : width + prompts] - running[:, :prompts]


def _best_dose(sums: np.ndarray, ran: np.ndarray) -> np.ndarray:
    """Ties go to the dose that is nearest to both succeeding and being coherent, and then to the mildest."""
    texts, counted, succeeded, coherent = sums
    nearness, rate = succeeded * (coherent + 1) / (texts + 1) ** 2, counted / texts.clip(1)
    return np.lexsort(np.broadcast_arrays(-nearness, -rate, ~ran))[:, 0]


def _at_best_layer(counted: pl.DataFrame, tried: pl.DataFrame) -> pl.DataFrame:
    """Of the rows that one series counts at each of its layers, those at the layer that other prompts chose.

    A layer's merit is its coherent successes at each topic's best dose, and then at all of its doses.
    """
    ladders = counted.select("ladder", "site").unique().sort("ladder")
    tried = tried.join(ladders, on="ladder", how="semi")
    # A ladder's conditions have consecutive numbers, and so have a layer's ladders.
    ladder_of = tried.select("condition", "ladder").unique().sort("condition")["ladder"]
    ladder_starts = ladder_of.is_first_distinct().arg_true().to_numpy()
    layer_starts = ladders["site"].is_first_distinct().arg_true().to_numpy()
    sites, turns = ladders["site"].gather(layer_starts), tried["turn"].unique().sort()
    successes = _following(_tally(tried)[0], LAYER_WINDOW)[1]
    merits = pl.DataFrame({"turn": turns}).join(sites.to_frame(), how="cross", maintain_order="left_right")
    for name, over_doses in ("at best", np.maximum), ("at all", np.add):
        merit = np.add.reduceat(over_doses.reduceat(successes, ladder_starts, axis=1), layer_starts, axis=1)
        merits = merits.with_columns(pl.Series(name, merit.ravel()))

    cell, site = ["topic", "turn", "inviting"], pl.col("site")
    choices = (
        counted.select(*cell, "site", "ladder", "hindsight", total=pl.col("hindsight").sum().over("site"))
        .join(merits, on=["turn", "site"], nulls_equal=True)
        .sort("ladder")
        .group_by(cell)
        .agg(
            site.sort_by("at best", "at all", descending=True, maintain_order=True).first(),
            pl.col("hindsight").get(pl.col("total").arg_max()),
        )
    )
    found = counted.drop("hindsight").join(choices, on=[*cell, "site"], nulls_equal=True)
    return found.with_columns(site=pl.lit(BEST_LAYER))
