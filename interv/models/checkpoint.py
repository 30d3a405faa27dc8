"""Everything about a model but its weights: enough to plan a sweep, or to send one to NDIF."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from interv._util import cache
from interv.errors import InputError, suggest
from interv.models.layout import find_layout
from interv.models.presets import presets


@dataclass(frozen=True, eq=False)
class Checkpoint:
    id: str  # a Hub id or an absolute folder
    revision: str  # the Hub's commit, or a hash of the folder
    config: Any
    tokenizer: Any
    layout: dict[str, Any]
    stop_tokens: list[int]
    _memo: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def layers(self) -> int:
        return self.config.num_hidden_layers

    @property
    def width(self) -> int:
        return self.config.hidden_size

    @property
    def context(self) -> int:
        return self.config.max_position_embeddings

    @property
    def is_folder(self) -> bool:
        return Path(self.id).is_absolute()

    @property
    def attention(self) -> str:
        # Fused attention silently ignores Gemma-2's soft cap on attention scores.
        return "eager" if getattr(self.config, "attn_logit_softcapping", None) else "sdpa"


Function = TypeVar("Function", bound=Callable[..., Any])


def per_checkpoint(function: Function) -> Function:
    """Remember `function(checkpoint, *args)` for the checkpoint's life, which `lru_cache` would prolong."""

    @wraps(function)
    def remembering(checkpoint: Checkpoint, *args: Any) -> Any:
        if (function, args) not in checkpoint._memo:
            checkpoint._memo[function, args] = function(checkpoint, *args)
        return checkpoint._memo[function, args]

    return cast(Function, remembering)


def open_checkpoint(name: str, revision: str | None = None) -> Checkpoint:
    """Read the config and tokenizer of a folder or Hub id. `revision` pins a Hub commit."""
    folder = Path(name).expanduser()
    if (folder / "config.json").is_file():
        source, revision = str(folder.resolve()), _folder_revision(folder)
    else:
        source, revision = _find_on_hub(name, revision)

    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    pin: dict[str, Any] = {} if Path(source).is_absolute() else {"revision": revision}
    try:
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False, **pin)
        layout = find_layout(config, name)
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False, **pin)
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"Can't read the model {name}: {str(error).splitlines()[0]}") from None
    if not tokenizer("a", add_special_tokens=False).input_ids:
        raise InputError(f"{name} has no tokenizer files. Save the tokenizer beside the model.")
    return Checkpoint(source, revision, config, tokenizer, layout, _stop_tokens(source, pin, config))


def _find_on_hub(name: str, revision: str | None) -> tuple[str, str]:
    from huggingface_hub import errors, hf_hub_download

    known = presets()
    try:
        return name, Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
    except errors.GatedRepoError:
        raise InputError(
            f"{name} is gated, and the Hub refused access. Accept its licence at "
            f"https://huggingface.co/{name}, then run `hf auth login` or set HF_TOKEN."
        ) from None
    except (OSError, ValueError, errors.EntryNotFoundError):
        if any(name in preset.checkpoints for preset in known.values()):
            raise InputError(
                f"The Hub didn't serve {name}. Check the network. If the model is gated, accept its "
                f"licence at https://huggingface.co/{name}, then run `hf auth login` or set HF_TOKEN."
            ) from None
        raise InputError(
            f"Unknown model {name!r}: it isn't a preset ({', '.join(known)}), a folder with a config.json, "
            f"or a Hub id that can be reached with your access.{suggest(name, known)}"
        ) from None


def _folder_revision(folder: Path) -> str:
    """A hash of the files. Weights are sampled throughout, since reading 16 GB would take minutes."""
    samples = []
    for path in sorted(folder.iterdir()):
        if path.suffix in {".json", ".jinja", ".model", ".txt"} and path.is_file():
            samples.append(cache.file_digest(path))
        elif path.suffix in {".safetensors", ".bin"}:
            size = path.stat().st_size
            with path.open("rb") as file:
                for start in range(0, size, max(size // 4096, 1024)):
                    file.seek(start)
                    samples.append(file.read(1024).hex())
    return cache.digest(samples)


def _stop_tokens(source: str, pin: dict[str, Any], config: Any) -> list[int]:
    from transformers.utils import cached_file

    path = cached_file(source, "generation_config.json", _raise_exceptions_for_missing_entries=False, **pin)
    stops = json.loads(Path(path).read_text()).get("eos_token_id") if path else None
    if stops is None:
        stops = config.eos_token_id
    return [stops] if isinstance(stops, int) else list(stops or [])
