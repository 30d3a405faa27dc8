import runpy

import nnsight
import pytest
import torch

from interv import steer
from interv.errors import InputError
from interv.interventions.intervention import load_intervention
from tests import literal
from tests.support import PROMPTS, ROOT, save_tiny_model

STEPS = 8
GREEDY = {"max_new_tokens": STEPS, "min_new_tokens": STEPS, "do_sample": False}


def user_model(folder):
    return nnsight.TransformersModel(folder, task="text-generation", dispatch=True, device="cpu")


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gpt2", {"method": "logit-lens", "alpha": 3}),
        ("llama", {"method": "logit-lens", "alpha": 25, "schedule": "until-hit", "keep_error": True}),
        ("llama", {"method": "logit-lens", "alpha": 25, "schedule": "ramp", "keep_error": True}),
        ("llama", {"method": "random", "strength": 1, "positions": "all"}),
        ("gpt2", {"method": "logit-lens", "alpha": 25, "schedule": "ramp", "layer": "1-2"}),
        ("gpt2", {"method": "logit-bias", "alpha": 20, "schedule": "until-hit"}),
    ],
)
def test_the_users_own_trace_gives_the_engines_tokens(tiny, tmp_path, family, settings):
    common = {"model": tiny(family), "topic": "San Francisco", "layer": 1, "max_new_tokens": STEPS}
    rows = steer(PROMPTS, save=tmp_path, **common | settings)
    steered = rows[1::2]
    assert steered["token_ids"].to_list() != rows[::2, "token_ids"].to_list()
    assert "schedule" not in settings or steered["success"].any()

    model = user_model(tiny(family))
    apply = load_intervention(tmp_path).bind(model)
    for _ in range(2):  # a second trace starts afresh
        with model.generate(PROMPTS, **GREEDY) as tracer:
            for step in tracer.iter[:STEPS]:
                apply(step)
            ids = nnsight.save(tracer.result)
        for own, expected in zip(ids[:, -STEPS:].tolist(), steered["token_ids"].to_list(), strict=True):
            assert own[: len(expected) - 1] == expected[:-1]


def test_a_single_pass_can_read_layers_on_both_sides_of_the_edit(tiny, tmp_path):
    steer("a", model=tiny(), topic="snow", method="random", layer=1, alpha=5, save=tmp_path, max_new_tokens=1)
    saved, model = load_intervention(tmp_path), user_model(tiny())
    apply = saved.bind(model)
    with model.trace(PROMPTS[1]):
        before = nnsight.save(model.transformer.h[0].output)
        apply(0)
        after = nnsight.save(model.transformer.h[2].input)
    ids = literal.prompt_ids(tiny(), PROMPTS[1])
    expected = literal.activations(tiny(), ids, 1).clone()
    expected[-1] += 5 * saved.edits[0].fits[0].target["v"]
    torch.testing.assert_close(before[0], literal.activations(tiny(), ids, 0), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(after[0], expected, atol=1e-4, rtol=1e-4)

    with pytest.raises(InputError, match="fitted on"):
        saved.bind(user_model(tiny("llama")))


def test_until_hit_refuses_a_skipped_step(tiny, tmp_path):
    steer("a", model=tiny(), topic="snow", alpha=2, schedule="until-hit", save=tmp_path, max_new_tokens=1)
    model = user_model(tiny())
    apply = load_intervention(tmp_path).bind(model)
    with pytest.raises(ValueError, match="every step in order"):  # noqa: SIM117
        with model.generate("a", **GREEDY) as tracer:
            for step in tracer.iter[[0, 2]]:
                apply(step)


@pytest.mark.parametrize("start", [0, 2, -3])
def test_a_single_pass_edits_a_span_from_any_position_of_each_padded_prompt(tiny, tmp_path, start):
    vectors = {layer: torch.linspace(-1, layer, 32) for layer in (0, 1)}
    steer("a", model=tiny(), topic="snow", vector=vectors, alpha=2, save=tmp_path, max_new_tokens=1)
    model = user_model(tiny())
    apply = load_intervention(tmp_path).bind(model, start=start)
    with model.trace(PROMPTS[1:]):
        apply(0)
        after = nnsight.save(model.transformer.h[2].input)

    def add(layer):
        def hook(_, __, output):
            output[:, start:] += 2 * vectors[layer]

        return literal.blocks(literal.load(tiny())[0])[layer].register_forward_hook(hook)

    for row, prompt in zip(after, PROMPTS[1:], strict=True):
        with add(0), add(1):
            expected = literal.activations(tiny(), literal.prompt_ids(tiny(), prompt), 1)
        torch.testing.assert_close(row[-len(expected) :], expected, atol=1e-4, rtol=1e-4)


def test_the_manuals_example_works_when_the_reply_ends_early(tmp_path):
    folder = save_tiny_model("gpt2", tmp_path / "model", eos_token_id=list(range(1, 200)))
    rows = steer(PROMPTS[1], model=folder, topic="snow", method="random", alpha=9, save=tmp_path / "edit")
    page = (ROOT / "docs/own-code.md").read_text(encoding="utf-8")
    example = tmp_path / "example.py"  # nnsight reads a trace's source
    example.write_text(page[page.index("apply = edit.bind") :].partition("```")[0])
    given = {"nnsight": nnsight, "model": user_model(folder), "edit": load_intervention(tmp_path / "edit")}
    ids = runpy.run_path(str(example), given)["ids"][0].tolist()
    expected = rows["token_ids"][1].to_list()
    assert len(expected) < 30 and ids == literal.prompt_ids(folder, PROMPTS[1]) + expected
