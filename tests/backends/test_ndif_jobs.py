"""Whatever happens to its jobs, each call's result is delivered once. tests/remote has the real server."""

import fractions
import json
import math
import time
import traceback
from collections import Counter
from types import SimpleNamespace

import pytest
import torch

import interv
from interv._util.source import is_ours
from interv.backends import deferred
from interv.backends.base import Call, halving
from interv.backends.deferred import defer
from interv.backends.ndif import backend as ndif_backend
from interv.backends.ndif import dispatch, job_status, limits
from interv.errors import InputError, RunError
from interv.models.checkpoint import open_checkpoint
from interv.models.proof import proof_arguments
from interv.traces.proof import prove

TIMED_OUT = "Your job exceeded the execution timeout of 3600s."
NO_MEMORY = "Traceback (most recent call last):\n  File x\ntorch.OutOfMemoryError: CUDA out of memory.\n"


@pytest.fixture(scope="module")
def proof(tiny, served):
    with torch.no_grad():
        return prove(served, **proof_arguments(open_checkpoint(tiny("llama"))))


@pytest.fixture(autouse=True)
def _small_jobs(ndif, proof, monkeypatch):
    """These tests run hundreds of jobs, so each repeats one result of the proof."""
    monkeypatch.setattr(limits, "JOB_TOKENS", 16)
    monkeypatch.setattr(ndif_backend, "prove", lambda model, **_: proof)
    # `scale` stands for one of interv's traces, whose jobs a restarted client collects.
    monkeypatch.setattr(deferred, "is_ours", lambda function: function is scale or is_ours(function))


def scale(model, rows, weight):
    return [row * int(weight.flatten()[0]) for row in rows]


def call(rows, weight=None, **sizes):
    weight, half = torch.tensor([2]) if weight is None else weight, len(rows) // 2

    def split():
        return [call(part, weight) for part in (rows[:half], rows[half:]) if half]

    return Call(scale, {"rows": rows, "weight": weight}, str(rows), len(rows), split=split, **sizes)


def calls(count, *args, **sizes):
    """Calls of 4 rows, so that 4 fill a job."""
    return [call(list(range(4 * index, 4 * index + 4)), *args, **sizes) for index in range(count)]


def values(results):
    return sorted(value for _, result in results for value in result)


def doubled(count):
    return list(range(0, 8 * count, 2))


def abandon(backend, work, delivered=0):
    """Stop as a killed client would, just after storing this many results."""
    results = backend.run(work)
    return [next(results) for _ in range(delivered + 1)][:delivered]


def test_calls_are_read_lazily_and_packed_into_a_bounded_number_of_jobs(ndif, connect, tmp_path):
    stream = iter(calls(40))
    results = connect().run(stream)
    first = next(results)
    assert stream.__length_hint__() >= 40 - 4 * (limits.JOBS_IN_FLIGHT + 1)
    assert values([first, *results]) == doubled(40)
    assert [len(work) for work in ndif.ran] == [4] * 10
    assert ndif.most_queued == limits.JOBS_IN_FLIGHT
    assert list((tmp_path / "jobs").iterdir()) == []
    assert ndif.keys_sent_to_storage == []


def test_large_results_and_large_recipes_also_close_a_job(ndif, connect):
    list(connect().run(calls(4, result_bytes=limits.JOB_RESULT_BYTES // 2)))
    made = [defer(made_weight, str(row), {}, limits.JOB_MADE_BYTES // 2) for row in range(4)]
    assert values(connect().run(Call(scale, {"rows": [1], **weight}, "") for weight in made)) == [5] * 4
    assert [len(work) for work in ndif.ran] == [2] * 4


def made_weight():
    return {"weight": torch.tensor([5])}


def counted():
    return {"weight": torch.randint(2**40, (1,))}


def test_a_recipe_is_followed_once_in_each_job(ndif, connect):
    work = [Call(scale, {"rows": [1], **defer(counted, "key", {})}, str(row), 4) for row in range(8)]
    assert sorted(Counter(values(connect().run(work))).values()) == [4, 4]


def test_a_shared_tensor_travels_once_and_does_not_close_the_job(ndif, connect):
    weight = torch.randn(200_000)
    list(connect().run(calls(4, weight)))
    (payload,) = ndif.payloads
    assert 0.8 * weight.nbytes < len(payload) < 1.1 * weight.nbytes


def sums(model, target):
    return target.sum(-1).tolist()


def with_vectors(vectors, rows):
    return halving(lambda part: Call(sums, {"target": vectors[list(part)]}, str(part), tag=part), rows)


@pytest.mark.parametrize(("distinct", "jobs"), [(20, 1), (64, 4)])
def test_rows_vectors_travel_once_each_and_batches_that_share_them_share_a_job(
    ndif, connect, monkeypatch, distinct, jobs
):
    monkeypatch.setattr(limits, "JOB_TOKENS", 1000)
    vectors = torch.randn(distinct, 8192)
    results = list(connect().run(with_vectors(vectors, [*range(distinct)] * 2) for _ in range(5)))
    assert sum(len(done.tag) for done, _ in results) == 10 * distinct
    for done, result in results:
        assert result == pytest.approx(vectors[done.tag].sum(1).tolist(), abs=1e-3)
    assert len(ndif.payloads) <= jobs and max(map(len, ndif.payloads)) < 1e6


@pytest.mark.parametrize("status", [413, 500])
def test_a_job_that_is_refused_for_its_size_is_split(ndif, connect, status):
    ndif.most_bytes, ndif.too_large = 400_000, status
    results = list(connect().run([with_vectors(torch.randn(20, 8192), range(20))]))
    assert sorted(row for done, _ in results for row in done.tag) == list(range(20))
    assert len(set(ndif.refused)) == 1
    with pytest.raises(InputError, match="smallest job is a request of 0.7. MB.*interv publish"):
        list(connect().run(calls(4, torch.randn(200_000))))
    assert len(set(ndif.refused)) == 2


def test_an_outage_during_a_large_upload_is_not_taken_for_a_refusal(ndif, connect):
    backend = connect()
    ndif.outages = 4
    assert len(list(backend.run([call([1], torch.randn(100_000))]))) == 1


def test_only_a_server_with_a_higher_limit_gets_a_request_past_1_mb(ndif, connect, monkeypatch):
    ndif.most_bytes, work = 10**8, calls(2, torch.randn(800_000))
    assert len(list(connect().run(work))) == 2
    monkeypatch.setattr(limits, "OWN_BYTES", limits.PUBLIC_BYTES)
    with pytest.raises(InputError, match="request of 2.9. MB.*saved intervention.*--model"):
        list(connect().run(work))
    assert len(ndif.payloads) == 1
    assert len(list(connect().run(call([row], torch.randn(200_000)) for row in range(2)))) == 2
    assert len(ndif.payloads) == 3


def test_the_dtype_costs_one_job_in_a_process_and_none_after_another_job(ndif, connect):
    assert (connect().dtype, connect().dtype, len(ndif.payloads)) == ("float32", "float32", 1)
    ndif_backend._dtypes.clear()
    backend = connect()
    list(backend.run(calls(1)))
    assert (backend.dtype, len(ndif.payloads)) == ("float32", 2)


def test_a_lost_edit_stops_the_sweep_before_any_other_job(ndif, tiny, tmp_path):
    ndif.tamper = lambda saved: {"results": [p | {"errors": {"edit": math.inf}} for p in saved["results"]]}
    with pytest.raises(RunError, match="didn't reach the next block"):
        interv.sweep(remote=tiny("llama"), judge="none", out=tmp_path / "run")
    assert ndif.ran == [[]]


def test_a_server_that_changes_its_dtype_stops_the_run(ndif, connect):
    backend = connect()
    assert backend.dtype == "float32"
    ndif.tamper = lambda s: {"results": [s["results"][0] | {"dtype": "bfloat16"}, [0]]}
    with pytest.raises(RunError, match="from float32 to bfloat16"):
        list(backend.run(calls(1)))


def test_a_result_that_is_not_plain_data_is_not_unpickled(ndif, connect):
    ndif.tamper = lambda saved: {"results": [saved["results"][0], fractions.Fraction(1, 2)]}
    with pytest.raises(RunError, match="wasn't loaded"):
        list(connect().run(calls(1)))


@pytest.mark.parametrize("delivered", [0, 2, 4, 7])
@pytest.mark.parametrize("order", [1, -1])
def test_a_restarted_client_runs_nothing_twice(ndif, connect, tmp_path, delivered, order):
    before = abandon(connect(), calls(20), delivered)
    after = list(connect().run(calls(20)[delivered:][::order]))
    assert values(before + after) == doubled(20)
    assert sum(map(len, ndif.ran)) == 20
    assert list((tmp_path / "jobs").iterdir()) == []


def test_a_saved_job_is_not_reused_for_the_same_key_with_other_weights(ndif, connect):
    abandon(connect(), [call([1])])
    assert values(connect().run([call([1], torch.tensor([3]))])) == [3]


def test_other_work_in_the_same_folder_leaves_saved_jobs_alone(ndif, connect):
    abandon(connect(), calls(4))
    list(connect().run([call([100])]))
    assert values(connect().run(calls(4))) == doubled(4)
    assert len(ndif.payloads) == 2


@pytest.mark.parametrize("gone", ["responses", "files", "queue", "record"])
def test_saved_jobs_that_are_gone_are_sent_again(ndif, connect, tmp_path, gone):
    def hold_the_rest():
        ndif.paused = bool(ndif.ran)

    ndif.on_poll = hold_the_rest
    abandon(connect(), calls(12))
    ndif.on_poll, ndif.paused = lambda: None, False
    for record in (tmp_path / "jobs").iterdir():
        saved = json.loads(record.read_text())
        record.write_text("{" if gone == "record" else json.dumps(saved | {"sent": saved["sent"] - 7200}))
    if gone != "record":
        ndif.queue.clear()
        getattr(ndif, gone).clear()
    assert values(connect().run(calls(12))) == doubled(12)
    assert list((tmp_path / "jobs").iterdir()) == []


@pytest.mark.parametrize("noticed", [True, False])
@pytest.mark.parametrize("state", ["QUEUED", "RUNNING"])
def test_jobs_that_a_restarted_server_forgot_are_sent_again(ndif, connect, monkeypatch, noticed, state):
    def restart():
        ndif.on_poll, ndif.outages = lambda: None, int(noticed)
        ndif.queue.clear()
        ndif.responses["0"]["status"] = state

    monkeypatch.setattr(limits, "PROBE_SECONDS", 1000 if noticed else 0.2)
    monkeypatch.setattr(limits, "QUEUE_SECONDS", 30)
    ndif.on_poll = restart
    assert values(connect().run(calls(8))) == doubled(8)


def test_a_passing_outage_costs_no_job_its_place_in_the_queue(ndif, connect):
    def blink():
        ndif.on_poll, ndif.outages = lambda: None, 2

    ndif.on_poll = blink
    assert values(connect().run(calls(12))) == doubled(12)
    assert sum(map(len, ndif.ran)) == 12


def test_a_job_with_a_users_code_is_run_again_after_a_restart(ndif, connect, monkeypatch):
    monkeypatch.setattr(deferred, "is_ours", is_ours)
    abandon(connect(), calls(4))
    assert values(connect().run(calls(4))) == doubled(4)
    assert sum(map(len, ndif.ran)) == 8


def test_a_long_outage_says_how_to_resume_and_keeps_the_jobs(ndif, connect, monkeypatch):
    monkeypatch.setenv("INTERV_NDIF_PATIENCE", "1")
    ndif.on_poll = lambda: setattr(ndif, "outages", 1000)
    with pytest.raises(RunError, match="no answer within 1 s.*repeat the command"):
        list(connect().run(calls(8)))
    ndif.on_poll, ndif.outages = lambda: None, 0
    assert values(connect().run(calls(8))) == doubled(8)
    assert sum(map(len, ndif.ran)) == 8


def test_a_queue_that_never_moves_is_given_up(ndif, connect, monkeypatch, capsys):
    monkeypatch.setattr(limits, "QUEUE_SECONDS", 0.2)
    ndif.paused = True
    with (
        pytest.raises(RunError, match="No job has moved.*repeat the command"),
        interv._util.progress.bar("Work", 8),
    ):
        list(connect().run(calls(8)))
    assert "Work: jobs: 2 queued" in capsys.readouterr().err


@pytest.mark.parametrize("most_rows", [8, 4, 1])
def test_time_outs_halve_jobs_and_then_calls(ndif, connect, most_rows):
    ndif.fail = lambda work: sum(len(args["rows"]) for args in work) > most_rows and TIMED_OUT
    results = list(connect().run(calls(4)))
    assert values(results) == doubled(4)
    assert {len(done.args["rows"]) for done, _ in results} == {min(4, most_rows)}


def test_running_out_of_memory_halves_later_calls_in_advance(ndif, connect):
    ndif.fail = lambda work: any(len(args["rows"]) > 2 for args in work) and NO_MEMORY
    assert values(connect().run(calls(40))) == doubled(40)
    assert len(ndif.payloads) - len(ndif.ran) <= limits.JOBS_IN_FLIGHT + 1


@pytest.mark.parametrize(("error", "said"), [(TIMED_OUT, "time"), (NO_MEMORY, "memory")])
def test_a_limit_that_one_row_exceeds_is_final(ndif, connect, error, said):
    ndif.fail = lambda work: error
    with pytest.raises(RunError, match=f"ran out of {said}, even with the smallest job"):
        list(connect().run(calls(1)))


@pytest.fixture
def clock(monkeypatch):
    """Sleeping takes no time, and moves `clock.ahead`."""
    clock = SimpleNamespace(ahead=0.0, strftime=time.strftime, localtime=time.localtime)
    clock.time = lambda: time.time() + clock.ahead
    clock.sleep = lambda seconds: setattr(clock, "ahead", clock.ahead + seconds)
    for module in (dispatch, job_status):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(limits, "POLL_SECONDS", 5.0)
    return clock


def rationed(clock, minutes):
    def refusal(_):
        left = math.ceil(minutes - clock.ahead / 60)
        said = "Runtime limit reached: your account gets 10 min of model runtime every 60 min."
        return left > 0 and f"{said} Try again in {left} min."

    return refusal


@pytest.mark.parametrize("minutes", [7, 900])  # the second is longer than a silent queue is waited for
def test_a_quota_is_waited_out_with_no_job_sent_meanwhile(ndif, connect, clock, capsys, minutes):
    ndif.fail = rationed(clock, minutes)
    assert values(connect().run(calls(20))) == doubled(20)
    assert len(ndif.ran) == 5 and len(ndif.payloads) <= 5 + limits.JOBS_IN_FLIGHT
    assert minutes <= clock.ahead / 60 < minutes + 2
    [said] = [line for line in capsys.readouterr().err.splitlines() if "Waiting until" in line]
    ends = [time.localtime(time.time() + 60 * (minutes + slip)) for slip in (-1, 0, 1)]
    assert any(time.strftime("until %a %H:%M.", end) in said for end in ends) and "gets 10 min" in said


def test_a_client_that_is_stopped_while_it_waits_for_the_quota_resumes(ndif, connect, clock, monkeypatch):
    def stop(text):
        if "quota" in text:
            raise KeyboardInterrupt

    ndif.fail = rationed(clock, 30)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("interv._util.progress.status", stop)
        list(connect().run(calls(8)))
    clock.ahead = 1800
    assert values(connect().run(calls(8))) == doubled(8) and clock.ahead < 1860


@pytest.mark.parametrize(
    "error",
    [
        "ConnectionError: connection closed before message complete",
        "RuntimeError: runner process exited before its socket was ready",
        "BrokenPipeError: [Errno 32] Broken pipe",
        "huggingface_hub.errors.HfHubHTTPError: (Request ID: 1)\n\n429 Too Many Requests: you have reached",
    ],
)
def test_a_dead_runner_and_the_hubs_rate_limit_are_retried(ndif, connect, error):
    ndif.fail = lambda work: len(ndif.payloads) < 2 and f"Traceback (most recent call last):\n  f()\n{error}"
    assert values(connect().run(calls(1))) == doubled(1)


def test_a_passing_fault_is_retried_a_bounded_number_of_times(ndif, connect):
    evicted = "Replica was evicted while processing your request. Please try again later."
    ndif.fail = lambda work: len(ndif.payloads) < 3 and evicted
    assert values(connect().run(calls(1))) == doubled(1)
    ndif.fail = lambda work: evicted
    with pytest.raises(RunError, match="failed 8 times.*evicted"):
        list(connect().run(calls(1)))
    assert len(ndif.payloads) == 3 + limits.ATTEMPTS


@pytest.mark.parametrize(
    ("error", "kind", "said"),
    [
        ("Could not deploy this model. It is gated.", RunError, "can't load.*It is gated"),
        ("Model is not pinned and hotswapping is not supported for this API key.", RunError, "pinned"),
        (
            "Traceback (most recent call last):\n  f()  # out of memory\nKeyError: 'v'",
            RunError,
            "KeyError: 'v'$",
        ),
        ("Rejected key-for-tests \x1b[2J", RunError, r"Rejected \[key\] \[2J"),
    ],
)
def test_a_final_error_stops_at_once_and_is_not_collected_again(ndif, connect, tmp_path, error, kind, said):
    ndif.fail = lambda work: error
    with pytest.raises(kind, match=said) as caught:
        list(connect().run(calls(1)))
    assert len(ndif.payloads) == 1
    assert list((tmp_path / "jobs").iterdir()) == []
    assert "key-for-tests" not in str(caught.value) + "".join(traceback.format_tb(caught.tb)[1:])
