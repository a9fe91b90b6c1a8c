import math
import os
import random
import re
import subprocess

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel

import torch_xopt
from paged import assert_attends
from torch_xopt import toolchain

sdpa = F.scaled_dot_product_attention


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


def run(xopt, f, *args, **options):
    actual = torch.compile(f, backend="xopt", fullgraph=True, **options)(*args)
    assert runs_attention(xopt.ran[-1])
    assert (xopt.ran[-1].fallbacks, xopt.ran[-1].copies) == ([], [])
    assert "library matmul" not in xopt.ran[-1].launched
    return actual


def check(xopt, f, q, k, v, *rest, **options):
    wide = [x.double() if x.is_floating_point() else x for x in rest]
    exact, magnitude = (f(q.double(), k.double(), x.double(), *wide) for x in (v, v.abs()))
    assert_attends(run(xopt, f, q, k, v, *rest, **options), exact, magnitude)


def narrow(f, *args):
    """The attention ops of a function, as the kernel generator gets them."""
    text = torch_xopt.import_fx(make_fx(f, tracing_mode="fake")(*args))
    command = [toolchain.find_xopt(), "--xopt-recognize", "--xopt-narrow-attention"]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    return re.findall("xopt.attention .*", done.stdout)


def repeat(x, count):
    return x[:, :, None].expand(-1, -1, count, -1, -1).flatten(1, 2)


def draw_mask(rng, xopt, batch, heads, queries, keys):
    kind = rng.choice(["padding", "holes", "bias", "empty rows"])
    first, end = (xopt.randint(0, keys + 1, batch, 1, 1, 1) for _ in range(2))
    position = xopt.tensor(range(keys))
    if kind == "padding":
        return (position >= first.minimum(end)) & (position < first.maximum(end))
    if kind == "holes":
        return (xopt.randn(batch, 1, queries, keys) > 0) & (position >= first)
    if kind == "bias":
        return xopt.randn(1, heads, queries, keys).masked_fill(position > end[0], -math.inf)
    return (xopt.randn(queries, 1) > 0).expand(queries, keys).clone()


@pytest.mark.parametrize("seed", range(int(os.environ.get("XOPT_ATTENTION_SEEDS", "12"))))
def test_random_shapes_and_masks(xopt, seed):
    rng = random.Random(seed)
    dtype = [torch.float32, torch.float16, torch.bfloat16][seed % 3]
    batch, kv_heads, group = rng.choice([1, 3]), rng.choice([1, 2]), rng.choice([1, 2, 5])
    queries = rng.choice([1, 1, 3, rng.randint(1, 200)])
    keys = rng.choice([queries, rng.randint(1, 200), rng.randint(257, 1200)])
    size = rng.choice([5, 16, 64, 72, 128, 8 * rng.randint(1, 32)])
    q = xopt.randn(batch, queries, kv_heads * group, size, dtype=dtype).transpose(1, 2)
    k, v = (xopt.randn(batch, kv_heads, keys, size, dtype=dtype) for _ in range(2))
    masks = [draw_mask(rng, xopt, *q.shape[:3], keys)] if rng.random() < 0.6 else []
    masks = [x.to(dtype) if x.is_floating_point() else x for x in masks]
    is_causal = not masks and rng.random() < 0.7

    def f(q, k, v, *masks):
        return sdpa(q, repeat(k, group), repeat(v, group), *masks, is_causal=is_causal)

    has_wgmma = xopt.device.type == "cpu" or torch.cuda.get_device_capability()[0] == 9
    options = {"attention_wgmma": has_wgmma and rng.random() < 0.5}
    check(xopt, f, q, k, v, *masks, dynamic=rng.random() < 0.3, options=options)


@pytest.mark.parametrize("backend", [SDPBackend.MATH, SDPBackend.FLASH_ATTENTION])
@pytest.mark.parametrize(
    ("leading", "value_size"), [((), 16), ((3,), 16), ((2, 2), 40), ((2, 1, 2), 16)]
)
def test_every_rank_and_a_value_of_its_own_size(xopt, backend, leading, value_size):
    q, k, v = (xopt.randn(*leading, *x) for x in [(20, 16), (30, 16), (30, value_size)])
    mask = xopt.randn(20, 30) > 0
    mask[3] = False
    with sdpa_kernel([backend, SDPBackend.MATH]):
        check(xopt, sdpa, q, k, v, mask)


@pytest.mark.parametrize("spelled_out", [False, True])
def test_repeated_heads_are_read_once(xopt, spelled_out):
    def f(q, k, v):
        k, v = repeat(k, 3), v.repeat_interleave(3, 1)
        return (q @ k.mT).softmax(-1) @ v if spelled_out else sdpa(q, k, v)

    arguments = xopt.randn(2, 6, 20, 16) / 4, xopt.randn(2, 2, 9, 16), xopt.randn(2, 2, 9, 16)
    check(xopt, f, *arguments)
    assert xopt.ran[0].launches == 1
    (op,) = narrow(f, *arguments)
    assert op.endswith("<1x4x9x16xf32>" if spelled_out else "<2x2x9x16xf32>")


MASKS = {
    "causal": lambda key, at: key <= at,
    "window": lambda key, at: (key <= at) & (key > at - 50),
    "negated": lambda key, at: ~((key - at > 0) | (at - 7 >= key + 2)),
    "reversed": lambda key, at: 300 - key < at,
    "triangle": lambda key, at: torch.ones_like(key + at, dtype=torch.bool).tril(200),
}


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_a_mask_from_positions_becomes_ranges(xopt, mask):
    def f(q, k, v, positions):
        return sdpa(q, k, v, mask(torch.arange(k.shape[2], device=k.device), positions[:, None]))

    q, k, v = (xopt.randn(1, 2, n, 16) for n in (5, 400, 400))
    arguments = q, k, v, xopt.tensor([0, 399, 77, -3, 1000])
    check(xopt, f, *arguments)
    (op,) = narrow(f, *arguments)
    assert "keys(" in op
    assert "bias" not in op


def test_extreme_positions_do_not_overflow(xopt):
    def f(q, k, v, low, high):
        key = torch.arange(k.shape[2], device=k.device) + 5
        return sdpa(q, k, v, (key > low) & (key <= high))

    limits = xopt.tensor([[-(2**63)], [2**63 - 1]])
    check(xopt, f, *(xopt.randn(1, 1, n, 16) for n in (2, 30, 30)), limits, limits.flip(0))


@pytest.mark.parametrize("form", ["bool", "least float"])
def test_keys_outside_an_input_mask_are_not_read(xopt, form):
    def f(q, k, v, mask):
        for _ in range(3):
            q = sdpa(q, k, v, mask) if form == "bool" else (q @ k.mT / 4 + mask).softmax(-1) @ v
        return q

    q, k, v = (xopt.randn(2, 2, n, 16) for n in (1, 8192, 8192))
    live = torch.zeros(2, 1, 1, 8192, dtype=torch.bool, device=xopt.device)
    live[0, ..., :100] = live[1, ..., 4000:4100] = True
    mask = live if form == "bool" else ~live * torch.finfo(q.dtype).min
    expected = f(q, k, v, mask)
    actual = run(xopt, f, q, *(x.masked_fill(~live.mT, math.nan) for x in (k, v)), mask)
    torch.testing.assert_close(actual, expected)
    # One launch finds the ranges for all layers.
    assert [name.split("_")[0] for name in xopt.ran[0].launched] == ["rows", *["attention"] * 3]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("hidden", [-math.inf, torch.finfo(torch.bfloat16).min, -1e5])
def test_a_fully_masked_row_spelled_out(xopt, dtype, hidden):
    def f(q, k, v, bias):
        return (q @ k.mT / 4 + bias).softmax(-1) @ v

    q, k, v = (xopt.randn(1, 2, n, 16, dtype=dtype) for n in (2, 300, 300))
    bias = torch.full((2, 300), hidden, dtype=dtype, device=xopt.device)
    bias[1, 7] = 0
    # In f32, -1e5 rounds each score to a 128th.
    tolerance = {"atol": 2**-8, "rtol": 2**-7}
    torch.testing.assert_close(
        run(xopt, f, q, k, v, bias), f(q, k, v, bias), equal_nan=True, **tolerance
    )


def test_a_soft_cap_and_masked_fill_are_recognised(xopt):
    def f(q, k, v, hidden):
        scores = torch.tanh((q * 0.25) @ k.mT / 2) * 2
        return scores.masked_fill(hidden, -math.inf).softmax(-1) @ v

    check(xopt, f, *(xopt.randn(2, n, 16) for n in (40, 50, 50)), xopt.randn(40, 50) > 0)
    assert xopt.ran[0].launches == 1


def test_weights_that_are_returned_are_not_computed_twice(xopt):
    def f(q, k, v):
        weights = (q @ k.mT).softmax(-1)
        return weights @ v, weights

    assert not runs_attention(xopt.check(f, *(xopt.randn(2, 20, 16) / 4 for _ in range(3))))


def test_what_follows_attention_needs_no_copy(xopt):
    def f(q, k, v, gate, weight):
        output = sdpa(q, k, v, is_causal=True)
        return output.transpose(1, 2).flatten(2) @ weight, sdpa(q, v, k) * gate.sigmoid()

    q, k, v, gate = (xopt.randn(2, 3, 20, 16) for _ in range(4))
    report = xopt.check(f, q, k, v, gate, xopt.randn(48, 8) / 7)
    assert sorted(x.split("_")[0] for x in report.launched) == ["attention", "attention", "matmul"]


def test_large_scores_and_many_requests(xopt):
    q, k, v = (xopt.randn(300, 1, n, 8, dtype=torch.float16) for n in (1, 260, 260))
    check(xopt, lambda q, k, v: sdpa(q, k, v, scale=2.0**20), q, k, v, dynamic=True)


@pytest.mark.parametrize(
    ("head_size", "dropout", "reason"), [(264, 0.0, "head sizes of up to 256"), (16, 0.5, None)]
)
def test_what_the_kernel_lacks_is_a_reported_fallback(xopt, head_size, dropout, reason):
    q = xopt.randn(1, 2, 4, head_size)
    report = torch_xopt.explain(lambda q: sdpa(q, q, q, dropout_p=dropout), q)
    assert not runs_attention(report)
    assert any((reason or "") in x.reason for x in report.fallbacks)


def import_for_cuda(op, queries, keys):
    def f(q, k):
        optional = () if "flash" in op.__name__ else (None, False)
        return op(q, k, k, *optional, 0.0, True)[0]

    with FakeTensorMode():
        q, k = (torch.empty(1, 2, n, 64, dtype=torch.half, device="cuda") for n in (queries, keys))
        return torch_xopt.import_fx(make_fx(f)(q, k))


def test_cudnn_keeps_long_prompts():
    cudnn = torch.ops.aten._scaled_dot_product_cudnn_attention
    assert "cuDNN is faster" in import_for_cuda(cudnn, 2048, 2048)
    assert "xopt.call" not in import_for_cuda(cudnn, 100, 100)


def test_only_flash_aligns_a_causal_mask_with_the_last_key():
    aten = torch.ops.aten
    assert "iota <d2 * 1 + 7>" in import_for_cuda(aten._scaled_dot_product_flash_attention, 2, 9)
    assert "iota <d2 * 1>" in import_for_cuda(aten._scaled_dot_product_efficient_attention, 2, 9)
