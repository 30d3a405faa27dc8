"""A model that the user has loaded already. All work is done on a twin, so theirs is never touched."""

import copy
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import nn

from interv._util import cache
from interv.errors import InputError
from interv.models.checkpoint import (
    Checkpoint,
    attention,
    check_adapter_kind,
    open_tokenizer,
    stop_tokens,
)
from interv.models.layout import find_layout
from interv.models.revisions import tensor_digest
from interv.models.sources import find_model

_PROBE = "The tea is hot."
_LIBRARIES = ("transformers.", "accelerate.", "nnsight.")
_in_use: WeakValueDictionary[tuple[int, str], Checkpoint] = WeakValueDictionary()


def loaded_checkpoint(model: Any, tokenizer: Any = None) -> Checkpoint:
    """The checkpoint of a transformers, peft or nnsight model, as its weights are now."""
    module = unwrapped(model)
    name = module.name_or_path or type(module).__name__
    name = str(Path(name).resolve()) if module.name_or_path and Path(name).is_dir() else name
    if any(parameter.is_meta for parameter in module.parameters()):
        raise InputError(f"Some weights of {name} aren't in memory. Load them all, or give the model's name.")
    if tokenizer is None:
        tokenizer = getattr(model, "tokenizer", None)
    if tokenizer is None:
        try:
            found = find_model(module.name_or_path, getattr(module.config, "_commit_hash", None), None)
            tokenizer = open_tokenizer(found[0])
        except InputError:
            raise InputError(f"Can't find the tokenizer of {name}. Pass it as tokenizer=.") from None
    # Copying a large tokenizer and reading its vocabulary take a second, so it is done only after a change.
    core = tokenizer.backend_tokenizer.to_str() if hasattr(tokenizer, "backend_tokenizer") else None
    settings = [name, module.generation_config.eos_token_id, repr(vars(tokenizer)), core]
    key = id(module), _revision(module, settings, [1, 2, 3])
    checkpoint = _in_use[key] = _in_use.get(key) or _open(module, name, tokenizer)
    return checkpoint


def _open(module: Any, name: str, tokenizer: Any) -> Checkpoint:
    tokenizer = copy.deepcopy(tokenizer)  # nnsight sets its padding
    ids = tokenizer(_PROBE).input_ids
    layout = find_layout(twin(module), name)
    if max(ids) >= module.config.get_text_config(decoder=True).vocab_size:
        raise InputError(f"The tokenizer has tokens that {name} doesn't. Pass its own as tokenizer=.")
    stops = stop_tokens([module.generation_config.eos_token_id], module.config, tokenizer)
    revision = _revision(module, [stops, tokenizer.get_vocab(), tokenizer.chat_template], ids)
    config = copy.deepcopy(module.config)
    return Checkpoint(name, revision, config, tokenizer, layout, stops, attention(module), loaded=module)


def placement(module: Any, device: str | None, dtype: str | None) -> tuple[str, str]:
    """The module's device and dtype, which the settings may name but not change."""
    here, held = str(module.device), str(module.dtype).removeprefix("torch.")
    if device not in (None, "auto", here, module.device.type) or dtype not in (None, held):
        raise InputError(f"The model is loaded on {here} in {held}. Drop device and dtype, or move it first.")
    return here, held


def twin(module: Any) -> Any:
    """A frozen copy of the modules and config, in evaluation mode, over the very same weights and hooks."""
    shared: dict[int, Any] = {id(hook): hook for hook in _hooks(module)}
    for child in module.modules():
        shared |= {id(value): value for value in vars(child).values() if isinstance(value, torch.Tensor)}
    shared |= {id(buffer): buffer for buffer in module.buffers()}
    for parameter in module.parameters():
        plain = type(parameter) is nn.Parameter and not vars(parameter).keys() - {"_is_hf_initialized"}
        shared[id(parameter)] = nn.Parameter(parameter.data, False) if plain else parameter
    copied = copy.deepcopy(module, shared).eval()
    if attention(copied) != copied.config._attn_implementation:
        copied.set_attn_implementation(attention(copied))
    return copied


def unwrapped(model: Any) -> Any:
    from nnsight.intervention.envoy import Envoy
    from transformers import PreTrainedModel

    if isinstance(model, Envoy):
        if model._edits:
            raise InputError("The nnsight model has edits, which wouldn't apply. Call its clear_edits().")
        model = model._module
    model = getattr(model, "_orig_mod", model)  # torch.compile
    for config in getattr(model, "peft_config", {}).values():
        check_adapter_kind("the loaded model", vars(config))
    if hasattr(model, "get_base_model"):  # peft's layers are inside it
        model = model.get_base_model()
    if not isinstance(model, PreTrainedModel) or not model.can_generate() or model.config.is_encoder_decoder:
        raise InputError(
            f"A {type(model).__name__} isn't a causal language model. Give a name, or a model from "
            "transformers' AutoModelForCausalLM, peft or nnsight."
        )
    return model


def _hooks(module: Any) -> list[Any]:
    kinds = ("_forward_hooks", "_forward_pre_hooks")
    return [hook for child in module.modules() for kind in kinds for hook in getattr(child, kind).values()]


def _revision(module: Any, text_settings: list[Any], ids: list[int]) -> str:
    """A hash of all that decides the model's outputs. Its name is no part of that."""
    tensors = [*module.named_parameters(), *module.named_buffers()]
    settings = {key: value for key, value in module.config.to_dict().items() if key != "_name_or_path"}
    settings.pop("transformers_version", None)
    parts = [
        [(name, tensor_digest(tensor)) for name, tensor in tensors],
        [type(child).__name__ for child in module.modules()],
        [repr(settings), *text_settings, ids],
    ]
    # Code can't be hashed as weights can, so where the user has added some, an output stands for it.
    added = _hooks(module) + [
        vars(child)["forward"] for child in module.modules() if "forward" in vars(child)
    ]
    added = [code for code in added if not str(getattr(code, "__module__", "")).startswith(_LIBRARIES)]
    if added or hasattr(module, "peft_config"):
        with torch.no_grad():
            parts.append([tensor_digest(twin(module)(torch.tensor([ids], device=module.device)).logits)])
    return cache.digest(parts)
