"""Models from transformers, unchanged, with small random weights."""

import copy
import random

import pytest
import torch
from transformers import AutoConfig, AutoModel, CompileConfig, StaticCache

from models import build_llama

WINDOW = {"sliding_window": 8}
DECODERS = {
    "llama": {},
    "mistral": WINDOW,
    "qwen2": {},
    "qwen3": {"head_dim": 16},
    "gemma2": {"head_dim": 16, "attention": "eager", **WINDOW},
    "gemma3_text": {
        "head_dim": 16,
        "layer_types": ["sliding_attention", "full_attention"],
        **WINDOW,
    },
    "phi3": {"pad_token_id": 0},
    "gpt2": {"num_key_value_heads": 4},
    "gpt_neox": {"num_key_value_heads": 4},
}


def count_kernels(report):
    return sum(name != "library matmul" for name in report.launched)


def decode(model, forward, tokens, prompt_length):
    """The prompt runs in eager. Gives the logits of each later token."""
    cache = StaticCache(model.config, max_cache_len=32)
    model(tokens[:, :prompt_length], past_key_values=cache)
    steps = tokens[:, prompt_length:].split(1, 1)
    return [forward(step.clone(), past_key_values=cache).logits for step in steps]


@pytest.mark.parametrize("kind", DECODERS)
def test_a_decode_step_has_no_fallback(xopt, kind):
    """The last two steps are past the sliding window."""
    model, tokens = (
        build_llama(xopt.device, kind=kind, **DECODERS[kind]),
        xopt.randint(0, 256, 2, 10),
    )
    compiled = torch.compile(model.forward, backend="xopt", fullgraph=True)
    torch.testing.assert_close(decode(model, compiled, tokens, 7), decode(model, model, tokens, 7))
    assert [report.fallbacks for report in xopt.ran] == [[]] * 3
    assert all(map(count_kernels, xopt.ran))


def test_symbolic_sizes_and_floats_need_no_fallback(xopt):
    model, tokens = build_llama(xopt.device), xopt.randint(0, 256, 1, 9)
    launches = []
    for dynamic in (False, True):
        torch.compiler.reset()
        compiled = torch.compile(
            model.forward, backend="xopt", dynamic=dynamic, options={"strict": True}
        )
        torch.testing.assert_close(
            decode(model, compiled, tokens, 7), decode(model, model, tokens, 7)
        )
        launches.append(xopt.ran[-1].launches)
    assert launches[0] == launches[1]


def test_a_mixture_of_experts(xopt):
    model = build_llama(xopt.device, kind="mixtral", num_local_experts=4)
    tokens = xopt.randint(0, 256, 2, 9)
    compiled = torch.compile(model.forward, backend="xopt")
    torch.testing.assert_close(compiled(tokens).logits, model(tokens).logits)
    torch.testing.assert_close(decode(model, compiled, tokens, 5), decode(model, model, tokens, 5))
    assert len(xopt.ran) >= 5
    assert all(map(count_kernels, xopt.ran))


SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 48,
}
OTHERS = {
    "bert": {"vocab_size": 64, **SMALL},
    "vit": {"image_size": 16, "patch_size": 4, **SMALL},
    "t5": {
        "vocab_size": 64,
        "d_model": 32,
        "d_kv": 16,
        "d_ff": 48,
        "num_layers": 2,
        "num_heads": 2,
    },
    "whisper": {
        "vocab_size": 64,
        "d_model": 32,
        "num_mel_bins": 8,
        "max_source_positions": 12,
        "pad_token_id": 0,
        **{
            f"{part}_{name}": value
            for part in ("encoder", "decoder")
            for name, value in {"layers": 2, "attention_heads": 2, "ffn_dim": 48}.items()
        },
    },
}


@pytest.mark.parametrize("kind", OTHERS)
def test_encoders_and_translators(xopt, kind):
    model = AutoModel.from_config(AutoConfig.for_model(kind, **OTHERS[kind])).to(xopt.device).eval()
    for parameter in model.parameters():
        parameter += torch.randn_like(parameter) / 10
    text = {
        "input_ids": xopt.randint(1, 64, 2, 9),
        "attention_mask": xopt.tensor([[1] * 9, [1] * 5 + [0] * 4]),
    }
    target = {"decoder_input_ids": xopt.randint(1, 64, 2, 4), "use_cache": False}
    inputs = {
        "bert": text,
        "vit": {"pixel_values": xopt.randn(2, 3, 16, 16)},
        "t5": text | target,
        "whisper": {"input_features": xopt.randn(2, 8, 24), **target},
    }[kind]
    expected = model(**inputs).last_hidden_state
    model.compile(backend="xopt", fullgraph=True)
    torch.testing.assert_close(model(**inputs).last_hidden_state, expected)
    (report,) = xopt.ran
    assert {x.op for x in report.fallbacks} <= {"aten.convolution.default"}
    assert count_kernels(report) > 10


def get_compile_config(**settings):
    config = CompileConfig(backend="xopt", **settings)
    # Without this, transformers compiles only on a GPU.
    config._compile_all_devices = True
    return config


def compare_generation(xopt, model, eager, rows, length, padding=0, config=None, **settings):
    """Returns the reports of the graphs that ran."""
    prompt = xopt.randint(3, 256, rows, length)
    mask = torch.ones_like(prompt)
    prompt[0, :padding] = mask[0, :padding] = 0
    settings |= {"attention_mask": mask, "pad_token_id": 0, "eos_token_id": None}
    settings |= {"return_dict_in_generate": True, "output_logits": True}
    xopt.ran.clear()
    with torch.random.fork_rng([xopt.device] if xopt.device.type == "cuda" else []):
        expected = eager.generate(prompt, disable_compile=True, **settings)
    assert xopt.ran == []
    actual = model.generate(prompt, compile_config=config, disable_compile=not config, **settings)
    torch.testing.assert_close(actual.logits, expected.logits)
    assert torch.equal(actual.sequences, expected.sequences)
    return list(xopt.ran)


@pytest.mark.parametrize(
    ("kind", "cache", "way"),
    [("llama", "dynamic", "model.compile"), ("mistral", "static", "CompileConfig")],
)
def test_twenty_varied_calls_stay_compiled(xopt, kind, cache, way):
    eager = build_llama(xopt.device, layers=1, kind=kind, **DECODERS[kind])
    model, config = copy.deepcopy(eager), None
    if way == "model.compile":
        model.compile(backend="xopt")
    else:
        config = get_compile_config()
    choose = random.Random(0)
    for _ in range(20):
        rows, length, new = (
            choose.choice([1, 1, 2, 3, 5]),
            choose.randint(2, 14),
            choose.randint(2, 6),
        )
        padding = choose.choice([0, length // 2]) if rows > 1 else 0
        settings = {"max_new_tokens": new, "do_sample": choose.random() < 0.5}
        ran = compare_generation(
            xopt,
            model,
            eager,
            rows,
            length,
            padding,
            config,
            cache_implementation=cache,
            **settings,
        )
        # A `CompileConfig` leaves the prompt to eager.
        assert len(ran) == new - bool(config)
        assert all(count_kernels(report) and not report.fallbacks for report in ran)


@pytest.mark.parametrize("cache", ["static", "dynamic"])
def test_generating_past_a_sliding_window(xopt, cache):
    eager = build_llama(xopt.device, kind="gemma2", **DECODERS["gemma2"])
    model = copy.deepcopy(eager)
    model.compile(backend="xopt")
    settings = {"cache_implementation": cache, "max_new_tokens": 8, "do_sample": True}
    ran = compare_generation(xopt, model, eager, 2, 5, padding=2, **settings)
    assert [report.fallbacks for report in ran] == [[]] * 8


def test_compiling_the_model_does_not_compile_its_generate(xopt):
    model = build_llama(xopt.device, layers=1)
    assert (
        compare_generation(
            xopt, torch.compile(model, backend="xopt"), model, 1, 3, max_new_tokens=2
        )
        == []
    )


def test_buckets_keep_a_varying_batch_in_fused_kernels(xopt):
    model = build_llama(xopt.device, layers=1)
    config = get_compile_config(mode=None, options={"buckets": [2, 4]})
    for rows in (2, 3, 4):
        settings = {"cache_implementation": "static", "max_new_tokens": 2}
        (report,) = compare_generation(xopt, model, model, rows, 5, config=config, **settings)
        assert count_kernels(report) == report.launches


def test_a_limit_on_recompilations_that_the_user_sets_holds(xopt):
    def count_compiled_calls():
        torch.compiler.reset()
        xopt.ran.clear()
        compiled = torch.compile(lambda x: x + 1, backend="xopt", dynamic=False)
        for size in range(2, 12):
            compiled(xopt.randn(size))
        return len(xopt.ran)

    assert count_compiled_calls() == 10
    with torch._dynamo.config.patch(recompile_limit=8):
        assert count_compiled_calls() == 8
