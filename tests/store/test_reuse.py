"""A folder and a cache that are used again give what fresh ones give, whatever has changed."""

import functools
import random
import shutil
from types import SimpleNamespace

import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from transformers import AutoModelForCausalLM

import interv
from interv import Fit, InputError, Method
from interv.engine.replay import Rounding
from interv.methods import steering
from interv.store.writer import Store
from tests import literal
from tests.behaviours.items import ITEMS
from tests.support import PROMPTS, prompt_file, save_tiny_model, small_sweep

PAIRS = [(f"We had tea on day {day} of it", f"We saw rain at {day} pm") for day in range(6)]


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """`fresh(sweep)` calls `sweep(folder)` with a new folder and an empty cache."""

    def call(sweep):
        with monkeypatch.context() as patch:
            patch.setenv("INTERV_CACHE", str(tmp_path / "empty"))
            run = sweep(tmp_path / "fresh")
        for used in ("empty", "fresh"):
            shutil.rmtree(tmp_path / used, ignore_errors=True)
        return run

    return call


def assert_same(run, expected):
    assert_frame_equal(run.generations, expected.generations, abs_tol=1e-4, rel_tol=1e-4)
    assert_frame_equal(run.summary["kl", "accuracy"], expected.summary["kl", "accuracy"], abs_tol=1e-4)
    assert [ladder.doses for ladder in run.info.ladders] == [ladder.doses for ladder in expected.info.ladders]
    assert run.info.planned_rows == len(run.generations)


def linear(site, topic):
    return Fit({"v": torch.linspace(-1, 1, 32)})


class World:
    """All that a sweep depends on. The user's code reads it through objects that show nothing of it."""

    def __init__(self, folder):
        self.model = save_tiny_model("gpt2", folder / "model")
        self.hidden = SimpleNamespace(gain=1.0, tilt=0.0, share=1.0, letter="a", scored="e")
        self.prompts, self.keywords, self.unrelated = list(PROMPTS), ["the"], ["A cat sat", "Rain fell"]
        self.settings = {}

    def sweep(self, folder):
        hidden = self.hidden

        def fit(site, topic):
            return Fit({"v": torch.linspace(-1, 1, 32) + hidden.tilt})

        def fade(step):
            return hidden.share**step

        concepts = {
            "word": {"keywords": self.keywords, "tokens": ["coffee"]},
            "letter": {"detector": lambda text: hidden.letter in text, "tokens": ["dog"]},
            "graded": {"scorer": lambda prompt, text: min(1, text.count(hidden.scored) / 3)},
        }
        settings = {
            "method": [Method("mine", fit, edit=lambda x, alpha, p: x + hidden.gain * alpha * p["v"])],
            "schedule": fade,
            "concepts": concepts,
            "prompts": self.prompts,
            "strength": None,
            "max_new_tokens": 4,
            "side_effects": True,
            "unrelated": self.unrelated,
            "questions": [("One and one is", "2")],
        }
        return small_sweep(self.model, folder, **settings | self.settings)


CHANGES = {
    "edit": lambda world, r: setattr(world.hidden, "gain", r.uniform(1.1, 5)),
    "fit": lambda world, r: setattr(world.hidden, "tilt", r.uniform(0.02, 1)),
    "schedule": lambda world, r: setattr(world.hidden, "share", r.uniform(0.2, 0.9)),
    "detector": lambda world, r: setattr(world.hidden, "letter", r.choice("ino")),
    "scorer": lambda world, r: setattr(world.hidden, "scored", r.choice("ost")),
    "keywords": lambda world, r: setattr(world, "keywords", [r.choice(["coffee", "dog", "snow"])]),
    "prompts": lambda world, r: world.prompts.append(f"On day {r.randrange(99)} we"),
    "unrelated": lambda world, r: world.unrelated.__setitem__(0, f"At {r.randrange(9)} the"),
    "weights": lambda world, r: save_tiny_model("gpt2", world.model, seed=r.randrange(1, 99)),
    "length": lambda world, r: world.settings.update(max_new_tokens=r.choice([3, 5])),
    "seed": lambda world, r: world.settings.update(seed=r.randrange(1, 99)),
}
REFUSED = {"weights", "length", "seed", "keywords"}  # a schedule may have watched the keywords


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_after_any_one_change_a_used_folder_and_cache_give_what_fresh_ones_do(tmp_path, fresh, seed):
    world, generator, folder = World(tmp_path), random.Random(seed), tmp_path / "used"
    world.sweep(folder)
    for kind in generator.sample(sorted(CHANGES), len(CHANGES)):
        CHANGES[kind](world, generator)
        if kind in REFUSED:
            with pytest.raises(InputError, match="was made with another|watched other keywords"):
                world.sweep(folder)
            folder = tmp_path / kind
        assert_same(world.sweep(folder), fresh(world.sweep))


class Cached:
    def __init__(self, file):
        self.file = file

    @functools.cached_property
    def prefix(self):
        return ""

    def __call__(self, prompt, text):
        return float(self.file.read_text() in self.prefix + text)


def test_a_scorer_that_reads_a_file_is_run_and_checked_again(tiny, tmp_path):
    def sweep(word, folder):
        (tmp_path / "word").write_text(word)
        given = {"scorer": Cached(tmp_path / "word"), "topic": "tea", "pairs": PAIRS, "method": "random"}
        return small_sweep(tiny(), tmp_path / folder, **given).generations

    first, second = sweep("tea", "a"), sweep("o", "a")
    assert (
        second["success"].to_list() == ["o" in text for text in second["text"]] != first["success"].to_list()
    )
    with pytest.raises(InputError, match="AUC is 0.00"):
        sweep("rain", "b")


def test_no_alpha_of_a_users_method_comes_from_the_cache(tiny, tmp_path):
    hidden = SimpleNamespace(k=1)
    method = Method("mine", linear, edit=lambda x, alpha, p: x + hidden.k * alpha * p["v"])
    alphas = []
    for hidden.k, folder in ((1, "a"), (5, "b"), (2, "a")):
        run = small_sweep(tiny(), tmp_path / folder, method=method, topic="tea", strength=0.5)
        alphas.append(run.generations["alpha"].max() * hidden.k)
    assert alphas == pytest.approx([alphas[0]] * 3, rel=1e-4)


def test_an_adapters_folder_is_refused_once_its_base_has_other_weights(tmp_path):
    import peft

    base = save_tiny_model("llama", tmp_path / "base")
    config = peft.LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False)
    peft.get_peft_model(AutoModelForCausalLM.from_pretrained(base), config).save_pretrained(tmp_path / "lora")
    settings = {"method": "random", "prompts": prompt_file(tmp_path)}
    small_sweep(tmp_path / "lora", tmp_path, **settings)
    save_tiny_model("llama", base, seed=1)
    with pytest.raises(InputError, match="model revision"):
        small_sweep(tmp_path / "lora", tmp_path, **settings)


def test_a_session_records_the_revision_of_the_weights_that_ran(tmp_path, fresh):
    model = save_tiny_model("gpt2", tmp_path / "model")
    settings = {"method": "steering", "topic": "tea", "strength": 0.5, "prompts": PROMPTS, "judge": "none"}
    settings |= {"max_new_tokens": 3, "side_effects": False}
    with interv.Session(model) as session:
        session.plan_sweep(**settings)
        save_tiny_model("gpt2", model, seed=1)
        run = session.sweep(**settings, out=tmp_path / "run")
    expected = fresh(lambda folder: interv.sweep(model=model, **settings, out=folder))
    assert run.info.model.revision == expected.info.model.revision
    assert_same(run, expected)


def test_a_hook_that_changes_gives_new_rows_and_new_readings(tiny, tmp_path, fresh):
    model, hidden = AutoModelForCausalLM.from_pretrained(tiny()), SimpleNamespace(shift=0.0)

    def later_positions(_, positions, output):  # no short trial text can show what it does
        return output + hidden.shift * torch.linspace(-1, 1, 32) * (positions[0][..., None] > 15)

    model.transformer.wpe.register_forward_hook(later_positions)

    def sweep(folder):
        return small_sweep(model, folder, method="steering", topic="tea", prompts=PROMPTS[1:])

    before, hidden.shift = sweep(tmp_path), 3.0
    after = sweep(tmp_path)
    assert not after.generations.equals(before.generations)
    assert_same(after, fresh(sweep))


@pytest.mark.parametrize("part", ["fit", "edit"])
def test_a_later_fix_to_a_built_in_method_makes_its_rows_again(tiny, tmp_path, monkeypatch, fresh, part):
    settings = {
        "method": ["steering", "random"],
        "topic": "tea",
        "alpha": 3,
        "prompts": prompt_file(tmp_path),
    }
    before = small_sweep(tiny(), tmp_path, **settings)
    fixes = {"fit": linear, "edit": lambda x, alpha, p: x - alpha * p["v"]}
    monkeypatch.setitem(vars(steering.METHOD), part, fixes[part])
    monkeypatch.setattr("interv.engine.keys.library_key", lambda: "a later release")
    after = small_sweep(tiny(), tmp_path, **settings)
    assert_same(after, fresh(lambda folder: small_sweep(tiny(), folder, **settings)))
    replaced = interv.load(after.folder / "replaced/1").generations
    assert_frame_equal(replaced, before.generations.filter(pl.col("method") != "random"))


@pytest.mark.parametrize("settings", [{"dtype": "bfloat16"}, {"temperature": 1.0, "samples": 2}])
def test_rounding_and_sampling_are_not_taken_for_a_change(tiny, tmp_path, monkeypatch, settings):
    given = {"method": [Method("mine", linear), "logit-lens"], "max_new_tokens": 30, **settings}
    small_sweep(tiny("llama"), tmp_path, **given)
    monkeypatch.setattr(Store, "add_batch", lambda *_: pytest.fail("a row was generated again"))
    assert not (small_sweep(tiny("llama"), tmp_path, batch_size=3, **given).folder / "replaced").exists()


def test_topics_whose_clean_texts_took_different_near_ties_are_not_taken_for_a_change(
    tiny, tmp_path, monkeypatch
):
    given = {"method": "random", "topic": ["coffee", "snow"]}
    run = small_sweep(tiny("llama"), tmp_path, **given)
    # With this much rounding, any text is a near tie. Snow's clean texts become those of an edit.
    monkeypatch.setattr("interv.engine.replay.rounding", lambda _: Rounding(1e-3, 1e9, 1e3))
    rows, moved = run.generations, (pl.col("method") == "clean") & (pl.col("topic") == "snow")
    other = rows.filter(method="random", topic="snow", strength=1.5)
    changed = rows.filter(moved).with_columns(other["token_ids"], other["text"])
    assert not changed["text"].equals(rows.filter(moved)["text"])
    pl.concat([rows.filter(~moved), changed]).write_parquet(run.folder / "generations.parquet")
    assert not (small_sweep(tiny("llama"), tmp_path, batch_size=3, **given).folder / "replaced").exists()


def test_another_kl_budget_gives_the_doses_of_a_new_folder(tiny, tmp_path, fresh):
    def sweep(folder, budget=1.0):
        given = {"choices": ITEMS, "prompts": None, "strength": None, "max_new_tokens": 2}
        return small_sweep(tiny(), folder, method="steering", kl_budget=budget, **given)

    before, after = sweep(tmp_path, 0.001), sweep(tmp_path)
    assert after.generations["strength"].max() > 5 * before.generations["strength"].max()
    assert_same(after, fresh(sweep))


def test_a_decoder_that_depends_on_the_topic_has_each_topics_own_unedited_rows(tiny, tmp_path):
    def fit(site, topic):
        return Fit({"v": torch.ones(32), "gain": torch.tensor([float(len(topic.name))])})

    method = Method("mine", fit, decode=lambda z, p: z * p["gain"] / 3)
    rows = small_sweep(tiny(), tmp_path, method=method, topic=["tea", "coffee"], alpha=1).generations
    unedited = rows.filter(pl.col("goal").is_null(), method="mine").to_dicts()
    assert len(unedited) == 2 * len(PROMPTS)
    for row in unedited:
        ids, tracked = literal.prompt_ids(tiny(), row["prompt"]), literal.topic_ids(tiny(), row["topic"])
        scale = functools.partial(torch.mul, other=len(row["topic"]) / 3)
        literal.assert_same(row, literal.generate(tiny(), ids, 8, 1, scale, tracked=tracked))


def test_a_method_file_may_import_everything(tiny, tmp_path):
    source = "import torch\nfrom interv import *\nM = Method('m', lambda s, t: Fit({'v': torch.ones(32)}))\n"
    (tmp_path / "m.py").write_text(source)
    assert "m" in small_sweep(tiny(), tmp_path, method=f"{tmp_path}/m.py:M").generations["method"]
