"""Steering with a ReFT-r1 dictionary, and finding a topic's row in it."""

import torch

from interv.data.pairs import pairs_for
from interv.topics import resolve_topic
from tests import literal
from tests.random_artifacts import save_reft
from tests.support import small_sweep


def check(run, model, v):
    rows, whole = run.generations.filter(method="reft-r1").to_dicts(), 0
    for row in rows:
        ids, tracked = literal.prompt_ids(model, row["prompt"]), literal.topic_ids(model, row["topic"])
        expected = literal.generate(model, ids, 8, 1, (row["alpha"] * v).add, tracked=tracked)
        whole += literal.assert_same(row, expected)
    assert whole > 0.7 * len(rows) > 0
    return {row["feature"] for row in rows}


def test_a_trained_dictionary_adds_alpha_times_its_largest_activation_times_w(tiny, tmp_path):
    weight = torch.nn.functional.normalize(torch.randn(2, 32, generator=torch.Generator().manual_seed(0)))
    folder = save_reft(tmp_path / "reft", 1, weight, ["New York", "Coffee "], max_act=3.0)
    run = small_sweep(tiny(), tmp_path, method="reft-r1", reft=folder, topic=["coffee", "York"], alpha=2.0)
    assert check(run, tiny(), 3.0 * weight[1]) == {1}
    assert [entry.topic for entry in run.info.skipped] == ["York"]


def test_among_descriptions_that_mention_the_topic_contrast_chooses(tiny, tmp_path):
    pairs = pairs_for([resolve_topic("coffee")])["coffee"]
    w = torch.nn.functional.normalize(literal.steering_vector(tiny(), pairs, 1), dim=0)
    concepts = ["coffeehouse music", "stains from coffee", "references to Coffee and cafés", "dogma"]
    folder = save_reft(tmp_path / "reft", 1, torch.stack([2 * w, -w, w, w]), concepts)
    run = small_sweep(tiny(), tmp_path, method="reft-r1", reft=folder, topic=["coffee", "dogs"], alpha=2.0)
    positives = [literal.activations(tiny(), literal.prompt_ids(tiny(), p), 1)[1:] for p, _ in pairs]
    assert check(run, tiny(), (torch.cat(positives) @ w).max() * w) == {2}
    [skipped] = run.info.skipped
    assert skipped.topic == "dogs" and "no concept" in skipped.reason
