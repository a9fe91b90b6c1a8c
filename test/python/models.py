import torch
from transformers import AutoConfig, AutoModelForCausalLM, StaticCache


def build_llama(device, dtype=torch.float32, layers=2, attention="sdpa", kind="llama", **settings):
    config = AutoConfig.for_model(
        kind,
        vocab_size=256,
        hidden_size=64,
        intermediate_size=176,
        num_hidden_layers=layers,
        num_attention_heads=4,
        initializer_range=0.15,
        attn_implementation=attention,
        **{"num_key_value_heads": 2, **settings},
    )
    model = AutoModelForCausalLM.from_config(config).to(device, dtype).eval()
    for name, parameter in model.named_parameters():
        if "norm" in name:
            parameter.uniform_(0.5, 1.5)
    return model


def new_cache(model, heads=2):
    cache = StaticCache(model.config, max_cache_len=32)
    cache.early_initialization(1, heads, 16, model.dtype, model.device)
    return cache
