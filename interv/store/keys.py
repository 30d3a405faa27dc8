"""Whether new rows belong with a folder's old ones, and how their records combine.

An identity maps each result-affecting setting to its value. A value that is a dict, such as the
topics' definitions, may gain entries as the grid widens, but an entry may not change.
"""

import math
from typing import Any

from interv.spec.options import settings_of
from interv.store.info import RunInfo

Sketches = dict[str, dict[str, list[float]]]  # by method, and then by fit
# A folder's settings cover every sweep in it, so those that only add rows are widened.
_WIDENED = {name for name, setting in settings_of().items() if setting.several} - {"column", "follow_up"}
_WIDENED |= {"alpha", "concepts", "feature", "tuned_lens", "reft", "allow_transfer"}


def first_difference(old: dict[str, Any], new: dict[str, Any]) -> str | None:
    for name in (name for name in new if name in old):
        if isinstance(old[name], dict):
            changed = [key for key in new[name] if old[name].get(key, new[name][key]) != new[name][key]]
            if changed:
                return f"{name} ({changed[0]!r} has changed)"
        elif old[name] != new[name]:
            return f"{name} ({old[name]!r}, not {new[name]!r})"
    return None


def same_sketch(old: list[float], new: list[float], rounding: float = 1e-3) -> bool:
    return len(old) == len(new) and math.dist(old, new) <= rounding * math.hypot(*old)


def merge_info(old: RunInfo, new: RunInfo) -> RunInfo:
    """The run.json of a folder that holds the rows of both."""
    fits = {
        (f.method, f.topic, f.layer, f.component, f.from_layer, f.positions, f.artifact, f.feature): f
        for f in old.fits + new.fits
    }
    # A method that was unavailable before may have run since.
    ran = {(fit.method, layer) for fit in fits.values() for layer in (fit.layer, None)}
    merged = {
        "identity": old.identity
        | {n: old.identity.get(n, {}) | v if isinstance(v, dict) else v for n, v in new.identity.items()},
        "settings": {n: _merged_setting(n, old.settings.get(n, v), v) for n, v in new.settings.items()},
        "command": "\n".join(dict.fromkeys(old.command.splitlines() + new.command.splitlines())),
        "judge": old.judge or new.judge,
        "topics": old.topics | new.topics,
        "prompts": sorted({*old.prompts, *new.prompts}),
        "measured_on": new.measured_on or old.measured_on,
        "prompt_tokens": {
            topic: old.prompt_tokens.get(topic, {}) | new.prompt_tokens.get(topic, {})
            for topic in old.prompt_tokens | new.prompt_tokens
        },
        "fits": list(fits.values()),
        "ladders": list({ladder.cell: ladder for ladder in old.ladders + new.ladders}.values()),
        "sketches": old.sketches | {m: own | old.sketches.get(m, {}) for m, own in new.sketches.items()},
        "ndif_seconds": old.ndif_seconds | new.ndif_seconds,
        "sources": old.sources | new.sources,
        "skipped": [
            s for s in dict.fromkeys(old.skipped + new.skipped) if s.topic or (s.method, s.layer) not in ran
        ],
        "notes": list(dict.fromkeys(old.notes + new.notes)),
    }
    return new.model_copy(update=merged)


def _merged_setting(name: str, old: Any, new: Any) -> Any:
    if name in ("max_prompts", "samples"):
        return max(old, new)
    return _widened(old, new) if name in _WIDENED else new


def _widened(old: Any, new: Any) -> Any:
    if isinstance(old, list) and isinstance(new, list):
        return list(dict.fromkeys(old + new))
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _widened(old.get(key), value) for key, value in new.items()}
    return old if new is None or new is False or new in ([], {}) else new
