"""The published artifacts of each checkpoint, and the paper's SAE features. It imports no torch."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from interv._util.settings_file import read_toml

LENS_SPACE = "AlignmentResearch/tuned-lens"


@cache
def _data() -> dict[str, Any]:
    return read_toml(Path(__file__).with_name("published.toml"))


def canonical(name: str) -> str:
    """The Hub id of the checkpoint that an artifact or a user calls `name`."""
    for known, entry in _data()["checkpoints"].items():
        if name.lower() in map(str.lower, [known, *entry.get("names", [])]):
            return known
    return name


def entry(checkpoint_id: str) -> dict[str, Any]:
    return _data()["checkpoints"].get(canonical(checkpoint_id), {})


def siblings(checkpoint_id: str) -> list[str]:
    """The other checkpoints of its family, nearest first."""
    own, family = canonical(checkpoint_id), entry(checkpoint_id).get("family")
    others = [name for name in _data()["checkpoints"] if family and entry(name).get("family") == family]
    others = [name for name in others if name != own]
    return sorted(others, key=lambda other: not (other.startswith(own) or own.startswith(other)))


def saes(checkpoint_id: str) -> dict[int, str]:
    """RELEASE:ID by layer. Where two releases have a layer, the first that is listed."""
    found: dict[int, str] = {}
    for sae in entry(checkpoint_id).get("sae", []):
        first, last = sae["layers"]
        for layer in range(first, last + 1, sae.get("every", 1)):
            found.setdefault(layer, f"{sae['release']}:{sae['id'].format(layer=layer, next=layer + 1)}")
    return found


def paper_features(sae: str) -> dict[str, int]:
    """Table 4's feature for each topic, in the SAE called RELEASE:ID."""
    return _data()["features"].get(sae, {})


def artifacts_for(checkpoint_id: str) -> dict[str, str]:
    """A short description of each method's published artifact."""
    known, found = entry(checkpoint_id), {}
    if "tuned_lens" in known:
        found["tuned-lens"] = f"{LENS_SPACE}, every layer"
    releases: dict[str, list[int]] = {}
    for layer, name in sorted(saes(checkpoint_id).items()):
        releases.setdefault(name.partition(":")[0], []).append(layer)
    if releases:
        found["sae"] = "; ".join(f"{release}, {layer_words(layers)}" for release, layers in releases.items())
    if reft := known.get("reft"):
        found["reft-r1"] = f"{reft['repo']}, layer {', '.join(map(str, reft['layers']))}"
    return found


def layer_words(layers: Sequence[int]) -> str:
    if len(layers) > 3 and list(layers) == list(range(layers[0], layers[-1] + 1)):
        return f"layers {layers[0]} to {layers[-1]}"
    return f"layer {layers[0]}" if len(layers) == 1 else f"layers {', '.join(map(str, layers))}"
