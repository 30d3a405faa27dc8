"""The methods, one to a file. `base` has the interface that they share."""

import importlib

from interv._util.plugins import load_object
from interv.errors import InputError
from interv.methods.base import Method

PROMPTING = "prompting"  # it changes the prompt and no activation, so it isn't a `Method`
CLEAN = "clean"

# Modules by method name, so that checking a name doesn't import torch.
REGISTRY = {
    "logit-lens": "logit_lens",
    "tuned-lens": "tuned_lens",
    "sae": "sae",
    "probe": "probe",
    "steering": "steering",
    "reft-r1": "reft",
    "logit-bias": "logit_bias",
    "random": "random_direction",
    "vector": "vector",
}


def find_method(given: str | Method) -> Method:
    """A built-in method by name, or a user's own as `file.py:Name` or the object itself."""
    if isinstance(given, str) and given in REGISTRY:
        return importlib.import_module(f"{__name__}.{REGISTRY[given]}").METHOD
    method = load_object(given) if isinstance(given, str) else given
    if not isinstance(method, Method):
        raise InputError(f"{given} isn't an interv.Method. Define it as Method(name, fit, ...).")
    if method.name in (*REGISTRY, PROMPTING, CLEAN, "all") or not method.name.strip():
        raise InputError(f"Your method can't be called {method.name!r}. Give it a name of its own.")
    return method
