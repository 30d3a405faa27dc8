from interv.backends import open_backend
from tests.backends.ndif_mock import deployed
from tests.conversations import cases


def test_a_conversation_takes_no_more_jobs_than_its_first_round(ndif, tmp_path, monkeypatch):
    model, jobs = cases.chat_model("llama", "trims", tmp_path), []
    ndif.model, ndif.hosted = open_backend(model, device="cpu").model, [deployed(model)]
    for name, follow_ups in ("first", []), ("all", cases.FOLLOW_UPS):
        monkeypatch.setenv("INTERV_CACHE", str(tmp_path / name / "cache"))
        ndif.payloads.clear()
        run = cases.sweep(model, tmp_path / name, remote=model, chat=True, follow_up=follow_ups)
        jobs.append(len(ndif.payloads))
    assert jobs[1] <= jobs[0]
    assert run.generations["token_ids"].equals(cases.sweep(model, tmp_path).generations["token_ids"])
