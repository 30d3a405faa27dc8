import json

import polars as pl
import pytest

import interv
from interv.errors import InputError
from tests.conversations import cases
from tests.conversations.cases import FOLLOW_UPS, PROMPTS, sweep
from tests.judges.raters import Rule, install


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return cases.chat_model("llama", "plain", tmp_path_factory.mktemp("chat"))


@pytest.mark.parametrize("family, template", [("llama", "trims"), ("gpt2", "plain"), ("mistral", "moves")])
def test_each_round_equals_a_plain_loop(tmp_path, family, template):
    cases.rounds_equal_a_plain_loop(family, template, tmp_path)


@pytest.mark.parametrize("positions", ["last", "all"])
def test_a_round_reads_only_the_newest_exchange(model, tmp_path, monkeypatch, positions):
    from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

    read, forward = [], LlamaRotaryEmbedding.forward

    def noting(self, x, position_ids):
        read.append(x.shape[1])
        return forward(self, x, position_ids)

    monkeypatch.setattr(LlamaRotaryEmbedding, "forward", noting)
    long = "What is the thing to do about it, " * 6
    sweep(model, tmp_path, prompts=[long], follow_up=["More."] * 4, positions=positions)
    *_, first, a, b, c, d = [width for width in read if width > 1]
    assert first > 60 and max(a, b, c, d) < 35


@pytest.mark.parametrize("settings", [{"schedule": "ramp", "positions": "all"}, {"when": "coffee"}])
def test_a_round_equals_a_sweep_whose_prompt_is_its_history(model, tmp_path, settings):
    rows = sweep(model, tmp_path / "talk", alpha=4.0, **settings).generations.filter(method="vector", round=2)
    again = sweep(
        model, tmp_path, alpha=4.0, follow_up=[], chat=True, prompts=rows["messages"].to_list(), **settings
    )
    found = dict(
        (str(m), ids) for m, ids in again.generations.filter(method="vector")["messages", "token_ids"].rows()
    )
    assert [found[str(m)] for m in rows["messages"].to_list()] == rows["token_ids"].to_list()


def test_samples_differ_by_round_and_not_by_batch(model, tmp_path):
    settings = {"temperature": 50.0, "samples": 2, "alpha": 1.0}
    whole, apart = (sweep(model, tmp_path / str(n), batch_size=n, **settings).generations for n in (64, 2))
    assert whole["token_ids"].equals(apart["token_ids"])
    assert whole.filter(method="clean")["token_ids"].n_unique() > 20


def test_a_begun_reply_stays_in_the_history(model, tmp_path):
    begun = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Well,"}]
    rows = sweep(model, tmp_path, prompts=[begun], alpha=1.0).generations.filter(method="clean")
    history = [begun[0], {"role": "assistant", "content": "Well," + rows["text"][0]}]
    history.append({"role": "user", "content": FOLLOW_UPS[0]})
    assert rows["messages"][1].to_list() == history
    assert rows["token_ids"][1].to_list() == next(cases.by_hand(model, history))[0]


def test_judges_and_scorers_see_the_exchange_without_the_instruction(model, tmp_path, monkeypatch):
    rater, scored = install(monkeypatch, Rule(lambda text: 5.0)), []

    def scorer(prompt, text):
        scored.append((prompt, text))
        return float("stop" in prompt)

    given = {"topic": "calm", "concepts": {"calm": {"scorer": scorer}}, "judge": "builtin"}
    asking = {"method": ["vector", "prompting"], "template": "Secret {topic}. ", "alpha": {"vector": [1]}}
    rows = sweep(model, tmp_path, **given, **asking).generations
    for talk in rows.partition_by("method", "prompt"):
        first, second, third = talk["text"][:3]
        shown = f"User: {talk['prompt'][0]}\nAssistant: {first.strip()}\nUser: More.\nAssistant: "
        shown += f"{second.strip()}\nUser: No, stop!\nAssistant:"
        assert (shown, third) in scored and ((shown, third) in rater.asked or not third.strip())
        assert talk["success"].to_list() == [False, False, True, True]
    assert rows["coherence"].null_count() == 0 and not any("Secret" in p for p, _ in scored + rater.asked)


def test_later_rounds_count_the_first_rounds_doses_on_their_own_floor(model, tmp_path, monkeypatch):
    install(monkeypatch, Rule(lambda text: 3.0 + len(text) % 7))
    concept = {"scorer": lambda prompt, text: sum(map(ord, text)) % 3 > 0}
    given = {"topic": "odd", "concepts": {"odd": concept}, "prompts": [f"Day {n} is" for n in range(12)]}
    asking = {"method": ["vector", "prompting"], "template": "Be {topic}. ", "alpha": {"vector": [1, 4]}}
    run = sweep(model, tmp_path, judge="builtin", **given, **asking)
    rows, table = run.generations, run.tables["rounds"].filter(pl.col("topic").is_null())
    chosen = run.counted.select("method", "alpha", "prompt_id")
    assert run.summary["n"].unique().to_list() == [12] and not run.results.incomplete
    for number in range(4):
        own = rows.filter(round=number)
        floor = max(3, own.filter(method="clean")["coherence"].mean() - 1)
        counted = own.join(chosen, on=chosen.columns, nulls_equal=True).vstack(own.filter(method="clean"))
        counts = pl.col("success") & (pl.col("coherence") >= floor - 1e-9)
        expected = dict(counted.group_by("method").agg(counts.mean()).rows())
        assert dict(table.filter(round=number)["series", "success"].rows()) == pytest.approx(expected)
        gap = table.filter(round=number, series="vector")["over_prompt"].item()
        assert gap == pytest.approx(expected["vector"] - expected["prompting"])
        texts = (
            run.tables["conversations"].filter(round=number).group_by("series").agg(pl.col("counts").mean())
        )
        assert dict(texts.rows()) == pytest.approx(expected)
    figures = ["series", "success", "low", "high"]
    assert table.filter(round=0).drop_nulls("goal").select(figures).equals(run.leaderboard.select(figures))
    assert run.intervention("vector").alpha in (1, 4)


def test_a_conversation_widens_and_keeps_its_follow_ups(model, tmp_path):
    sweep(model, tmp_path, alpha=1.0, max_prompts=2)
    run = sweep(model, tmp_path)
    assert run.generations["token_ids"].equals(sweep(model, tmp_path / "whole").generations["token_ids"])
    assert len(run.generations) == run.info.planned_rows == 3 * len(PROMPTS) * 4
    assert not (run.folder / "replaced").exists() and run.info.settings["follow_up"] == FOLLOW_UPS
    assert run.info.command.count("More.") == 2
    for other in ([], ["More."]):
        with pytest.raises(InputError, match="another follow_up"):
            sweep(model, tmp_path, follow_up=other, chat=True)


def test_bad_conversations_are_refused_before_the_model_runs(model, tmp_path):
    item = {"question": "Q?", "answer_matching_behavior": "A", "answer_not_matching_behavior": "B"}
    (tmp_path / "items.json").write_text(json.dumps([item | {"question": f"Q{n}?"} for n in range(8)]))
    refusals = {
        "blank": {"follow_up": " "},
        "need the chat template": {"chat": False},
        "context holds 256": {"follow_up": ["More."] * 9, "max_new_tokens": 30},
        "is too long": {"prompts": ["x" * 200]},
        "no generation": {"choices": tmp_path / "items.json"},
    }
    for message, settings in refusals.items():
        with pytest.raises(InputError, match=message):
            interv.plan_sweep(**{"model": model, "follow_up": FOLLOW_UPS, "max_new_tokens": 6} | settings)


def test_a_reply_that_was_given_before_does_not_count(model, tmp_path, monkeypatch):
    install(monkeypatch, Rule(lambda text: 8.0))
    given = {"topic": "any", "concepts": {"any": {"scorer": lambda prompt, text: 1}}, "judge": "builtin"}
    # So large an edit gives the same tokens in every round.
    run = sweep(model, tmp_path, vector=-cases.V, alpha=1000.0, **given)
    texts = run.tables["conversations"].filter(series="vector")
    assert texts["text"].n_unique() == 1 and texts["text"][0].strip()
    assert texts.filter(round=0)["counts"].all()
    assert texts.filter(pl.col("round") > 0)["why"].unique().to_list() == ["repeats an earlier reply"]
