import gc
import weakref

import nnsight
import pytest
import torch
from transformers import AutoModelForCausalLM

import interv
from interv import InputError
from interv.backends import local
from tests import literal
from tests.judges.raters import Rule, install
from tests.support import PROMPTS

PAIRS = [(f"We had tea on day {day} of it", f"We saw rain at {day} pm") for day in range(5)]
SMALL = {"topic": "tea", "max_new_tokens": 6}


def test_a_session_loads_its_model_once_and_judges_each_text_once(tiny, tmp_path, monkeypatch):
    loads, load, rater = [], local.load_module, install(monkeypatch, Rule())
    monkeypatch.setattr(local, "load_module", lambda *args: loads.append(1) or load(*args))
    with interv.Session(model=tiny(), **SMALL) as session:
        session.steer("Today I", strength=0.4)
        session.explain("Today I")
        for out in "ab":
            run = session.sweep(prompts=PROMPTS, pairs=PAIRS, method="steering", alpha=2, out=tmp_path / out)
        session.export(out=tmp_path / "v.gguf", prompts=PROMPTS, pairs=PAIRS, alpha=2)
        with pytest.raises(InputError, match="one model"):
            session.steer("Today I", model=tiny("llama"))
    assert len(loads) == 1 and len(set(rater.asked)) == len(rater.asked)
    assert not interv.load(run.folder).generations["coherence"].null_count()


@pytest.mark.parametrize("one_call", [True, False])
def test_closing_frees_the_model_and_its_tokenizer(tiny, monkeypatch, one_call):
    alive, wrap = [], local.wrap
    monkeypatch.setattr(
        local,
        "wrap",
        lambda m, c, *more: alive.extend(map(weakref.ref, (m, c.tokenizer))) or wrap(m, c, *more),
    )
    settings = {"schedule": "until-hit", **SMALL}
    if one_call:
        interv.steer("Today I", model=tiny(), **settings)
    else:
        with interv.Session(model=tiny()) as session:
            session.steer("Today I", **settings)
            assert all(ref() is not None for ref in alive)
    gc.collect()
    assert [ref() for ref in alive] == [None, None]


@pytest.mark.parametrize("kind", ["transformers", "nnsight"])
def test_a_loaded_model_takes_a_tensor_at_a_span_and_is_left_as_it_was(tiny, kind):
    module, v = AutoModelForCausalLM.from_pretrained(tiny()).train(), torch.linspace(-1, 1, 32)
    tokenizer = literal.load(tiny())[1]
    model = (
        module
        if kind == "transformers"
        else nnsight.TransformersModel(module, task="text-generation", tokenizer=tokenizer, device="cpu")
    )

    def state():
        return [(m.training, sorted(vars(m)), len(m._forward_hooks)) for m in module.modules()], [
            p.requires_grad for p in module.parameters()
        ]

    before = state()
    with interv.Session(model) as session:
        rows = session.steer(PROMPTS, vector=v, layer="0-1", alpha=2, **SMALL)
    assert state() == before
    for row in rows.filter(method="vector").to_dicts():
        ids, tracked = literal.prompt_ids(tiny(), row["prompt"]), literal.topic_ids(tiny(), "tea")
        literal.assert_same(row, literal.generate(tiny(), ids, 6, range(2), (2 * v).add, tracked=tracked))


def test_a_loaded_model_that_was_trained_between_calls_gets_no_stale_rows(tiny, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(tiny())
    settings = {
        "prompts": PROMPTS,
        "pairs": PAIRS,
        "method": "steering",
        "alpha": 2,
        "judge": "none",
        **SMALL,
    }
    with interv.Session(model) as session:
        first = session.sweep(out=tmp_path / "a", **settings)
        with torch.no_grad():
            model.transformer.h[0].mlp.c_proj.weight.neg_()
        with pytest.raises(InputError, match="model revision"):
            session.sweep(out=tmp_path / "a", **settings)
        assert session.sweep(out=tmp_path / "b", **settings).info.fits != first.info.fits


def test_conversations_that_end_alike_stay_apart_and_go_through_the_template(tiny, tmp_path):
    asked = {"role": "user", "content": "Name a drink."}
    chats = [[asked], [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yo"}, asked]]
    run = interv.sweep(
        model=tiny(), prompts=chats, method="random", alpha=1, judge="none", out=tmp_path, **SMALL
    )
    clean, tokenizer = run.generations.filter(method="clean"), literal.load(tiny())[1]
    assert clean["prompt_id"].n_unique() == 2 and set(run.summary["n"]) == {2}
    for row in clean.to_dicts():
        ids = tokenizer.apply_chat_template(row["messages"], add_generation_prompt=True, return_dict=True)[
            "input_ids"
        ]
        literal.assert_same(row, literal.generate(tiny(), ids, 6, tracked=literal.topic_ids(tiny(), "tea")))
