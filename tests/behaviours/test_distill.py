"""`distill` and `distill-linear`, against their equations under plain hooks."""

from contextlib import ExitStack

import numpy as np
import polars as pl
import pytest
import torch
from gguf import GGUFReader

import interv
from interv import judges
from interv.errors import InputError, RunError
from interv.models.gradients import Differentiable
from interv.traces.distill import best_map
from tests import literal
from tests.behaviours import obedient as toy
from tests.behaviours.distilled import PAIRS, WORDS, sweep
from tests.support import PROMPTS, small_sweep

BOTH = ["distill", "distill-linear"]
COLD = {"instruction": toy.INSTRUCTION, "scorer": toy.has_snow, "topic": "cold", "max_new_tokens": 12}
ORDER = np.random.default_rng(0).permutation(len(PAIRS))
HELD_OUT, TRAINING = ([PAIRS[index] for index in part] for part in (ORDER[:3], ORDER[3:]))


@pytest.fixture(scope="module")
def run(tiny, tmp_path_factory):
    return sweep(tiny("llama"), tmp_path_factory.mktemp("distilled"), method=BOTH)


def tokens(model, pair, told=False):
    """A pair's prompt, and its positive reply. The tiny template shows a system turn as the user's."""
    tokenizer = literal.load(model)[1]
    turns = (
        [("system", WORDS), ("user", f"{WORDS}\n\n{pair['prompt']}")] if told else [("user", pair["prompt"])]
    )
    messages = [{"role": role, "content": content} for role, content in turns]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids
    return prompt, tokenizer(pair["positive"], add_special_tokens=False).input_ids


def states(model, pairs, layer, edits, told=False):
    """At each position that predicts a token of a reply, under the earlier layers' edits."""
    found = []
    for prompt, reply in (tokens(model, pair, told) for pair in pairs):
        keep = {layer: lambda x: found.append(x.clone()) or x}
        literal.forced(model, prompt, reply, [*edits, layer], edits | keep)
    return torch.cat(found).double()


def ridge(x, gap, penalty, rank):
    """The map x ↦ predicted gap, by a whole solve and a whole decomposition."""
    mean, spread = x.mean(0), x.std(0, correction=0)
    z = (x - mean) / spread
    weights = torch.linalg.solve(z.T @ z + penalty * len(z) * torch.eye(z.shape[1]), z.T @ gap)
    leading = torch.linalg.eigh(gap.T @ z @ weights).eigenvectors[:, -rank:]
    return lambda new: (new - mean) / spread @ weights @ leading @ leading.T + gap.mean(0)


def assert_rows_match(model, rows, edit_for):
    assert sorted(set(rows["alpha"])) == [0.8, 1.0, 1.2, 1.5]
    for row in rows.iter_rows(named=True):
        ids, edits = literal.prompt_ids(model, row["prompt"], chat=True), edit_for(row["alpha"])
        expected = literal.generate(model, ids, 6, range(3), edits, tracked=literal.topic_ids(model, "snow"))
        literal.assert_same(row, expected)


def test_distill_linear_gives_the_tokens_of_ridge_regressions_fitted_in_turn(tiny, run):
    model, maps, edits = tiny("llama"), {}, {}
    for fit in (fit for fit in run.info.fits if fit.method == "distill-linear"):
        x = states(model, TRAINING, fit.layer, edits)
        gap = states(model, TRAINING, fit.layer, {}, told=True) - x
        maps[fit.layer] = predict = ridge(x, gap, fit.evidence["penalty"], fit.evidence["rank"])
        edits[fit.layer] = lambda x, predict=predict: x + predict(x).float()

    def at(alpha):
        return {layer: lambda x, f=f: x + alpha * f(x).float() for layer, f in maps.items()}

    assert_rows_match(model, run.generations.filter(method="distill-linear"), at)


@pytest.mark.parametrize(("rank", "noise", "penalty"), [(1, 0.1, 0.03), (4, 0.1, 0.03), (1, 100, 3.0)])
def test_held_out_rows_choose_the_true_rank_and_a_penalty_that_suits_the_noise(rank, noise, penalty):
    random = torch.Generator().manual_seed(rank)
    x, errors, left, right = (torch.randn(n, 96, generator=random) for n in (500, 500, 96, 96))
    gap = x @ torch.linalg.qr(left).Q[:, :rank] @ torch.linalg.qr(right).Q[:rank] * 10 + 2 + noise * errors
    found = best_map(x, gap, 100, [0.03, 0.3, 3.0], [1, 2, 4, 8, 16])
    assert (len(found["write"]), float(found["penalty"])) == (rank, penalty)
    if noise < 1:  # wider than the directions that are followed, so this tests the iteration
        expected = ridge(x[100:].double(), gap[100:].double(), penalty, rank)(x).float()
        assert torch.allclose(x @ found["read"] @ found["write"] + found["bias"], expected, atol=1e-3)


def held_out_loss(model, vectors, first=None):
    """A token, with the vectors added from the position `first`, or else from the prompt's last token."""
    losses, module = [], literal.load(model)[0]
    for prompt, reply in (tokens(model, pair) for pair in HELD_OUT):
        edited = torch.arange(len(prompt + reply))[:, None] >= (len(prompt) - 1 if first is None else first)
        with ExitStack() as hooks:
            for layer, v in vectors.items():
                added = edited * v
                block = literal.blocks(module)[layer]
                hooks.enter_context(block.register_forward_hook(lambda _, __, x, added=added: x + added))
            logits = module(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1]
        losses.append(torch.nn.functional.cross_entropy(logits, torch.tensor(reply), reduction="none"))
    return float(torch.cat(losses).mean())


def vectors_of(intervention):
    [edit] = intervention.edits
    return {layer: fit.target["v"] for layer, fit in zip(edit.layers, edit.fits, strict=True)}


def test_distill_lowers_the_held_out_loss_that_it_reports_and_gives_plain_hooks_tokens(tiny, run):
    model, vectors = tiny("llama"), vectors_of(run.intervention("distill"))
    evidence = next(fit.evidence for fit in run.info.fits if fit.method == "distill")
    assert evidence["clean_loss"] == pytest.approx(held_out_loss(model, {}), abs=1e-4)
    assert evidence["loss"] == pytest.approx(held_out_loss(model, vectors), abs=1e-4)
    assert evidence["loss"] < evidence["clean_loss"] - 0.5

    def at(alpha):
        return {layer: lambda x, v=v: x + alpha * v for layer, v in vectors.items()}

    assert_rows_match(model, run.generations.filter(method="distill"), at)


@pytest.mark.parametrize("method", BOTH)
def test_a_runs_edit_is_saved_and_loaded_whole(tiny, run, tmp_path, monkeypatch, method):
    monkeypatch.setattr(Differentiable, "steps", None)  # the training is in the cache
    folder = run.intervention(method).save(tmp_path / "edit")
    monkeypatch.setenv("INTERV_CACHE", str(tmp_path / "empty"))
    edit = interv.load_intervention(folder)
    again = interv.steer(PROMPTS, edit, model=tiny("llama")).filter(method=method)
    rows = run.generations.filter(method=method, alpha=edit.alpha)
    assert dict(again["prompt", "token_ids"].rows()) == dict(rows["prompt", "token_ids"].rows())
    with pytest.raises(InputError, match="Train one for it" if method == "distill" else "on the activation"):
        interv.export(edit, model=tiny("llama"), out=tmp_path / "edit.gguf", judge="none")


def test_distill_is_trained_at_the_positions_where_it_will_run(tiny, tmp_path, monkeypatch):
    model = tiny("llama")
    run = sweep(model, tmp_path, method="distill", positions=["last", "all"], alpha=1, layer="1-2")
    losses = {fit.evidence["loss"] for fit in run.info.fits}
    for series, first in (("distill", None), ("distill (all positions)", 1)):
        vectors = vectors_of(run.intervention(series))
        assert list(vectors) == [1, 2]
        assert any(abs(held_out_loss(model, vectors, first) - loss) < 1e-4 for loss in losses)
    assert len(losses) == 2

    seen, log_probs = set(), Differentiable.log_probs

    def watching(self, texts, edits=None, positions="last"):
        if torch.is_grad_enabled() and not any(map(callable, edits.values())):
            seen.add(positions)
        return log_probs(self, texts, edits, positions)

    monkeypatch.setattr(Differentiable, "log_probs", watching)
    settings = {"topic": "snow", "instruction": WORDS, "pairs": PAIRS, "max_new_tokens": 6, "judge": "none"}
    made = interv.export(model=model, method="distill", prompts=PROMPTS, out=tmp_path / "a.gguf", **settings)
    written = {int(t.name.split(".")[1]): torch.tensor(t.data) for t in GGUFReader(made.path).tensors}
    assert seen == {"every"} and list(written) == [1, 2]
    assert held_out_loss(model, written, 0) < held_out_loss(model, {}) - 0.5
    with ExitStack() as hooks:
        for layer, v in written.items():
            block = literal.blocks(literal.load(model)[0])[layer]
            hooks.enter_context(block.register_forward_hook(lambda _, __, x, v=v: x + v))
        for prompt, ids in made.generations.filter(method="distill")["prompt", "token_ids"].rows():
            assert (
                ids == literal.generate(model, literal.prompt_ids(model, prompt, chat=True), 6)["token_ids"]
            )


def test_training_halves_its_batch_when_memory_runs_out(tiny, run, tmp_path, monkeypatch):
    whole, log_probs, most = vectors_of(run.intervention("distill")), Differentiable.log_probs, [0, 4]

    def limited(self, texts, *args):
        if len(texts) > most[0]:
            raise torch.OutOfMemoryError
        return log_probs(self, texts, *args)

    monkeypatch.setattr(Differentiable, "log_probs", limited)
    monkeypatch.setenv("INTERV_CACHE", str(tmp_path / "cache"))
    with pytest.raises(RunError, match="even on one text"):
        sweep(tiny("llama"), tmp_path, method="distill", alpha=1)
    most.pop(0)
    halved = vectors_of(sweep(tiny("llama"), tmp_path, method="distill", alpha=1).intervention("distill"))
    assert all(torch.allclose(halved[layer], v, atol=1e-3) for layer, v in whole.items())


def test_training_stops_and_is_refused_when_held_out_replies_get_no_likelier(obedient, tmp_path, capsys):
    usual = "my dogs like in today and San"
    pairs = [pair | {"positive": usual if pair in HELD_OUT else "zq#"} for pair in PAIRS]
    run = sweep(obedient, tmp_path, method=["distill", "prompting"], pairs=pairs)
    assert "30/30" not in capsys.readouterr().err
    assert [skip.method for skip in run.info.skipped if "no more likely" in skip.reason] == ["distill"]


def test_by_default_a_sentence_is_distilled_into_edits_that_work_without_it(obedient, tmp_path):
    settings = {"prompts": None, "max_prompts": 24, "layer": None, "temperature": 0.5, "strength": [0.5]}
    run = small_sweep(obedient, tmp_path, **COLD | settings)
    assert set(run.summary["method"]) == {"clean", *BOTH, "steering", "prompting", "random"}
    rows = run.generations.filter((pl.col("alpha") == 1) | (pl.col("method") == "clean"))
    success = dict(rows.group_by("method").agg(pl.col("success").mean()).rows())
    assert success["clean"] < 0.2 and min(success["distill"], success["distill-linear"]) > 0.7
    for method in BOTH:  # a sound reply ends where it should
        assert np.mean([toy.coherence(text) > 1 for text in rows.filter(method=method)["text"]]) > 0.8


def test_tune_tries_it_at_every_layer_together(obedient, tmp_path, monkeypatch):
    monkeypatch.setattr(judges, "open_judge", lambda *_, **__: toy.judge())
    tuned = interv.tune(model=obedient, method="distill-linear", max_prompts=24, out=tmp_path, **COLD)
    assert tuned.intervention.layers == (0, 1, 2) and tuned.held_out.success > 0.7


def test_each_is_planned_only_where_it_can_run(tiny, obedient):
    def planned(**settings):
        plan = interv.plan_sweep(**settings)
        return {c.method for c in plan.conditions} & set(BOTH), {s.method: s.reason for s in plan.skipped}

    assert planned(model=tiny(), method="all")[0] == set()
    assert planned(model=obedient, method="all", **COLD)[0] == set(BOTH)
    assert planned(model=tiny(), method="distill")[0] == {"distill"}
    for reverse in ({"goal": "suppress"}, {"strength": -0.5}):
        running, reasons = planned(model=obedient, **COLD | reverse)
        assert not running and all("--alpha=-1" in reasons[method] for method in BOTH)
    with pytest.raises(InputError, match="distill-linear can't run: it needs .* --instruction"):
        planned(model=tiny(), method="distill-linear")
    with pytest.raises(InputError, match="distill has no strength. Give --alpha"):
        planned(model=tiny(), method="distill", strength=0.5)


def test_each_of_its_positions_keeps_its_own_evidence_as_a_run_widens(tiny, tmp_path):
    for positions in ("last", "all"):
        fits = sweep(tiny("llama"), tmp_path, method="distill", positions=positions, layer=1).tables["fits"]
    assert fits["positions"].to_list() == ["last", "all"] and fits["loss"].n_unique() == 2
