"""The lenses' cut-off rule, against a full pseudoinverse of an ill-conditioned unembedding."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from interv.data.prompts import calibration_texts
from interv.methods import pseudoinverse
from tests import literal
from tests.random_artifacts import save_lens
from tests.support import save_tiny_model, small_sweep


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = save_tiny_model("llama", tmp_path_factory.mktemp("skewed"), tie_word_embeddings=False)
    weights = {name: tensor.clone() for name, tensor in load_file(Path(folder, "model.safetensors")).items()}
    left, _, right = torch.linalg.svd(weights["lm_head.weight"], full_matrices=False)
    weights["lm_head.weight"] = (left * torch.logspace(1, -5, 32)) @ right
    save_file(weights, Path(folder, "model.safetensors"), {"format": "pt"})
    return folder


def errors(model, lens):
    """The error with a cut-off, and the singular values over the largest."""
    matrix = literal.unembedding(model)[0].double()
    x = u = torch.cat(
        [literal.activations(model, literal.prompt_ids(model, text), 1)[1:] for text in calibration_texts()]
    ).double()
    if lens:
        state = torch.load(Path(lens, "params.pt"))
        matrix = torch.cat([torch.eye(32) + state["2.weight"].T, state["2.bias"][None]]).double() @ matrix
        u = torch.cat([x, torch.ones(len(x), 1)], 1)

    def error(cutoff):
        decoded = (u @ matrix @ torch.linalg.pinv(matrix, rtol=cutoff))[:, :32]
        return float(((decoded - x).norm(dim=1) / x.norm(dim=1)).mean())

    values = torch.linalg.svdvals(matrix)
    return error, values / values[0]


@pytest.mark.parametrize("method", ["logit-lens", "tuned-lens"])
def test_the_default_is_the_highest_cut_off_under_the_papers_that_loses_at_most_a_quarter(
    model, tmp_path, monkeypatch, method
):
    lens = save_lens(tmp_path / "lens", model) if method == "tuned-lens" else None
    error, singular = errors(model, lens)

    def sweep(name, cutoff):
        given = {"method": method, "tuned_lens": lens, "lens_cutoff": cutoff, "topic": "coffee"}
        run = small_sweep(model, tmp_path / name, alpha=2.0, max_prompts=1, max_new_tokens=4, **given)
        return run.info.fits[0].evidence, run.generations["token_ids"].to_list()

    (papers, _), (default, tokens) = sweep("paper", "paper"), sweep("default", None)
    assert papers["cutoff"] == torch.finfo(torch.float32).eps * literal.unembedding(model)[0].shape[1]
    for evidence in (papers, default):
        assert evidence["error"] == pytest.approx(error(evidence["cutoff"]), abs=2e-3)
    assert default["error"] <= 0.25 < papers["error"] and 0 < default["cutoff"] < papers["cutoff"]
    assert error(1.01 * float(singular[singular > default["cutoff"]].min())) > 0.25

    monkeypatch.setattr(pseudoinverse, "SMALL_BYTES", 0)  # and by its recipe, N is the same
    assert sweep("again", default["cutoff"]) == (default, tokens)
