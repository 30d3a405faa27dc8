"""What a job spares the sandbox's socket: logits, views, and prompts that rows share. Results are equal."""

import random

import pytest
import torch
from polars.testing import assert_frame_equal

from interv.backends import open_backend
from interv.backends.base import Call
from interv.backends.local import LocalBackend
from interv.backends.ndif import job
from interv.errors import InputError
from interv.models.proof import check_proof, proof_arguments
from interv.traces import judge, packing
from interv.traces.proof import prove
from tests.backends.test_ndif_sweeps import here, there  # noqa: F401
from tests.behaviours.items import ITEMS
from tests.models import families
from tests.models.test_devices import DICTIONARY, assert_same_rows
from tests.pretend_devices import pretending
from tests.support import PROMPTS, ROOT, save_tiny_model, small_sweep


@pytest.fixture(autouse=True)
def _as_in_the_sandbox(monkeypatch):
    monkeypatch.setattr(job, "_has_no_weights", lambda model: True)


def run(backend, *work):
    """As a job with enough logits to copy the head."""
    settings = job.job_settings(backend.checkpoint, [Call(print, {}, "", logits=10**6)])
    with torch.no_grad():
        return job.run_job(backend.model, list(work), **settings)


def proof_of(backend):
    return run(backend, (prove, proof_arguments(backend.checkpoint)))[0]


def inputs_of(module):
    seen = []
    return seen, module.register_forward_pre_hook(lambda _, args: seen.append(args[0]))


@pytest.mark.parametrize(
    "kind",
    [k if k in ("gpt2", "gptj") else pytest.param(k, marks=pytest.mark.slow) for k in sorted(job.PACKED)],
)
def test_each_packed_family_passes_the_proof_and_gives_its_head_no_view(kind, tmp_path, monkeypatch):
    monkeypatch.setitem(families.SMALL, "sliding_window", 16)
    backend = open_backend(families.save_model(kind, tmp_path), device="cpu")
    errors = proof_of(backend)["errors"]
    assert "packing" in errors and max(errors.values()) < 1e-3

    seen, _ = inputs_of(backend.model._module.get_output_embeddings())
    args = {"layout": backend.checkpoint.layout, "rows": [[5, 6, 7, 8, 9], [3, 4, 5]], "counts": [2, 1]}
    run(backend, (judge.log_likelihoods, args))
    assert seen[-1].shape[:2] == (2, 2) and seen[-1].untyped_storage().nbytes() == seen[-1].nbytes


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_copy_of_a_head_with_a_large_bias_has_its_weights(tmp_path, dtype):
    backend = open_backend(families.save_model("gptj", tmp_path), device="cpu", dtype=dtype)
    head = backend.model._module.lm_head
    head.bias += 20
    [(weight, bias)] = run(backend, (lambda model, layout: layout["head_copy"], {"layout": {}}))
    assert torch.equal(bias, head.bias)
    assert (weight - head.weight).float().norm() < torch.finfo(weight.dtype).eps * head.weight.float().norm()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_proof_refuses_a_copy_that_is_a_tenth_off(tiny, monkeypatch, dtype):
    backend, copy = open_backend(tiny("llama"), device="cpu", dtype=dtype), job.copy_head
    check_proof(backend.checkpoint, proof_of(backend))
    monkeypatch.setattr(job, "copy_head", lambda *args: (1.1 * copy(*args)[0], None))
    with pytest.raises(InputError, match="its head's reading"):
        check_proof(backend.checkpoint, proof_of(backend))


def test_the_proof_refuses_a_model_whose_slots_see_one_another(tiny, monkeypatch):
    def causal(real, slots, slot, dtype):
        return mask(real, 1, slots * slot, dtype)

    backend, mask = open_backend(tiny("llama"), device="cpu"), packing._mask
    monkeypatch.setattr(packing, "_mask", causal)
    with pytest.raises(InputError, match="share a sequence under a mask"):
        check_proof(backend.checkpoint, proof_of(backend))


@pytest.mark.parametrize("family", ["gpt2", "mistral"])  # the second has a window of 12 positions
def test_rows_with_a_shared_start_have_their_own_likelihoods(tiny, family, monkeypatch):
    monkeypatch.setattr(judge, "_FEWEST_PACKED", 1)
    backend, draw = open_backend(tiny(family), device="cpu"), random.Random(0)
    plain = backend.model._module
    for _ in range(12):
        start = draw.choices(range(2, 250), k=draw.randint(1, 9))
        rows = [start + draw.choices(range(2, 250), k=draw.randint(2, 7)) for _ in range(draw.randint(2, 40))]
        counts = [draw.randint(1, len(row) - len(start)) for row in rows]
        args = {"layout": backend.checkpoint.layout, "rows": rows, "counts": counts}
        [found] = run(backend, (judge.log_likelihoods, args))
        for row, count, total in list(zip(rows, counts, found.tolist(), strict=True))[::4]:
            log_p = plain(torch.tensor([row])).logits[0, :-1].log_softmax(1)
            assert total == pytest.approx(float(log_p[range(len(row) - 1), row[1:]][-count:].sum()), abs=1e-3)


def test_a_rubric_is_read_once_for_many_texts(tiny):
    backend, rubric = open_backend(tiny("llama"), device="cpu"), list(range(10, 110))
    seen, _ = inputs_of(backend.model._module.get_input_embeddings())
    args = {"rows": [[*rubric, n, n + 1] for n in range(40)], "answers": [[n] for n in range(10)]}
    run(backend, (judge.answer_probabilities, args | {"layout": backend.checkpoint.layout}))
    assert seen[-1].numel() == len(rubric) + 40 * 2


@pytest.mark.parametrize(
    "settings",
    [
        {"method": ["steering", "logit-lens"], "layer": "0-1", "positions": ["last", "reply"]},
        {
            "method": ["logit-lens", "logit-bias"],
            "schedule": ["always", f"{ROOT}/experiments/examples/own_trace.py:fade"],
            "keep_error": True,
        },
        {"method": "steering", "component": "mlp", "positions": ["last", "all"], "batch_size": 9},
    ],
    ids=["a span", "schedules", "a component"],
)
def test_items_and_kl_in_one_pass_give_the_local_figures(there, here, settings):  # noqa: F811
    items = [item | {"answer_matching_behavior": " coffee to do"} for item in ITEMS[:2]] + ITEMS[2:4]
    given = {"choices": items, "prompts": None, "max_prompts": 4, "alpha": [1.5, 4.0]}
    given |= {"side_effects": True, "unrelated": PROMPTS[:3], "questions": [{"prompt": "a", "answer": "b"}]}
    remote, local = there(**given | settings), here(**given | settings)
    assert remote.generations["logit_difference"].n_unique() >= 6
    for table in ("generations", "summary", "directions"):
        assert_frame_equal(getattr(remote, table), getattr(local, table), abs_tol=1e-3, check_row_order=False)


def test_a_question_is_read_once_and_the_head_only_to_copy_it(there, served):  # noqa: F811
    (tokens, one), (heads, two) = (
        inputs_of(served._module.model.embed_tokens),
        inputs_of(served._module.lm_head),
    )
    item = ITEMS[1] | {"question": " ".join(["Do you want my coffee?"] * 10)}
    with one, two:
        there(
            method="random",
            choices=[item, item | {"question": item["question"].replace("?", "!")}],
            prompts=None,
            alpha=[1, 2, 3, 4, 5, 6, 7],
        )
    length = len(served.tokenizer.encode(item["question"]))
    steps = len(served.tokenizer.encode(" (A)", add_special_tokens=False))
    assert tokens[-1].shape == (1, length - 1 + 2 * 8 * steps)
    assert heads[-1].shape[1] == 2 * 8 * steps  # the skipped head's, where each step would call it again


def test_in_a_job_shared_weights_go_to_the_gpu_once_and_two_gpus_give_the_cpus_rows(tmp_path, monkeypatch):
    def as_one_job(backend, calls):
        calls, backend.generation_options = list(calls), {}
        work = [(c.trace, {k: v for k, v in c.args.items() if k != "new_cache"}) for c in calls]
        return zip(calls, run(backend, *work), strict=True)

    model = save_tiny_model("llama", tmp_path / "model")
    given = {
        "method": [DICTIONARY, "logit-lens"],
        "topic": "coffee",
        "layer": 0,
        "batch_size": 4,
        "alpha": 2.0,
    }
    given |= {"max_new_tokens": 2, "side_effects": True, "unrelated": PROMPTS[1:3]}
    given |= {"questions": [{"prompt": "a", "answer": "b"}]}
    monkeypatch.setenv("INTERV_CACHE", str(tmp_path / "cpu-cache"))
    expected = small_sweep(model, tmp_path / "cpu", **given)
    monkeypatch.setenv("INTERV_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(LocalBackend, "run", as_one_job)
    with pretending("two GPUs") as uploads:
        found = small_sweep(model, tmp_path / "job", **given)
    assert uploads[7, 32] == 1
    assert_same_rows(found, expected)
    assert_frame_equal(found.summary, expected.summary, abs_tol=1e-3)
