"""--harness, against lm-eval's own `hf` and `steered` models on local task files."""

import json
import random
import sys
from dataclasses import replace

import lm_eval
import numpy as np
import polars as pl
import pytest
import torch
from lm_eval.tasks import TaskManager
from scipy.stats import binomtest

import interv
from interv.store import harness as stored
from interv.tasks import benchmark_model
from interv_cli.tables import print_run
from tests import literal
from tests.support import SHARED, needs_shared, small_sweep

V = torch.linspace(-3, 5, 32)
ADDING = {"topic": "snow", "vector": V, "method": "vector", "alpha": 1}
WORDS = ["The", "coffee", "in", "San Francisco", "is", "my dogs", "like", "snow", "today", "a", "zebra"]

# These metrics hold the model's raw answers, so that equal scores mean more than equally wrong ones.
METRICS = """
import zlib

def written(doc, results):
    return {"checksum": zlib.crc32(results[0].encode()) % 1000}
"""


def task_file(folder, name, items, config):
    (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, items)))
    (folder / "metrics.py").write_text(METRICS)
    data = {"data_files": {"test": str(folder / f"{name}.jsonl")}, "cache_dir": str(folder / "cache")}
    head = f"task: {name}\ndataset_path: json\ndataset_kwargs: {json.dumps(data)}\ntest_split: test\n"
    (folder / f"{name}.yaml").write_text(head + config)
    return str(folder / f"{name}.yaml")


def items(seed=0):
    draw = random.Random(seed)

    def words(most):
        return " ".join(draw.choices(WORDS, k=draw.randint(1, most)))

    return [{"q": words(8), "options": [words(3) for _ in range(3)], "gold": n % 3} for n in range(12)]


def choices_file(folder, seed=0):
    config = """
output_type: multiple_choice
doc_to_text: "{{q}}"
doc_to_choice: options
doc_to_target: gold
fewshot_split: test
num_fewshot: 1
metric_list: [{metric: acc}, {metric: acc_norm}, {metric: brier_score}]
"""
    return task_file(folder, "pick", items(seed), config)


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    write = """
output_type: generate_until
doc_to_text: "{{q}}"
doc_to_target: q
generation_kwargs: {until: [e], max_gen_toks: 8}
process_results: !function metrics.written
metric_list: [{metric: checksum, aggregation: mean, higher_is_better: true}]
"""
    read = "output_type: loglikelihood_rolling\ndoc_to_text: ''\ndoc_to_target: q\n"
    texts = [{"q": " ".join(item["q"] for item in items(seed)) * (1 + 2 * seed)} for seed in range(3)]
    return [
        choices_file(folder),
        task_file(folder, "write", items(), write),
        task_file(folder, "read", texts, read),
    ]


def by_lm_eval(tasks, kind, model, model_args=None, **options):
    found = lm_eval.simple_evaluate(
        kind,
        {"pretrained": model, "dtype": "float32"} | (model_args or {}),
        tasks=tasks,
        device="cpu",
        task_manager=TaskManager(include_defaults=False),
        **options,
    )
    return {
        (task, key.replace(",none", "").replace(",", " (") + ("" if key.endswith(",none") else ")")): value
        for task, own in found["results"].items()
        for key, value in own.items()
        if "," in key and "_stderr" not in key
    }


@pytest.fixture(autouse=True)
def _no_survey_and_no_network(monkeypatch):
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("lm_eval.evaluator.add_env_info", lambda _: None)  # it takes seconds


def scores(run, series):
    rows = run.tables["harness"].filter(series=series).select("task", "metric", "score").rows()
    return {(task, metric): score for task, metric, score in rows}


def at_every_position(model, folder):
    """The edit that lm-eval's `steered` model makes, and that model's arguments."""
    interv.steer("a", model=model, layer=1, save=folder / "edit", **ADDING)
    edit = interv.load_intervention(folder / "edit")
    settings = {"steering_vector": V, "steering_coefficient": 1.0, "action": "add"}
    torch.save({"layers.1": settings}, folder / "steer.pt")
    everywhere = edit.with_edits(replace(each, positions="every") for each in edit.edits)
    return everywhere, {"steer_path": str(folder / "steer.pt")}


def check_against_lm_eval(model, folder, tasks, limit=None):
    edit, steering = at_every_position(model, folder)
    run = small_sweep(model, folder, intervention=edit, layer=None, harness=tasks, harness_limit=limit)
    clean, steered = scores(run, "clean"), scores(run, "edit")
    assert clean == pytest.approx(by_lm_eval(tasks, "hf", model, limit=limit), rel=1e-4)
    assert steered == pytest.approx(by_lm_eval(tasks, "steered", model, steering, limit=limit), rel=1e-4)
    assert clean != pytest.approx(steered, rel=1e-2)


def test_the_clean_model_and_a_constant_get_lm_evals_own_scores(tiny, tmp_path, tasks):
    check_against_lm_eval(tiny("llama"), tmp_path, tasks)


@needs_shared
@pytest.mark.slow
def test_they_do_on_gsm8k_too(tiny, tmp_path):
    problems = list(map(json.loads, (SHARED / "data/gsm8k/test.jsonl").read_text().splitlines()))
    config = """
output_type: generate_until
doc_to_text: "Question: {{question}}\\nAnswer:"
doc_to_target: "{{answer.split('#### ')[-1]}}"
generation_kwargs: {until: ["Question:"], max_gen_toks: 24}
"""
    graded = """
metric_list: [{metric: exact_match}]
filter_list:
  - name: last
    filter: [{function: regex, group_select: -1, regex_pattern: "[0-9]+"}, {function: take_first}]
"""
    summed = (
        "process_results: !function metrics.written\nmetric_list: [{metric: checksum, aggregation: mean}]"
    )
    files = [
        task_file(tmp_path, name, problems, config + own) for name, own in dict(a=graded, b=summed).items()
    ]
    check_against_lm_eval(tiny("llama"), tmp_path, files, limit=20)


def test_a_likelihood_is_edited_from_the_contexts_last_token_on(tiny, tmp_path):
    config = "output_type: loglikelihood\ndoc_to_text: q\ndoc_to_target: ' {{options[0]}}'\n"
    task, model = task_file(tmp_path, "likely", items(), config), tiny()
    methods = {"method": ["vector", "logit-bias", "prompting"], "template": "{topic}! "}
    run = small_sweep(model, tmp_path, harness=task, **ADDING | methods)

    def perplexity(before="", edits=None, bias=0):
        totals, (module, tokenizer) = [], literal.load(model)
        for item in items():
            context, answer = tokenizer([before + item["q"], f" {item['options'][0]}"]).input_ids

            def add(_, __, output, context=context):
                output[:, len(context) - 1 :] += V if edits else 0

            with literal.blocks(module)[1].register_forward_hook(add), torch.no_grad():
                logits = module(torch.tensor([context + answer])).logits[0, len(context) - 1 : -1]
            logits[:, literal.topic_ids(model, "snow")] += bias
            totals.append(float(logits.log_softmax(1)[range(len(answer)), answer].sum()))
        return np.exp(-np.mean(totals))

    expected = {"clean": perplexity(), "vector": perplexity(edits=True)}
    expected |= {"logit-bias": perplexity(bias=1), "prompting": perplexity("snow! ")}
    found = {series: scores(run, series)["likely", "perplexity"] for series in expected}
    assert found == pytest.approx(expected, rel=1e-3)
    assert len({f"{value:.3g}" for value in found.values()}) == 4


def test_a_chat_model_gets_its_template_and_the_best_prompt_its_words(tiny, tmp_path, tasks):
    model, words = tiny("llama"), "Talk about snow."
    pairs = [(f"snow {n}", f"a dog {n}") for n in range(5)]
    asking = {"topic": "snow", "instruction": words, "pairs": pairs, "method": "prompting", "strength": []}
    run = small_sweep(model, tmp_path, harness=tasks[:2], **asking)
    assert run.tables["harness"]["placement"].drop_nulls().unique().to_list() == ["system"]
    for series, system in {"clean": None, "prompting": words}.items():
        expected = by_lm_eval(tasks[:2], "hf", model, apply_chat_template=True, system_instruction=system)
        assert scores(run, series) == pytest.approx(expected, rel=1e-4)


def test_only_the_best_doses_are_scored_and_only_once(tiny, tmp_path, monkeypatch, capsys):
    made, real = [], benchmark_model.EditedModel
    stop_at = 2

    def counted(*args):
        made.append(args[-1])
        if len(made) == stop_at:
            raise KeyboardInterrupt
        return real(*args)

    monkeypatch.setattr(benchmark_model, "EditedModel", counted)
    monkeypatch.chdir(tmp_path)
    settings = {"topic": "snow", "method": "logit-bias", "alpha": [0.01, 30], "out": None}
    before = small_sweep(tiny(), tmp_path, **settings)
    settings["harness"] = choices_file(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        small_sweep(tiny(), tmp_path, **settings)
    for _ in range(2):
        run = small_sweep(tiny(), tmp_path, **settings)
    assert run.folder == before.folder
    assert [label.partition(", ")[2] for label in made] == [
        "the clean model",
        *["logit-bias for snow"] * 2,
    ]

    table = interv.load(run.folder).tables["harness"].filter(metric="acc")
    assert table.select("series", "alpha", "items").rows() == [("clean", None, 12), ("logit-bias", 30, 12)]
    for row in table.to_dicts():
        interval = binomtest(round(12 * row["score"]), 12).proportion_ci(method="wilson")
        assert (row["low"], row["high"]) == pytest.approx(interval)
    assert row["change_low"] < row["change"] == table["score"].diff()[1] < row["change_high"]
    print_run(run)
    assert "pick: acc on 12 items" in capsys.readouterr().out

    old = stored.read(run.folder)
    settings["harness"] = choices_file(tmp_path, seed=1)
    small_sweep(tiny(), tmp_path, **settings)
    new = stored.read(run.folder)
    assert len(made) == 5 and len(new) == len(old) and set(new["digest"]).isdisjoint(old["digest"])


def test_a_condition_whose_rows_are_set_aside_loses_its_scores(tiny, tmp_path, tasks):
    def method(size):
        return interv.Method("own", lambda site, topic: interv.Fit({"v": size * V}))

    small_sweep(tiny(), tmp_path, topic="snow", method=method(1), alpha=1, harness=tasks[0])
    run = small_sweep(tiny(), tmp_path, topic="snow", method=method(-1), alpha=1)
    assert set(run.tables["harness"]["series"]) == {"clean"}


@pytest.mark.slow
def test_a_group_has_one_score_over_its_tasks(tiny, tmp_path):
    parts = [choices_file(tmp_path), task_file(tmp_path, "more", items(1)[:5], "include: pick.yaml\n")]
    (tmp_path / "both.yaml").write_text(
        "group: both\ntask: [pick, more]\naggregate_metric_list: [{metric: acc}]"
    )
    run = small_sweep(tiny(), tmp_path, harness=tmp_path / "both.yaml", **ADDING)
    clean = run.tables["harness"].filter(pl.col("series") == "clean")
    assert clean.select("task", "metric", "items", "share").rows() == [("both", "acc", 17, True)]
    apart = by_lm_eval(parts, "hf", tiny())
    assert clean["score"].item() == pytest.approx((12 * apart["pick", "acc"] + 5 * apart["more", "acc"]) / 17)


def test_bad_input_is_refused_before_any_model_is_opened(tmp_path, monkeypatch, tasks):
    def refused(match, **settings):
        with pytest.raises(interv.InputError, match=match) as error:
            small_sweep("no-such-model", tmp_path, **settings)
        assert "\n" not in str(error.value) and not (tmp_path / "run").exists()

    refused("can't run on NDIF", harness=tasks[0], remote="gpt2")
    refused("doesn't exist", harness="none.yaml")
    refused("twice", harness=[tasks[0], tasks[0].replace("pick.yaml", "./pick.yaml")])
    refused("Name one with --harness", harness_limit=3)
    refused(
        "Can't load", harness=task_file(tmp_path, "bad", items(), "doc_to_text: '{{no}}'\ndoc_to_target: q")
    )
    unsafe = "unsafe_code: true\ndoc_to_text: q\ndoc_to_target: q"
    refused("runs the code", harness=task_file(tmp_path, "code", items(), unsafe))
    monkeypatch.setitem(sys.modules, "lm_eval", None)
    refused(r"pip install '\.\[harness\]'", harness="gsm8k")
