from pathlib import Path

import numpy as np
import pytest

import interv
from interv import InputError
from interv.models.presets import find_preset
from interv.spec.sweep import make_spec


def spec_file(folder, text, encoding="utf-8"):
    (folder / "spec.toml").write_text(text, encoding=encoding)
    return folder / "spec.toml"


def test_flags_override_the_file_and_what_excludes_them(tmp_path):
    file = spec_file(tmp_path, 'model = "gpt2"\ntopic = "tea"\nalpha = [1, 2]\nseed = 3')
    spec = make_spec(file, remote="llama3-8b", strength=0.5)
    assert (spec.model, spec.remote, spec.alpha, spec.strength) == (None, "llama3-8b", [], [0.5])
    assert (spec.topic, spec.seed) == (["tea"], 3)


def test_a_spec_as_people_type_it_equals_a_clean_one(tmp_path):
    typed = 'Max-Prompts = 3\r\nMETHOD = ["Logit Lens", "logit_lens"]\r\nLayer = "ALL"\r\n'
    spec = make_spec(spec_file(tmp_path, typed, "utf-8-sig"))
    assert spec == make_spec(max_prompts=3, method="logit-lens", layer="all")


def test_input_files_are_relative_to_the_spec(tmp_path):
    text = (
        'prompts = "p.txt"\nmethod = ["m.py:Mine", "probe"]\nout = "run"\n[concepts.tea]\npairs = "tea.csv"'
    )
    spec = make_spec(spec_file(tmp_path, text))
    assert (spec.prompts, spec.concepts["tea"].pairs) == (tmp_path / "p.txt", tmp_path / "tea.csv")
    assert (spec.method, spec.out) == ([f"{tmp_path}/m.py:Mine", "probe"], Path("run"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("topics = ['tea']", "Did you mean 'topic'"),
        ("[concepts.tea]\nkeyword = ['tea']", "Did you mean 'keywords'"),
        ("topic = []", "topic is empty"),
        ("layer = 1.5", "layer can't be 1.5"),
        ("layer = '9-6'", "rising span"),
        ("layer = true", "layer can't be True"),
        ("strength = [0.1, nan]", "finite"),
        ("max_prompts = 1\nmax-prompts = 2", "twice"),
        ("topic = coffee", "line 1"),
        ("# nothing yet", "no settings"),
    ],
)
def test_a_mistake_in_a_spec_is_named(tmp_path, text, expected):
    with pytest.raises(InputError, match=expected):
        make_spec(spec_file(tmp_path, text))


def test_numpy_and_ranges_make_grids():
    spec = make_spec(strength=np.geomspace(0.1, 1.1, 7), layer=range(2))
    assert spec.layer == [0, 1]
    assert spec.strength == pytest.approx([0.1, 0.15, 0.22, 0.33, 0.5, 0.74, 1.1], abs=0.006)


def test_a_users_presets_extend_and_override(tmp_path, monkeypatch):
    text = '[Mine]\ncheckpoints = ["lab/model"]\nlayer = 4\n[gpt2]\nlayer = 6'
    monkeypatch.setenv("INTERV_PRESETS", str(spec_file(tmp_path, text)))
    assert find_preset("mine").checkpoints == ["lab/model"] and find_preset("lab/model").layer == 4
    assert (find_preset("gpt2").checkpoints, find_preset("gpt2").layer) == (["openai-community/gpt2"], 6)
    assert find_preset("llama3-8b").layer == 25


def test_a_plan_prints_as_a_summary(tiny):
    plan = interv.plan_sweep(model=tiny(), method=["steering", "prompting"], topic="snow", max_prompts=3)
    assert str(plan).splitlines()[1:4] == [
        "Methods: clean, steering, prompting",
        "Topics: snow",
        "Prompts: 3",
    ]
    assert f"Rows: {plan.rows}" in str(plan) and len(str(plan)) < 300
