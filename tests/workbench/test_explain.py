import pytest
import torch
from typer.testing import CliRunner

from interv import explain
from interv.errors import InputError
from interv_cli.main import app
from tests import literal
from tests.random_artifacts import save_lens, save_sae
from tests.support import cli

TEXT = "The coffee in San Francisco"


def assert_top(rows, z, positive=False):
    for position, expected in enumerate(z):
        values, features = expected.topk(3)
        kept = values > 0 if positive else torch.ones(3, dtype=torch.bool)
        found = rows.filter(position=position).drop_nulls("feature")
        assert found["feature"].to_list() == features[kept].tolist()
        assert found["value"].to_list() == pytest.approx(values[kept].tolist(), abs=1e-3)


def test_lenses_rank_tokens_as_their_equations_do(tiny, tmp_path):
    model = tiny("llama")
    lens = save_lens(tmp_path, model)
    rows = explain(
        TEXT, model=model, method=["logit-lens", "tuned-lens"], tuned_lens=lens, layer=[0, 1], top=3
    )
    state, (matrix, _) = torch.load(tmp_path / "params.pt"), literal.unembedding(model)
    for layer in (0, 1):
        x = literal.activations(model, literal.prompt_ids(model, TEXT), layer)
        translated = x + x @ state[f"{layer + 1}.weight"].T + state[f"{layer + 1}.bias"]
        assert_top(rows.filter(method="logit-lens", layer=layer), x @ matrix)
        assert_top(rows.filter(method="tuned-lens", layer=layer), translated @ matrix)
    assert "".join(rows.filter(method="logit-lens", layer=0, rank=1)["token"]) == "<s>" + TEXT


def test_with_the_norm_the_last_layers_lens_is_the_models_own_prediction(tiny):
    logits = literal.load(tiny())[0](torch.tensor([literal.prompt_ids(tiny(), TEXT)])).logits[0]
    assert_top(explain(TEXT, model=tiny(), layer=2, top=3, norm=True), logits)


def test_an_sae_shows_the_active_features_that_sae_lens_finds_after_its_bos(tiny, tmp_path):
    from sae_lens import SAE

    save_sae(tmp_path, tiny(), 1, "topk", k=2, metadata={"prepend_bos": True})
    x = literal.activations(tiny(), literal.prompt_ids(tiny(), TEXT, bos=True), 1)
    rows = explain(TEXT, model=tiny(), sae=tmp_path, top=3)
    assert_top(rows, SAE.load_from_disk(tmp_path).encode(x).detach(), positive=True)
    assert rows["rank"].max() == 2


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("", {}, "empty"),
        ("a b" * 200, {}, "context holds 256"),
        ("a", {"top": 0}, "--top"),
        ("a", {"method": "probe"}, "dictionary"),
    ],
)
def test_bad_input_names_its_cause(tiny, text, settings, message):
    with pytest.raises(InputError, match=message):
        explain(text, model=tiny(), **settings)


def test_the_command_prints_a_line_for_each_token(tiny):
    done = cli("explain", "a\x1b coffee", "--model", tiny(), "--top", 2)
    title, *lines = done.stdout.strip().splitlines()
    assert title == "logit-lens at layer 2" and "\x1b" not in done.stdout
    assert len(lines) == 3 and lines[2].split()[:3] == ["2", "'", "coffee'"]
    assert "--norm" in done.stderr


def test_a_chat_templates_tokens_are_hidden_unless_asked_for(tiny):
    rows = explain("coffee in snow", model=tiny(), chat=True, top=1)
    assert "".join(rows.filter(template=False)["token"]).strip() == "coffee in snow"
    command = ["explain", "coffee in snow", "--model", tiny(), "--chat", "--norm"]
    for flags, shown in ([], rows.filter(template=False)), (["--show-template"], rows):
        done = CliRunner().invoke(app, command + flags)
        assert [int(line.split()[0]) for line in done.stdout.strip().splitlines()[1:]] == list(
            shown["position"]
        )
        assert "--norm" not in done.stderr
