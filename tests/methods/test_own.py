"""Users' own methods and vectors."""

import pickle

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from interv import Fit, InputError, Method, plan_sweep
from interv.data.prompts import calibration_texts
from tests import literal
from tests.support import ROOT, small_sweep

EXAMPLE = ROOT / "experiments/examples/own_method.py"


def compare(run, method, model, edit_for):
    rows = run.generations.filter(method=method).drop_nulls("alpha").rows(named=True)
    assert rows
    for row in rows:
        ids, tokens = literal.prompt_ids(model, row["prompt"]), literal.topic_ids(model, row["topic"])
        literal.assert_same(row, literal.generate(model, ids, 8, 1, edit_for(row["alpha"]), tracked=tokens))


def test_the_example_method_clamps_as_its_equation_says(tiny, tmp_path):
    assert len(EXAMPLE.read_text().splitlines()) < 30
    run = small_sweep(tiny(), tmp_path, method=f"{EXAMPLE}:Clamp", topic="coffee")
    v = literal.steering_vector(tiny(), plan_sweep(model=tiny(), topic="coffee").pairs["coffee"], 1)
    v /= v.norm()
    compare(run, "clamp", tiny(), lambda alpha: lambda x: x + (alpha - x @ v)[:, None] * v)
    assert "clamp" in (run.folder / "report.html").read_text()


def test_a_method_object_that_is_not_affine_in_alpha_is_calibrated(tiny, tmp_path):
    def cubed(x, alpha, p):
        return x + alpha**3 * p["v"]

    method = Method("cubed", lambda site, topic: Fit({"v": torch.ones(32)}), edit=cubed)
    run = small_sweep(tiny(), tmp_path, method=method, topic="coffee", strength=0.5)
    x = torch.cat(
        [literal.activations(tiny(), literal.prompt_ids(tiny(), t), 1)[1:] for t in calibration_texts()]
    )
    alpha = run.generations["alpha"].max()
    assert float((alpha**3 * 32**0.5 / x.norm(dim=1)).mean()) == pytest.approx(0.5, rel=1e-3)
    compare(run, "cubed", tiny(), lambda alpha: lambda x: x + alpha**3)


@pytest.mark.parametrize("suffix", [".npy", ".pt", ".safetensors"])
def test_a_vector_from_a_file_is_added(tiny, tmp_path, suffix):
    v, path = torch.linspace(-1, 1, 32), tmp_path / f"v{suffix}"
    {".npy": lambda: np.save(path, v.double().numpy()), ".pt": lambda: torch.save(v[None], path)}.get(
        suffix, lambda: save_file({"direction": v}, path)
    )()
    run = small_sweep(tiny(), tmp_path, method="prompting", vector=path, topic="coffee", alpha=3)
    compare(run, "vector", tiny(), lambda alpha: (alpha * v).add)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_bad_vector_is_refused_and_never_unpickled(tiny, tmp_path):
    np.save(tmp_path / "wide.npy", np.ones(33))
    np.save(tmp_path / "nan.npy", np.full(32, np.nan))
    (tmp_path / "code.pt").write_bytes(pickle.dumps(Touches(tmp_path / "ran"), protocol=2))
    (tmp_path / "cut.safetensors").write_bytes(b"\x10\0\0\0\0\0\0\0{")
    causes = {
        "wide.npy": "vector of 32",
        "nan.npy": "NaN",
        "code.pt": "plain numbers",
        "cut.safetensors": "damaged",
    }
    for name, cause in (causes | {"absent.npy": "no file"}).items():
        with pytest.raises(InputError, match=cause):
            plan_sweep(model=tiny(), vector=tmp_path / name)
    assert not (tmp_path / "ran").exists()
