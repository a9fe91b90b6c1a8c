import math

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel


def runs_attention(report):
    return any(name.startswith("attention") for name in report.launched)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("queries", "keys", "head_size"), [(1, 1, 8), (1, 300, 64), (3, 17, 80), (1, 70, 256)]
)
def test_decode_is_close_to_float64(xopt, queries, keys, head_size, dtype):
    def f(q, k, v, mask):
        k, v = (x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2) for x in (k, v))
        return F.scaled_dot_product_attention(q, k, v, mask)

    q = xopt.randn(2, 4, queries, head_size, dtype=dtype)
    k, v = (xopt.randn(2, 2, keys, head_size, dtype=dtype) for _ in range(2))
    mask = xopt.randn(2, 1, queries, keys) > -0.5
    mask[..., 0] = True
    actual = torch.compile(f, backend="xopt")(q, k, v, mask)
    exact = f(q.double(), k.double(), v.double(), mask)
    torch.testing.assert_close(actual.double(), exact, rtol=torch.finfo(dtype).eps / 2, atol=2e-6)
    assert runs_attention(xopt.ran[0])
    assert not xopt.ran[0].fallbacks


def test_a_fully_masked_row_gives_what_eager_gives(xopt):
    q, k, v = (xopt.randn(1, 2, 2, 16) for _ in range(3))
    mask = xopt.tensor([[False, False], [True, False]])
    assert runs_attention(xopt.check(F.scaled_dot_product_attention, q, k, v, mask))


def test_causal_scaled_and_grouped(xopt):
    def f(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.3, enable_gqa=True)

    xopt.check(f, xopt.randn(1, 4, 5, 16), xopt.randn(1, 2, 5, 16), xopt.randn(1, 2, 5, 16))


def test_the_length_may_vary(xopt):
    def f(q, k, v):
        return F.scaled_dot_product_attention(q, k, v)

    compiled = torch.compile(f, backend="xopt")
    for keys in (5, 9, 200):
        q, k, v = (xopt.randn(1, 2, n, 32) for n in (1, keys, keys))
        assert runs_attention(xopt.compare(compiled, f, q, k, v))


def test_attention_spelled_out_is_recognised(xopt):
    def f(q, k, v, bias):
        return (q @ k.mT / math.sqrt(q.shape[-1]) + bias).softmax(-1) @ v

    q, k, v = (xopt.randn(2, 3, n, 16) for n in (1, 40, 40))
    report = xopt.check(f, q, k, v, xopt.randn(2, 1, 1, 40))
    assert runs_attention(report)
    assert report.launches == 1


def test_the_math_backend(xopt):
    q, k, v = (xopt.randn(1, 2, n, 16) for n in (1, 9, 9))
    with sdpa_kernel(SDPBackend.MATH):
        xopt.check(F.scaled_dot_product_attention, q, k, v, xopt.randn(1, 9) > 0)


def test_a_long_prompt_is_a_reported_fallback(xopt):
    q = xopt.randn(1, 2, 40, 16)
    compiled = torch.compile(lambda q: F.scaled_dot_product_attention(q * 2, q, q), backend="xopt")
    torch.testing.assert_close(compiled(q), F.scaled_dot_product_attention(q * 2, q, q))
    (fallback,) = xopt.ran[0].fallbacks
    assert "up to 16 queries" in fallback.reason
