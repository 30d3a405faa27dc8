"""Every causal type that transformers has either matches plain hooks, or is refused as the docs say."""

import re
import warnings

import polars as pl
import pytest
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from interv.errors import InputError
from tests.models import families, hooks
from tests.support import ROOT, prompt_file, small_sweep

PROMPTS = ["a", "The coffee in San Francisco is the thing that my dogs like", "Today I"]
PAIRS = [(f"a dog like coffee {day}", f"The snow is the thing {day * 3}") for day in range(5)]
STEPS, LAYER, ALPHA = 5, 1, 3.0


def documented():
    """The types in the docs' table of refusals, each with its reason."""
    page = (ROOT / "docs" / "models.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (.+?) \| (`.+`) \|$", page.partition("### Refused")[2].partition("\n#")[0], re.M)
    return {kind: reason for reason, kinds in rows for kind in re.findall("`(.+?)`", kinds)}


def compare(folder, out, auto=transformers.AutoModelForCausalLM):
    settings = {"method": ["steering", "logit-lens"], "alpha": ALPHA, "layer": LAYER, "max_new_tokens": STEPS}
    concepts = {"coffee": {"pairs": PAIRS}}
    out.mkdir(exist_ok=True)
    run = small_sweep(folder, out, concepts=concepts, prompts=prompt_file(out, PROMPTS), **settings)

    model = auto.from_pretrained(folder, attn_implementation="eager").requires_grad_(False)
    encode, block = transformers.AutoTokenizer.from_pretrained(folder).encode, hooks.blocks(model)[LAYER]
    tracked, matrix = encode(" coffee"), model.get_output_embeddings().weight.T
    means = torch.stack(
        [hooks.mean_activation(model, block, encode(text)) for pair in PAIRS for text in pair]
    )
    vector, inverse = (means[::2] - means[1::2]).mean(0), torch.linalg.pinv(matrix)

    def lens(x):
        z = x @ matrix
        z[:, tracked] = ALPHA * z.max(1, keepdim=True).values
        return z @ inverse

    edits = {"clean": lambda x: x, "steering": lambda x: x + ALPHA * vector, "logit-lens": lens}
    rows, whole = run.generations.filter(pl.col("alpha").is_not_null() | (pl.col("method") == "clean")), 0
    for row in rows.iter_rows(named=True):
        edit, ids = edits[row["method"]], encode(row["prompt"])
        tokens, probability = hooks.generate(model, block, edit, ids, STEPS, tracked, stop=1)
        assert row["token_ids"][: len(tokens)] == tokens, row
        if probability is not None:
            whole += 1
            assert row["token_ids"] == tokens and row["token_prob"] == pytest.approx(
                probability, rel=2e-3, abs=0
            ), row
    assert len(rows) == 9 and whole >= 7
    assert rows["token_prob"].log().round(3).n_unique() > 6, "the edits did nothing"


@pytest.mark.slow
@pytest.mark.parametrize("kind", sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES))
def test_a_type_matches_plain_hooks_or_is_refused(kind, tmp_path):
    warnings.simplefilter("ignore")
    if kind in families.UNBUILT:
        pytest.skip("it has no small config")
    folder = families.save_model(kind, tmp_path / "model")
    if reason := documented().get(kind):
        with pytest.raises(InputError, match=f"(?i)of type .*: {re.escape(reason)}"):
            compare(folder, tmp_path)
    else:
        compare(folder, tmp_path)


def test_most_types_are_expected_to_match():
    matching = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.keys() - documented().keys() - families.UNBUILT
    named = "gemma3 gemma3_text phi phi3 olmo olmo2 gptj opt falcon granite gpt_oss mamba qwen3_5"
    assert len(matching) >= 80 and matching >= set(named.split())


@pytest.mark.parametrize("kind", ["gptj", "granite"])
def test_tuples_a_heads_bias_and_scaled_logits(kind, tmp_path):
    compare(families.save_model(kind, tmp_path / "model"), tmp_path)


@pytest.mark.slow
def test_a_wrapper_with_no_causal_class(tmp_path):
    auto = transformers.AutoModelForImageTextToText
    compare(families.save_model("mistral3", tmp_path / "model", auto), tmp_path, auto)
