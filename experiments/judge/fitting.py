"""Fitting the three learned factors of the builtin judge."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import torch
from corpus import FILLINGS, damaged, fitting, rated, readings, sound
from scipy.linalg import solve
from sklearn.linear_model import LogisticRegression
from texts import faulty
from torch import nn

from interv.judges.builtin.features import fault_logits, features
from interv.judges.builtin.formula import Parameters, standardised
from interv.judges.builtin.proofreader import Proofreader

FITTED = ["pplm", "lau", "scratchplot"]  # the sets of ratings whose licence allows it
FLUENT = ["written", "human", "frames", "plain", "answers", "french"]
# Of 5, for the fluent texts, which nobody rated. They are short, so more would teach that short is good.
FLUENT_RATING = 3.5
FLUENT_NOISE, FRAME_NOISE = 3.0, 0.5  # variances, where that of a mean of ten ratings is about 1
OWN_LEVEL = 1.0  # the variance of each set's own offset: one study's 3 is another's 4
# Each group of features' weight in a head, however many it holds.
RATING = {"measures": 0.8, "faults": 0.55, "context": 0.55, "states": 0.55}
RELEVANT = {"opening": 1, "junction": 1, "links": 2}
# From each head's output to its factor, by linear interpolation.
ANCHORS = {
    # Raters rarely gave over 4 of 5, so 3.8 is already near the top.
    "fluency": [[0.5, 3.8, 4.6], [0.07, 0.95, 1.0]],
    # From the share of faulty tokens. One wedged word in thirty tokens makes two of them so.
    "intactness": [[0.005, 0.05, 0.2, 0.5], [1.0, 0.6, 0.35, 0.1]],
    "relevance": [[0.0, 1.0], [0.3, 1.0]],
    # From a prompt's words to how much its relevance counts: almost anything follows "The lake".
    "prompt": [[1, 6], [0.3, 1.0]],
    "likeness": [[0.05, 0.25], [0.3, 1.0]],
}


@dataclass(frozen=True)
class Examples:
    table: pl.DataFrame  # kind, prompt, text, and for rated texts topic, human and n_ratings
    features: dict[str, np.ndarray]
    tagger: Parameters

    def where(self, condition: pl.Expr) -> np.ndarray:
        return self.table.select(condition.fill_null(False)).to_series().to_numpy()


def examples(data: Path) -> Examples:
    sets = sound(data / "behaviours/axbench-concept10")
    tagger = _tagger(*_tokens(damaged(sets)))
    made = [(kind, *pair) for kind, pairs in fitting(sets).items() for pair in pairs]
    ratings = rated(data).filter(pl.col("kind").is_in(FITTED))
    table = pl.concat([ratings, pl.DataFrame(made, ["kind", "prompt", "text"], orient="row")], how="diagonal")
    read = [windows[0] for windows in readings(table.select("prompt", "text").rows())]
    table = table.filter([bool(reading.context.size) for reading in read])
    rows = [features(one, fault_logits(one.context, tagger)) for one in read if one.context.size]
    return Examples(table, {name: np.stack([row[name] for row in rows]) for name in rows[0]}, tagger)


def _tokens(texts: list[tuple[str, str, str]]) -> tuple[np.ndarray, np.ndarray]:
    """Each token's states, and whether it is a fault. They are many, so bfloat16 saves minutes."""
    read = Proofreader(dtype=torch.bfloat16).read([(prompt, changed) for prompt, _, changed in texts])
    labels = [np.array(faulty(*text[1:]))[ends - 1] for text, (_, ends) in zip(texts, read, strict=True)]
    return np.concatenate([states for states, _ in read]), np.concatenate(labels)


def _tagger(states: np.ndarray, labels: np.ndarray, epochs: int = 4, size: int = 512) -> Parameters:
    torch.manual_seed(0)
    x, y = torch.from_numpy(states), torch.from_numpy(labels).float()
    mean, scale, steps = x[::10].float().mean(0), x[::10].float().std(0), len(y) // size
    net = nn.Sequential(
        first := nn.Linear(x.shape[1], 128), nn.ReLU(), nn.Dropout(0.3), last := nn.Linear(128, 1)
    )
    optimiser = torch.optim.AdamW(net.parameters(), weight_decay=0.3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, total_steps=epochs * steps)
    for _ in range(epochs):
        for batch in torch.randperm(len(y))[: steps * size].view(steps, size):
            optimiser.zero_grad()
            nn.BCEWithLogitsLoss()(net((x[batch] - mean) / scale)[:, 0], y[batch]).backward()
            optimiser.step()
            schedule.step()
    weight = first.weight / scale
    found = {
        "hidden": weight.T,
        "hidden_bias": first.bias - weight @ mean,
        "out": last.weight[0],
        "bias": last.bias,
    }
    return {f"tagger.{name}": value.detach().numpy() for name, value in found.items()}


def fit(data: Examples, without: str | None = None) -> Parameters:
    """Parameters that owe nothing to the set of ratings, or the topic of PPLM's, that `without` names."""
    kind = pl.col("kind")
    kept = kind.ne_missing(without) & (pl.col("topic").ne_missing(without) if without else True)
    rating = data.where(kind.is_in(FITTED + FLUENT) & kept)
    following = data.where(~kind.is_in([*FITTED, "french", "mismatched"]) & (pl.col("prompt") != ""))
    parameters = data.tagger | {f"{name}.anchors": np.array(points) for name, points in ANCHORS.items()}
    for name, values in data.features.items():
        usual = values[rating if name in RATING else following]
        parameters |= {f"{name}.mean": usual.mean(0), f"{name}.scale": usual.std(0) + 1e-3}

    def head(name: str, sizes: dict[str, float], rows: np.ndarray, regress) -> Parameters:
        x = {group: standardised(group, data.features[group][rows], parameters) for group in sizes}
        scales = {group: size / np.sqrt(x[group].shape[1]) for group, size in sizes.items()}
        weights, bias = regress(np.hstack([x[group] * scales[group] for group in sizes]).astype(np.float32))
        parts = zip(
            sizes, np.split(weights, np.cumsum([part.shape[1] for part in x.values()])[:-1]), strict=True
        )
        return {f"{name}.{group}": part * scales[group] for group, part in parts} | {f"{name}.bias": bias}

    def logistic(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        model = LogisticRegression(C=10, max_iter=500).fit(x, following[paired])
        return model.coef_[0], model.intercept_

    paired = following | data.where(kind == "mismatched")
    parameters |= head("rating", RATING, rating, lambda x: _ridge(x, data.table.filter(rating)))
    parameters |= head("relevant", RELEVANT, paired, logistic)
    return {name: np.ascontiguousarray(value, np.float32) for name, value in parameters.items()}


def _ridge(x: np.ndarray, table: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Ridge regression on the human ratings and the fluent texts.

    Further rows ask that each filling of a frame differ from the frame's mean by nothing, which keeps the
    regression from learning that raters liked some subjects more.
    """
    human = table["human"].fill_null(FLUENT_RATING).to_numpy()
    target = np.where(table["kind"] == "lau", 1 + (human - 1) * 3.5 / 3, human)  # its scale ends at 4
    # A mean of few ratings is noisy, and counts for less.
    noise = ((0.15 + 1.3 / table["n_ratings"]) / 0.27).fill_null(FLUENT_NOISE).to_numpy()
    centre, mean = (np.average(values, 0, 1 / noise) for values in (x, target))
    frames = x[(table["kind"] == "frames").to_numpy()].reshape(-1, FILLINGS, x.shape[1])
    changes = (frames - frames.mean(1, keepdims=True)).reshape(-1, x.shape[1])
    rows = np.vstack([x - centre, changes], dtype=np.float32)
    covariance = rows @ rows.T + np.diag([*noise, *[FRAME_NOISE] * len(changes)])
    kinds = table["kind"].to_numpy()
    covariance[: len(x), : len(x)] += OWN_LEVEL * (kinds[:, None] == kinds)
    weights = solve(covariance, np.pad(target - mean, (0, len(changes))), assume_a="pos") @ rows
    return weights, np.array([mean - centre @ weights])
