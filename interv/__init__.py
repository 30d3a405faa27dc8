"""Does an interpretability method really let you control a language model?"""

import importlib
from typing import TYPE_CHECKING, Any

# Imported on first use, so that `--help` and reading a run don't wait for torch.
_PUBLIC = {
    "session": (
        "Session",
        "sweep",
        "plan_sweep",
        "steer",
        "chat",
        "explain",
        "monitor",
        "tune",
        "export",
        "find_features",
    ),
    "rating.files": ("score",),
    "rating.sheets": ("blind_sample",),
    "run": ("Run", "load", "write_report"),
    "workbench.models": ("list_models",),
    "workbench.publish": ("publish",),
    "interventions.intervention": ("Intervention", "load_intervention"),
    "training.commands": ("train_sae", "train_tuned_lens", "train_reft"),
    "spec.sweep": ("Spec",),
    "topics": ("Concept", "Topic"),
    "methods.site": ("Site",),
    "methods.base": ("Method", "Fit", "Features"),
    "errors": ("InputError", "RunError", "NotApplicable"),
}

if TYPE_CHECKING:
    from interv.errors import InputError, NotApplicable, RunError
    from interv.interventions.intervention import Intervention, load_intervention
    from interv.methods.base import Features, Fit, Method
    from interv.methods.site import Site
    from interv.rating.files import score
    from interv.rating.sheets import blind_sample
    from interv.run import Run, load, write_report
    from interv.session import (
        Session,
        chat,
        explain,
        export,
        find_features,
        monitor,
        plan_sweep,
        steer,
        sweep,
        tune,
    )
    from interv.spec.sweep import Spec
    from interv.topics import Concept, Topic
    from interv.training.commands import train_reft, train_sae, train_tuned_lens
    from interv.workbench.models import list_models
    from interv.workbench.publish import publish
else:
    __all__ = [name for names in _PUBLIC.values() for name in names]

    def __getattr__(name: str) -> Any:
        for module, names in _PUBLIC.items():
            if name in names:
                return getattr(importlib.import_module(f"interv.{module}"), name)
        raise AttributeError(f"module 'interv' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
