import pytest
import torch
from transformers import CompileConfig, StaticCache

import torch_xopt
from models import build_llama

pytestmark = pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")


def decode(model, forward, tokens, prompt_length):
    """The logits of the prompt and of each later token, and the cache's contents."""
    cache = StaticCache(model.config, max_cache_len=32)
    steps = [tokens[:, :prompt_length], *tokens[:, prompt_length:].split(1, 1)]
    logits = [forward(step.clone(), past_key_values=cache).logits for step in steps]
    return torch.cat(logits, 1), torch.stack(
        [torch.stack([x.keys, x.values]) for x in cache.layers]
    )


def assert_is_fused(report, layers):
    assert (report.fallbacks, report.copies) == ([], [])
    assert "library matmul" not in report.launched
    assert report.launches <= 5 * layers + 4


@pytest.mark.parametrize(
    ("batch", "prompt_length", "attention"), [(1, 7, "sdpa"), (3, 20, "sdpa"), (1, 7, "eager")]
)
def test_f32_is_like_eager(xopt, batch, prompt_length, attention):
    model = build_llama(xopt.device, attention=attention)
    tokens = xopt.randint(0, 256, batch, prompt_length + 4)
    actual = decode(
        model, torch.compile(model.forward, backend="xopt", fullgraph=True), tokens, prompt_length
    )
    torch.testing.assert_close(actual, decode(model, model.forward, tokens, prompt_length))
    assert len(xopt.ran) == 5
    assert_is_fused(xopt.ran[-1], layers=2)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bits_are_as_close_to_float64_as_eager(xopt, dtype):
    model, tokens = build_llama(xopt.device, dtype), xopt.randint(0, 256, 1, 24)
    ours = decode(model, torch.compile(model.forward, backend="xopt", fullgraph=True), tokens, 7)
    eager = decode(model, model.forward, tokens, 7)
    exact = decode(model, model.double().forward, tokens, 7)
    for a, b, reference in zip(ours, eager, exact, strict=True):
        # Both errors are sums of random roundings, so they agree only roughly.
        assert (a - reference).norm() < 1.25 * (b - reference).norm()
    assert_is_fused(xopt.ran[-1], layers=2)


def test_deeper_models_need_no_more_kernels(device):
    def explain(layers):
        model = build_llama(device, torch.bfloat16, layers)
        cache = StaticCache(model.config, max_cache_len=32)
        token = torch.ones(1, 1, dtype=torch.int64, device=device)
        model(token, past_key_values=cache)
        report = torch_xopt.explain(model.forward, token, past_key_values=cache)
        assert cache.get_seq_length() == 1
        assert_is_fused(report, layers)
        return report

    assert explain(3).kernels == explain(6).kernels


def test_generate_with_a_compile_config(xopt):
    model, prompt = build_llama(xopt.device), xopt.randint(3, 256, 1, 5)
    config = CompileConfig(backend="xopt", fullgraph=True)
    config._compile_all_devices = True
    settings = {"max_new_tokens": 8, "do_sample": False, "cache_implementation": "static"}
    expected = model.generate(prompt, disable_compile=True, **settings)
    assert torch.equal(model.generate(prompt, compile_config=config, **settings), expected)
    assert len(xopt.ran) == 7
    assert_is_fused(xopt.ran[-1], layers=2)
