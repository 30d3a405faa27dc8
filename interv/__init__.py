"""Does an interpretability method really let you control a language model?"""

import importlib
from typing import Any

# Imported on first use, so that `--help` and reading a run don't wait for torch.
_PUBLIC = {
    "sweep": "engine.pipeline.sweep",
    "plan_sweep": "engine.pipeline.plan_sweep",
    "score": "rating.files.score",
    "blind_sample": "rating.sheets.blind_sample",
    "load": "run.load",
    "list_models": "workbench.listing.list_models",
    "write_report": "run.report",
    "tune": "workbench.tune.tune",
    "steer": "workbench.steer.steer",
    "explain": "workbench.explain.explain",
    "export": "workbench.export.export",
    "load_intervention": "workbench.intervention.load_intervention",
    "Intervention": "workbench.intervention.Intervention",
    "train_sae": "training.train_sae",
    "train_tuned_lens": "training.train_tuned_lens",
    "train_reft": "training.train_reft",
    "find_features": "workbench.features.find_features",
    "Run": "run.Run",
    "Spec": "spec.sweep.Spec",
    "Concept": "topics.Concept",
    "Method": "methods.base.Method",
    "Fit": "methods.base.Fit",
    "NotApplicable": "methods.base.NotApplicable",
    "InputError": "errors.InputError",
    "RunError": "errors.RunError",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'interv' has no attribute {name!r}")
    module, _, attribute = _PUBLIC[name].rpartition(".")
    return getattr(importlib.import_module(f"interv.{module}"), attribute)


def __dir__() -> list[str]:
    return __all__
