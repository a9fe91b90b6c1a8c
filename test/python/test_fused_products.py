"""Products of few rows, with everything that can stand before and after them."""

import os
import random

import pytest
import torch
import torch.nn.functional as F

import torch_xopt
from harness import EXACT


def norm(x, weight=None):
    return F.rms_norm(x, x.shape[-1:], weight, 1e-5)


def rotate(x, table):
    first, second = x.chunk(2, -1)
    return x * table + torch.cat([-second, first], -1) * table.flip(-1)


def heads(y):
    return y.unflatten(-1, (3, -1))


def write_cache(y, other):
    q, k = heads(y).split([2, 1], 1)
    other[:, : k.shape[-1]] = norm(k)[:, 0]
    return norm(q)


def rotate_some(y, other):
    some, rest = heads(y).split([4, y.shape[1] // 3 - 4], -1)
    return torch.cat([rotate(some, heads(other)[..., :4]), rest], -1)


PROLOGUES = {
    "none": lambda x, weight: x,
    "scale": lambda x, weight: x * 0.5 - 1,
    "norm": norm,
    "layer norm": lambda x, weight: F.layer_norm(x, x.shape[-1:], weight, weight),
}
# Each takes the product and a tensor like it.
EPILOGUES = {
    "none": lambda y, other: y,
    "residual": lambda y, other: other.add_(y),
    "gate": lambda y, other: F.silu(y.chunk(2, -1)[0]) * y.chunk(2, -1)[1],
    "pairs": lambda y, other: y[:, ::2] * y[:, 1::2],
    "rotary": lambda y, other: rotate(heads(y), heads(other)).transpose(0, 1).contiguous(),
    "partial rotary": rotate_some,
    "head norm": lambda y, other: rotate(norm(heads(y)), heads(other)),
    "cache": write_cache,
    "norm": lambda y, other: other.add_(norm(y)),
    "softmax": lambda y, other: y.softmax(-1),
    "last row": lambda y, other: y[-1] * 2,
    "total": lambda y, other: (y * other).sum(-1) + y.amax(-1),
}
WEIGHTS = {
    "plain": lambda x, w, scales: F.linear(x, w),
    "bias": F.linear,
    "across": lambda x, w, scales: x @ w.t(),
    "int8": lambda x, w, scales: F.linear(x, w.to(x.dtype)) * scales,
    "scaled int8": lambda x, w, scales: F.linear(x, w.to(x.dtype) * scales[:, None]),
}


@pytest.mark.parametrize("seed", range(int(os.environ.get("XOPT_PRODUCT_SEEDS", "36"))))
def test_random_cases_take_one_launch(xopt, seed):
    pick = random.Random(seed).choice
    after = list(EPILOGUES)[seed % len(EPILOGUES)]
    before = pick(list(PROLOGUES))
    kind = pick([x for x in WEIGHTS if x != "across" or after != "pairs"])
    dtype = pick([torch.float32, torch.bfloat16, torch.float16])
    rows, depth = pick([1, 1, 2, 5, 8, 17, 33, 64]), pick([16, 48, 272, 1008])
    columns = pick([48, 96] if kind == "across" or rows > 16 else [18, 48, 96, 384])
    options = {
        "matmul_columns": pick([0, 16, 32, 64, 128]),
        "matmul_splits": pick([0, 1, 2, 3]),
        "matvec_threads": pick([0, 1, 8, 64, 256]),
    }

    def f(x, weight, w, scales, other):
        return EPILOGUES[after](WEIGHTS[kind](PROLOGUES[before](x, weight), w, scales), other)

    w, scales = xopt.randn(columns, depth) / depth**0.5, xopt.randn(columns)
    if "int8" in kind:
        w, scales = (
            xopt.randint(-128, 128, columns, depth, dtype=torch.int8),
            scales / 74 / depth**0.5,
        )
    elif kind == "across":
        w = w.t().contiguous().t()
    arguments = xopt.randn(rows, depth), xopt.randn(depth), w, scales, xopt.randn(rows, columns)

    def run(function, *types):
        own = arguments
        for each in types:
            own = [x.to(each, copy=True) if x.is_floating_point() else x for x in own]
        return torch.cat([function(*own).flatten(), own[-1].flatten()]).double()

    exact = run(f, dtype, torch.float64)
    ours = run(torch.compile(f, backend="xopt", fullgraph=True, options=options), dtype)
    case = before, kind, after, dtype, rows, depth, columns, options
    # One wrong element would stand far above eager's worst.
    bound = 3 * (run(f, dtype) - exact).abs().max() + 4 * torch.finfo(dtype).eps * exact.std()
    assert (ours - exact).abs().max() <= bound, case
    (report,) = xopt.ran
    assert (report.launches, report.copies, report.fallbacks) == (1, [], []), (case, report)
    assert report.launched[0].startswith("matvec" if rows == 1 else "matmul")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("rows", "splits"), [(1, 1), (3, 1), (20, 2)])
def test_the_greedy_token_is_chosen_in_the_product(xopt, rows, splits, dtype):
    # Small integers tie often, and the first must win.
    x, w = xopt.randint(-1, 2, rows, 32, dtype=dtype), xopt.randint(-1, 2, 1001, 32, dtype=dtype)
    compiled = torch.compile(
        lambda x, w: F.linear(x, w).float().argmax(-1),
        backend="xopt",
        options={"matmul_splits": splits},
    )
    for place in (None, 1000, 77):
        if place:
            w[place, 0] = torch.nan
        assert torch.equal(compiled(x, w), F.linear(x, w).argmax(-1))
    assert [report.launches for report in xopt.ran] == [1, 1, 1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rows", [1, 3])
def test_infinities_and_padding_stay_where_they_are(xopt, rows, dtype):
    x, w = xopt.randint(1, 3, rows, 40, dtype=dtype), xopt.randint(1, 3, 5, 40, dtype=dtype)
    w[1, 39], w[2, 0], w[3, 8] = torch.inf, -torch.inf, torch.nan
    x[1:2, 39] = torch.inf
    assert xopt.check(F.linear, x, w, **EXACT).launches == 1
    x[0, 0], w = torch.finfo(dtype).min, xopt.tensor([[0] * 40, [0.25] + [0] * 39], dtype)
    assert xopt.check(F.linear, x[:, :32], w[:, :32]).launches == 1
    x[0, 0] = 1
    # The terms that pad a step would be one over zero.
    w = xopt.randint(1, 3, 5, 40, dtype=dtype)
    assert xopt.check(lambda x, w: F.linear(x, 1 / w), x, w, **EXACT).launches == 1


def test_a_bucket_reads_and_writes_only_live_rows(xopt):
    def f(x, w, table):
        return rotate(norm(heads(F.linear(norm(x), w))), table)

    w, table = xopt.randn(48, 64) / 8, xopt.randn(16)
    compiled = torch.compile(f, backend="xopt", options={"buckets": [8, 32]})
    for rows in (5, 2, 8, 9, 32, 33):
        x = xopt.randn(rows, 64)
        torch._dynamo.mark_dynamic(x, 0)
        report = xopt.compare(compiled, f, x, w, table)
        assert ("library matmul" in report.launched) == (rows > 32)


@pytest.mark.parametrize("rows", [1, 40])
def test_spare_threads_check_no_index_that_is_not_there(xopt, rows):
    def f(x, w, table):
        return table[F.linear(x, w).long() - torch.arange(24, device=x.device)]

    w = torch.arange(24.0, device=xopt.device)[:, None].repeat(1, 8)
    assert xopt.check(f, w.new_full((rows, 8), 1 / 8), w, xopt.randn(1)).launches == 1


def test_a_row_chosen_by_an_index(xopt):
    x, w = xopt.randn(3, 32), xopt.randn(24, 32)
    xopt.check(lambda x, w, row: F.linear(x, w)[row], x, w, xopt.tensor([2]))


def test_a_total_beside_a_single_sum(xopt):
    def f(x, v, w):
        y = F.linear(x, w)
        return y[:, 40] - y[:, :32].mean(-1), F.linear(x, v)[:, 0] + F.linear(x + 1, w).amax(-1)

    def g(x, v, w):
        return F.linear(x, v)[:, 0] + F.linear(x, w).amax(-1)

    for function in (f, g):
        xopt.check(function, xopt.randn(3, 32), xopt.randn(8, 32), xopt.randn(64, 32))


def test_a_few_long_columns_go_to_the_library(device):
    x, w = torch.zeros(1, 2**17, device=device), torch.zeros(4, 2**17, device=device)
    assert torch_xopt.explain(F.linear, x, w).launched == ["library matmul"]


def test_an_option_says_which_products_go_to_the_library(xopt):
    x, w = xopt.randn(8, 32), xopt.randn(24, 32)
    assert xopt.check(F.linear, x, w, options={"matmul_rows": 8}).launched == ["matmul_0"]
    assert xopt.check(F.linear, x, w, options={"matmul_rows": 7}).launched == ["library matmul"]
    for name in ("rows", "columns", "splits"):
        with pytest.raises(Exception, match=f"expected.* matmul-{name} "):
            xopt.check(F.linear, x, w, options={f"matmul_{name}": 65})


def test_int8_weights_move_half_the_bytes(device):
    x = torch.zeros(1, 512, dtype=torch.bfloat16, device=device)
    w, scales = x.new_zeros(1024, 512), x.new_zeros(1024)
    wide, narrow = (
        torch_xopt.explain(WEIGHTS["int8"], x, weights, scales).traffic
        for weights in (w, w.to(torch.int8))
    )
    rest = x.nbytes + scales.nbytes
    assert (wide, narrow) == ([(w.nbytes + rest, 2048)], [(w.nbytes // 2 + rest, 2048)])
