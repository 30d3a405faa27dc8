"""What a job asks of the server's Python, which has neither interv nor the user's modules."""

import io
import pickle
import sys
import threading
from functools import partial
from types import SimpleNamespace

import pytest
import torch
import zstandard

from interv.backends.ndif import payload
from interv.errors import InputError, RunError
from interv.methods import REGISTRY, find_method, pseudoinverse
from interv.models.checkpoint import open_checkpoint
from interv.traces import calibrate, capture, distill, forced_tokens, generate, proof

# What NDIF allowed in February 2026: in a job's code, and then also while unpickling it.
ALLOWED = {
    "torch",
    "numpy",
    "einops",
    "collections",
    "math",
    "typing",
    "time",
    "operator",
    "_operator",
    "enum",
}
ALLOWED |= {"builtins", "copyreg", "cloudpickle", "nnsight"}

HELPERS = """
import json

def twice(x):
    return 2 * x

def thrice(x):
    return 3 * x

def unused():
    return json.dumps(1)
"""

OWN = """
import interv, own_helpers
from own_helpers import twice

def edit(x, alpha, p: interv.Fit):
    return twice(x) + own_helpers.thrice(alpha)

Own = interv.Method("own", lambda site, topic: None, edit=edit)
"""


@pytest.fixture(scope="module")
def model(tiny):
    return payload.weightless(open_checkpoint(tiny("llama")))


def dump(model, work):
    return payload.dump(model, work, {})


def unpack(request):
    """The job's work, and the packages that loading it imports."""
    packages = set()

    class Watching(pickle.Unpickler):
        def persistent_load(self, name):
            return None

        def find_class(self, module, name):
            packages.add(module.partition(".")[0])
            if name == "subimport":
                return lambda imported: packages.add(imported.partition(".")[0]) or sys.modules[imported]
            return super().find_class(module, name)

    _, (_, _, variables) = Watching(io.BytesIO(zstandard.decompress(request))).load()
    return variables["work"], packages


def test_the_client_holds_no_weights(model):
    assert {parameter.device.type for parameter in model._module.parameters()} == {"meta"}


def test_every_trace_and_method_needs_only_what_an_older_server_allows(model):
    traces = [
        generate.generate,
        calibrate.calibrate,
        capture.pooled,
        capture.gram,
        distill.fit_maps,
        pseudoinverse.invert,
        proof.prove,
        forced_tokens.divergences,
    ]
    methods = {name: find_method(name).functions for name in REGISTRY}
    _, packages = unpack(dump(model, [(trace, methods) for trace in traces]))
    assert "torch" in packages
    assert packages <= ALLOWED


@pytest.mark.parametrize("how", ["file", "import"])
def test_a_users_method_travels_with_the_helpers_that_it_uses(model, tmp_path, monkeypatch, how):
    (tmp_path / "own_helpers.py").write_text(HELPERS)
    (tmp_path / "own_method.py").write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path)
    method = find_method(
        f"{tmp_path / 'own_method.py'}:Own" if how == "file" else __import__("own_method").Own
    )
    work, packages = unpack(dump(model, [(method.edit, {})]))
    for name in ("own_helpers", "own_method"):
        sys.modules.pop(name, None)
    assert packages <= ALLOWED
    assert work[0][0](10, 1, None) == 23


def test_functions_travel_from_inside_any_object_with_their_closures_and_defaults(model):
    def factorial(n, one=lambda: 1):
        return n * factorial(n - 1) if n else one()

    held = SimpleNamespace(function=partial(torch.no_grad()(factorial), 4))
    work, _ = unpack(dump(model, [(capture.pooled, {"held": held})]))
    assert work[0][1]["held"].function() == 24


def test_nnsight_writes_the_request_and_its_failure_is_not_blamed_on_the_method(model, monkeypatch):
    def fail(tracer):
        raise pickle.PicklingError("Cannot write envoy")

    monkeypatch.setattr("nnsight.schema.request.RequestModel.serialize", fail)
    with pytest.raises(RunError, match="nnsight 0.8.* couldn't serialise a job .*Cannot write envoy"):
        dump(model, [(capture.pooled, {})])


def test_a_slice_leaves_its_storage_behind(model):
    whole = torch.randn(1000, 1000)
    request = dump(model, [(capture.pooled, {"row": whole[5], "shared": whole[6]})])
    assert len(request) < whole.nbytes / 20
    assert torch.equal(unpack(request)[0][0][1]["row"], whole[5])


class Table:
    pass


@pytest.mark.parametrize(
    ("value", "said"),
    [(Table(), "the class Table"), (eval("lambda x: x"), "source of <lambda>"), (threading.Lock(), "lock")],
)
def test_what_cannot_travel_is_named(model, value, said):
    with pytest.raises(InputError, match=said):
        dump(model, [(capture.pooled, {"shared": value})])
