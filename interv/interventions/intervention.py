"""The one value that is swept, steered with, tuned, saved, bound and exported."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from numbers import Real
from pathlib import Path
from typing import Any

from pydantic import InstanceOf

from interv.errors import InputError
from interv.interventions import files
from interv.interventions.edit import Edit
from interv.interventions.origin import Origin
from interv.methods.base import Method


class Intervention(Origin, frozen=True):
    """Edits that are applied together, and where they came from. With no edits, it is the clean model."""

    edits: tuple[InstanceOf[Edit], ...] = ()
    name: str | None = None  # on a leaderboard; a saved one has its folder's

    def __add__(self, other: Intervention) -> Intervention:
        """Both, in one pass. Where they edit the same site, this one goes first."""
        if not isinstance(other, Intervention):
            return NotImplemented
        if self.model and other.model and self.model.revision != other.model.revision:
            raise InputError(
                f"{self.title} and {other.title} were fitted on different models, so they can't be added."
            )
        for setting in ("chat", "system", "thinking", "bos"):
            if getattr(self, setting) != getattr(other, setting):
                raise InputError(
                    f"{self.title} and {other.title} differ in {setting}, so no prompt suits both. Make them "
                    "with the same setting."
                )
        both = {
            "searched": tuple(sorted({*self.searched, *other.searched})),
            "max_new_tokens": max(self.max_new_tokens, other.max_new_tokens),
        }
        return self._derived(self.edits + other.edits, f"{self.title} + {other.title}").model_copy(
            update=both
        )

    def __radd__(self, other: int) -> Intervention:
        return self if other == 0 else NotImplemented  # `sum` starts from 0

    def __mul__(self, factor: float) -> Intervention:
        """With `factor` times each edit's change to x. A negative factor turns its goal around."""
        if not isinstance(factor, Real):
            return NotImplemented
        if not math.isfinite(factor) or not all(edit.traced for edit in self.edits):
            raise InputError(f"{self.title} can't be scaled by {factor}. Scale an edit, by a finite number.")
        name = f"{factor:g} × ({self.title})" if len(self.edits) > 1 else f"{factor:g} × {self.title}"
        return self._derived([edit.scaled(float(factor)) for edit in self.edits], name)

    __rmul__ = __mul__

    def __neg__(self) -> Intervention:
        return self * -1

    def __sub__(self, other: Intervention) -> Intervention:
        return self + -other

    def _derived(self, edits: Iterable[Edit], name: str) -> Intervention:
        """What was measured of its parts doesn't hold for it."""
        return self.with_edits(edits).model_copy(update={"name": name, "held_out": None, "search": None})

    @property
    def title(self) -> str:
        return self.name or " + ".join(f"{edit.method.name} for {edit.topic.name}" for edit in self.edits)

    def with_edits(self, edits: Iterable[Edit]) -> Intervention:
        return self.model_copy(update={"edits": tuple(edits)})

    @property
    def method(self) -> str:
        return " + ".join(dict.fromkeys(edit.method.name for edit in self.edits)) or "clean"

    @property
    def layers(self) -> tuple[int, ...]:
        return tuple(sorted({layer for edit in self.edits for layer in edit.layers}))

    @property
    def alpha(self) -> float | None:
        """Of its edit, if it has just one."""
        return self.edits[0].columns["alpha"] if len(self.edits) == 1 else None

    @property
    def strength(self) -> float | None:
        return self.edits[0].columns["strength"] if len(self.edits) == 1 else None

    def on(
        self,
        model: Any,
        *,
        prompt_length: int | Sequence[int] | None = None,
        tokenizer: Any = None,
        allow_transfer: bool = False,
    ) -> AbstractContextManager[None]:
        """Edit a transformers or peft model inside a `with` block, and then leave it as it was.

        with intervention.on(model):
            model.generate(**inputs)

        A forward pass takes its text as a prompt. To score a reply too, say how many of each row's tokens
        are the prompt with `prompt_length`. `tokenizer` is for a model whose own can't be found.
        """
        from interv.interventions.bind import on

        return on(self, self.edits, model, tokenizer, prompt_length, allow_transfer)

    def bind(
        self, model: Any, *, start: int | None = None, allow_transfer: bool = False
    ) -> Callable[..., None]:
        """Check an nnsight model, and return `apply(step)`, to call at each step of your own trace.

        apply = intervention.bind(model)
        with model.generate(prompt, max_new_tokens=30) as tracer:
            for step in tracer.iter[:30]:
                apply(step)

        With `start`, here or as `apply(0, start=...)`, step 0 edits from that token of each prompt on.
        """
        from interv.interventions.bind import bind

        return bind(self, self.edits, model, start, allow_transfer)

    def save(self, folder: str | Path, *, force: bool = False) -> Path:
        """Another intervention in the folder is replaced only with `force`."""
        return files.write(Path(folder).expanduser(), self, self.edits, force)


def load_intervention(
    path: str | Path,
    *,
    method: str | Method | Iterable[str | Method] | None = None,
    schedule: str | Callable[..., Any] | None = None,
) -> Intervention:
    """Read a saved intervention's folder. Your own non-additive `method`, or `schedule`, is needed again."""
    methods = [method] if isinstance(method, str | Method) else list(method or ())
    path = Path(path).expanduser()
    folder = path.parent if path.name in (files.SETTINGS, files.TENSORS) else path
    origin, edits = files.read(folder, methods, schedule)
    return Intervention(**dict(origin), edits=edits, name=folder.resolve().name)
