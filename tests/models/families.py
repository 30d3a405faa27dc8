"""A tiny random model of any causal type, from that type's own default config."""

import copy

import torch
from transformers import CONFIG_MAPPING, AutoModelForCausalLM

from tests.support import tiny_tokenizer

LAYERS, WIDTH, VOCABULARY = 4, 32, 320


def _each(names, value):
    return dict.fromkeys(names.split(), value)


SMALL = {
    **_each("hidden_size d_model n_embd emb_dim embed_dim word_embed_proj_dim embedding_size", WIDTH),
    **_each(
        "embedding_dim lru_width attention_hidden_size input_embedding_size output_embedding_size", WIDTH
    ),
    **_each("num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers num_blocks", LAYERS),
    **_each("num_attention_heads n_head n_heads num_heads decoder_attention_heads attention_heads", 4),
    **_each("encoder_attention_heads linear_num_value_heads swa_num_attention_heads", 4),
    **_each("num_key_value_heads num_kv_heads linear_num_key_heads swa_num_key_value_heads", 2),
    **_each("head_dim v_head_dim kv_channels linear_key_head_dim linear_value_head_dim swa_head_dim", 8),
    **_each("global_head_dim index_head_dim hidden_size_per_layer_input", 8),
    **_each("intermediate_size ffn_dim n_inner d_inner dff decoder_ffn_dim encoder_ffn_dim dim_ff", 48),
    **_each(
        "moe_intermediate_size ffn_hidden_size shared_expert_intermediate_size intermediate_size_mlp", 48
    ),
    **_each("shared_intermediate_size expert_ffn_hidden_size moe_shared_expert_intermediate_size", 48),
    **_each("dense_intermediate_size prefix_dense_intermediate_size", 48),
    **_each("num_experts num_local_experts n_routed_experts moe_num_experts", 4),
    **_each("num_experts_per_tok moe_topk moe_k top_k_experts", 2),
    **_each("n_group topk_group n_groups mamba_n_groups first_k_dense_replace", 1),
    **_each("kv_lora_rank q_lora_rank", 16),
    **_each("qk_rope_head_dim qk_nope_head_dim", 8),
    **_each("rotary_dim", 4),
    **_each("mamba_n_heads mamba_num_heads n_mamba_heads mamba_d_head mamba_head_dim", 8),
    **_each("mamba_d_state state_size ssm_state_size mamba_chunk_size chunk_size", 8),
    **_each("max_position_embeddings n_positions max_seq_len", 128),
    **_each("sliding_window attention_chunk_size window_size attention_window_size", 6),  # so that it matters
    **_each("vocab_size vocab_size_per_layer_input", VOCABULARY),
    **_each("initializer_range init_std", 0.2),
    **{"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2, "is_decoder": True},
    **{"num_kv_shared_layers": 0, "final_logit_softcapping": 3.0},
    **_each("logit_scale logits_scaling lm_head_multiplier", 0.7),
}
_LATENT = {"num_key_value_heads": 4}
_HYBRID = {"layers_block_type": ["mamba", "hybrid"] * 2, "hybrid_layer_ids": [1, 3], "attention_head_dim": 16}
_ALTERNATING = {"layer_types": ["linear_attention", "full_attention"] * 2}
OWN = {
    "bamba": {"attn_layer_indices": [1, 3]},
    "dbrx": {"attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0}},
    "dots1": {"n_shared_experts": 1},
    "emu3": {"vq_config": {"base_channels": 32, "channel_multiplier": [1]}},
    "falcon_h1": {"mamba_d_ssm": 64},
    "granitemoehybrid": _ALTERNATING,
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kimi_linear": {"num_experts_per_token": 2, "linear_head_dim": 8, "linear_num_heads": 4, **_ALTERNATING},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "mamba2": {"num_heads": 8},
    "minicpm3": {"dim_model_base": 16, "scale_emb": 2},
    "reformer": {"axial_pos_embds": False},
    "xmod": {"default_language": "en_XX"},
    "zamba": {**_HYBRID, "attention_hidden_size": 64, "tie_word_embeddings": False},
    "zamba2": {**_HYBRID, "attention_hidden_size": 64, "tie_word_embeddings": False},
    "zaya": {"num_experts_per_tok": 1},
}
# These need a second model, a package for images, or sizes that depend on one another in their own ways.
UNBUILT = set(
    _each(
        """bailing_hybrid blt cohere_compass_text dots3_note dots3_note_text gemma3n gemma4_assistant
        gemma4_unified_assistant musicgen musicgen_melody qwen4_exp qwen4_exp_text""",
        None,
    )
)


def small_config(default, own=()):
    """The default's class, with each size that it has made small."""
    settings, layers = default.to_dict(), getattr(default, "num_hidden_layers", None)
    given = {name: SMALL[name] for name in settings.keys() & SMALL.keys()}
    for name, value in settings.items():
        if isinstance(value, list) and len(value) == layers and layers > LAYERS:  # a kind for each layer
            given[name] = (list(dict.fromkeys(value)) * LAYERS)[:LAYERS]
    if "kv_lora_rank" in settings:
        given |= _LATENT
    for name in default.sub_configs:
        if getattr(default, name, None) is not None:
            given[name] = small_config(getattr(default, name), dict(own).get(name, ())).to_dict()
    return type(default)(**given | {k: v for k, v in dict(own).items() if k not in default.sub_configs})


def save_model(kind, folder, auto=AutoModelForCausalLM):
    config = small_config(CONFIG_MAPPING[kind](), OWN.get(kind, ()))
    with torch.device("meta"):
        size = auto.from_config(copy.deepcopy(config)).num_parameters()
    if size > 3e7:
        raise ValueError(f"{size:,} parameters are left")
    torch.manual_seed(0)
    model = auto.from_config(config)
    for name, parameter in model.named_parameters():
        if parameter.dim() == 1 and (
            "norm" in name or "ln" in name or "head" in name
        ):  # or they'd do nothing
            parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    config.save_pretrained(folder)  # a wrapper's, where only its text model was built
    tiny_tokenizer(adds_bos=False).save_pretrained(folder)
    return str(folder)
