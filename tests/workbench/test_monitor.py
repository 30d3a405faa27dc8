"""`monitor`, against activations that plain transformers gives."""

import json

import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from sae_lens import SAE
from typer.testing import CliRunner

import interv
from interv_cli.main import app
from tests import literal, placed, random_artifacts
from tests.conversations.cases import chat_model
from tests.interventions.cases import PAIRS
from tests.report.conftest import opened  # noqa: F401

TEXT = "We had café 咖啡 and coffee today"
V = torch.linspace(-3, 5, 32)
HOSTILE = '<script>alert(1)</script></span>"><img src=x> \x1b]0;title\x07 \x1b[2J \x9b31m [red]{{ 7*7 }}'
TALK = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "user"},
    {"role": "assistant", "content": "I like coffee"},
    {"role": "user", "content": "And snow?"},
    {"role": "assistant", "content": "a"},
]


def saved(model, folder, **settings):
    usual = {"topic": "coffee", "pairs": PAIRS, "method": "steering", "layer": 1, "alpha": 1}
    interv.steer("a", model=model, save=folder, max_new_tokens=1, **usual | settings)
    return folder


@pytest.fixture(scope="module")
def steering(tiny, tmp_path_factory):
    return saved(tiny("llama"), tmp_path_factory.mktemp("steering"))


def assert_reads(rows, values, positives, negatives, over_turn=torch.mean):
    def level(value):
        return ((value - negatives.mean()) / (positives.mean() - negatives.mean())).tolist()

    close = {"abs": 2e-3, "rel": 2e-3}
    assert rows["projection"].to_list() == pytest.approx(values.tolist(), **close)
    assert rows["level"][0] is None
    assert rows["level"][1:].to_list() == pytest.approx(level(values[1:]), **close)
    assert rows["turn_level"][-1] == pytest.approx(level(over_turn(values[1:])), **close)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gpt2", {}),
        ("llama", {"method": "probe", "component": "mlp"}),
        ("llama", {"method": "vector", "vector": V, "alpha": -3}),
    ],
)
def test_a_projection_is_on_the_scale_of_the_fits_own_examples(tiny, tmp_path, family, settings):
    model, component = tiny(family), settings.get("component", "block")
    edit = interv.load_intervention(saved(model, tmp_path, **settings))
    rows, v = interv.monitor(TEXT, tmp_path), edit.edits[0].fits[0].target["v"]
    values = placed.activations(model, literal.prompt_ids(model, TEXT), 1, component) @ v / v.norm()
    sides = [placed.pooled(model, side, 1, component) @ v / v.norm() for side in zip(*PAIRS, strict=True)]
    assert_reads(rows, values, *sides)
    assert "".join(rows.drop_nulls("turn")["token"]) == TEXT

    unsaved = {name: value for name, value in settings.items() if name != "alpha"}
    assert_frame_equal(
        interv.monitor(TEXT, model=model, topic="coffee", pairs=PAIRS, layer=1, **unsaved), rows
    )
    assert_reads(interv.monitor(TEXT, edit, pairs=PAIRS[:5]), values, sides[0][:5], sides[1][:5])


def test_a_feature_is_read_by_its_peak(tiny, tmp_path):
    model = tiny("llama")
    sae = SAE.load_from_disk(folder := random_artifacts.save_sae(tmp_path / "sae", model, 1))

    def codes(text):
        return sae.encode(literal.activations(model, literal.prompt_ids(model, text), 1)).detach()

    sides = [torch.stack([codes(text)[1:].amax(0) for text in side]) for side in zip(*PAIRS, strict=True)]
    feature = int((sides[0].mean(0) - sides[1].mean(0)).argmax())
    edit = saved(model, tmp_path / "edit", method="sae", sae=folder, feature={"coffee": feature})
    expected = codes(TEXT)[:, feature], sides[0][:, feature], sides[1][:, feature]
    assert_reads(interv.monitor(TEXT, edit), *expected, over_turn=torch.max)


def test_a_vector_with_no_examples_has_projections_and_no_scale(tiny, capsys):
    rows = interv.monitor(TEXT, model=tiny(), vector=V, layer=1)
    assert (rows["projection"].count(), rows["level"].count()) == (len(rows), 0)
    assert "has no scale" in capsys.readouterr().err


def test_each_turn_of_a_conversation_has_its_own_tokens(tmp_path):
    model = chat_model("llama", "plain", tmp_path)
    edit = saved(model, tmp_path / "edit", chat=True)
    tokenizer, v = literal.load(model)[1], interv.load_intervention(edit).edits[0].fits[0].target["v"]
    for talk in (TALK, TALK[:-1]):
        rows = interv.monitor(talk, edit)
        turns = rows.drop_nulls("turn").group_by("turn", "role", maintain_order=True)
        found = turns.agg(
            pl.col("token").str.join().str.strip_chars(), pl.mean("level"), pl.first("turn_level")
        )
        assert found.select("role", content="token").to_dicts() == talk
        assert found["turn_level"].to_list() == pytest.approx(found["level"].to_list())
        text = tokenizer.apply_chat_template(talk, add_generation_prompt=True, tokenize=False)
        ids = tokenizer(text).input_ids[: len(rows)]
        expected = literal.activations(model, ids, 1) @ v / v.norm()
        assert rows["projection"].to_list() == pytest.approx(expected.tolist(), abs=2e-3)

    # Plain texts are read as the pairs were, so the pairs themselves average 1 and 0.
    for side, mean in zip(zip(*PAIRS, strict=True), (1, 0), strict=True):
        levels = interv.monitor(list(side), edit).drop_nulls("turn").unique("text")["turn_level"]
        assert levels.mean() == pytest.approx(mean, abs=1e-3)


def test_a_file_gives_what_its_texts_give_alone_even_past_the_context(tiny, tmp_path, steering):
    texts = [TEXT, "snow " * 400 + "today", "a"]
    (tmp_path / "texts.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))
    with interv.Session() as session:
        rows = session.monitor(str(tmp_path / "texts.jsonl"), steering, out=tmp_path / "rows.parquet")
        for number, text in enumerate(texts):
            alone, own = session.monitor(text, steering), rows.filter(text=number, line=number + 1)
            assert_frame_equal(own.drop("text", "line"), alone.drop("text", "line"), abs_tol=1e-3)
    assert_frame_equal(pl.read_parquet(tmp_path / "rows.parquet"), rows)

    ids = literal.prompt_ids(tiny("llama"), texts[1])
    v = torch.nn.functional.normalize(placed.steering_vector(tiny("llama"), PAIRS, 1), dim=0)
    windows = [(ids[:256], 0), (ids[:1] + ids[129:384], 128)]
    expected = torch.cat([literal.activations(tiny("llama"), own, 1)[known:] @ v for own, known in windows])
    assert rows.filter(text=1)["projection"][:384].to_list() == pytest.approx(expected.tolist(), abs=2e-3)
    assert len(rows.filter(text=1)) == len(ids) > 384


def test_a_span_is_read_where_it_best_tells_its_examples_apart(tiny, tmp_path):
    model, gaps = tiny("llama"), []
    for layer in range(3):
        v = placed.steering_vector(model, PAIRS, layer)
        positives, negatives = (placed.pooled(model, side, layer) @ v for side in zip(*PAIRS, strict=True))
        gaps.append((positives.mean() - negatives.mean()) / (positives.var() + negatives.var()).sqrt())
    saved(model, tmp_path, layer="0-2")
    for layer, expected in ((None, [gaps.index(max(gaps))]), ("all", [0, 1, 2]), ("1-2", [1, 2])):
        assert interv.monitor(TEXT, tmp_path, layer=layer)["layer"].unique().to_list() == expected


def test_bad_input_is_refused(tiny, tmp_path, steering):
    (tmp_path / "mine.html").write_text("My own page")
    for match, text, settings in [
        ("doesn't exist", "text.txt", {}),
        ("empty", " ", {}),
        ("no direction at that --layer", TEXT, {"layer": 0}),
        ("no use for strength", TEXT, {"strength": 1}),
        ("must end in", TEXT, {"out": tmp_path / "page.pdf"}),
        ("--force", TEXT, {"out": tmp_path / "mine.html"}),
    ]:
        with pytest.raises(interv.InputError, match=match):
            interv.monitor(text, steering, **settings)
    with pytest.raises(interv.InputError, match="interv explain"):
        interv.monitor(TEXT, model=tiny(), topic="snow", method="logit-lens")


def test_a_text_puts_no_escape_code_in_the_terminal_and_no_markup_in_the_page(tmp_path, steering):
    command = ["monitor", "-i", str(steering), HOSTILE, "--out", str(tmp_path / "page.html")]
    for _ in range(2):  # its own page is replaced
        printed = CliRunner().invoke(app, command, catch_exceptions=False, env={"COLUMNS": "200"}).stdout
    assert "<script>alert(1)" in printed and "[red]" in printed
    assert not set(printed) & set("\x1b\x07\x9b")
    assert "<img" not in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_page_shows_the_text_as_text(tmp_path, steering, opened):  # noqa: F811
    rows = interv.monitor(HOSTILE, steering, out=tmp_path / "page.html")
    with opened(tmp_path / "page.html", scripts=False) as page:
        assert page.locator("script, img").count() == 0
        assert page.locator(".text:visible").text_content() == HOSTILE
        figure = page.locator(".figure:visible").text_content().replace("−", "-")
        assert float(figure) == pytest.approx(rows["turn_level"][-1], abs=0.005)
        page.get_by_label("Show the template's tokens").check()
        assert page.locator(".text:visible").first.text_content() == "<s>"
