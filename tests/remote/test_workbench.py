import nnsight
from transformers import AutoTokenizer

from interv import explain, load_intervention, steer
from tests.support import PROMPTS


def test_the_workbench_gives_the_local_results_in_the_sandbox(tiny, tmp_path, monkeypatch):
    folder = tiny("llama")
    settings = {
        "topic": "San Francisco",
        "layer": 1,
        "alpha": 25,
        "schedule": "until-hit",
        "positions": "all",
    }
    local = steer(PROMPTS, model=folder, max_new_tokens=6, keep_error=True, save=tmp_path, **settings)
    assert steer(PROMPTS, tmp_path, remote=folder)["token_ids"].equals(local["token_ids"])
    assert explain(PROMPTS[1], remote=folder)["feature"].equals(explain(PROMPTS[1], model=folder)["feature"])

    # nnsight's own client asks the Hub for a model's name, and a folder has none.
    monkeypatch.setitem(nnsight.modeling.huggingface._ID_CACHE, folder, folder)
    model = nnsight.TransformersModel(
        folder, task="text-generation", tokenizer=AutoTokenizer.from_pretrained(folder)
    )
    apply = load_intervention(tmp_path).bind(model)
    with model.generate(PROMPTS, max_new_tokens=6, min_new_tokens=6, do_sample=False, remote=True) as tracer:
        for step in tracer.iter[:6]:
            apply(step)
        ids = nnsight.save(tracer.result)
    for own, expected in zip(ids[:, -6:].tolist(), local[1::2, "token_ids"].to_list(), strict=True):
        assert own[: len(expected) - 1] == expected[:-1]
