import math

import pytest
import torch
import torch.nn.functional as F

from harness import EXACT


@pytest.mark.parametrize("dynamic", [False, True])
def test_any_dimensions(xopt, dynamic):
    def f(x):
        sums = (
            x.sum(),
            x.sum(0),
            x.sum((0, -1), keepdim=True),
            x.mean(1),
            x.mean(),
            x[0, 0, 0].sum(0),
        )
        extremes = (
            x.amax(-1),
            x.amin((0, 1)),
            x.max(),
            x.argmax(1),
            x.argmax(),
            x.argmax(0, keepdim=True),
        )
        return sums, extremes, (x > 2).any(-1), (x > -2).all(), x.softmax(1), x.log_softmax(-1)

    xopt.check(f, xopt.randn(3, 5, 7), dynamic=dynamic)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int64, torch.bool])
def test_integers(xopt, dtype):
    x = xopt.randint(-300, 300, 4, 333, dtype=dtype)
    xopt.check(lambda x: (x.sum(-1), x.amax(-1), x.amin(0), x.sum(dtype=torch.int8)), x, **EXACT)


def test_nan_wins_and_ties_go_to_the_first(xopt):
    x = xopt.tensor([[1, 5, 5, 2], [9, math.nan, 0, math.nan], [-math.inf] * 4])
    xopt.check(lambda x: (x.amax(-1), x.amin(-1), x.argmax(-1), x.softmax(-1)), x)


def test_empty_tensors(xopt):
    xopt.check(lambda x: (x.sum(0), x.sum(1), x.mean(0), x.softmax(1)), xopt.randn(0, 5))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("sizes", [(1, 2), (3, 33), (300, 64), (140, 1024), (2, 20001)])
def test_a_row_op_is_one_kernel(xopt, sizes, dtype):
    x, w = xopt.randn(*sizes, dtype=dtype), xopt.randn(sizes[1], dtype=dtype)
    assert xopt.check(lambda x, w: (x * w).softmax(-1), x, w).launches == 1
    assert xopt.check(lambda x, w: F.rms_norm(x + x, w.shape, w, 1e-5), x, w).launches == 1
    assert xopt.check(lambda x, w: F.layer_norm(x, w.shape, w, w), x, w).launches == 1


def test_sums_repeat_bit_for_bit(xopt):
    compiled = torch.compile(lambda x: x.sum(-1), backend="xopt")
    x = xopt.randn(7, 9000)
    assert torch.equal(compiled(x), compiled(x))
    assert len(xopt.ran) == 2


def count(xopt, *sizes, dtype=torch.float32):
    """Small whole numbers, whose sums are exact in any order."""
    return xopt.randint(-9, 10, *sizes, dtype=dtype)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("sizes", [(1, 151936), (3, 50257), (70001,)])
def test_the_greedy_token_is_one_launch(xopt, sizes, dynamic):
    x = xopt.randn(*sizes, dtype=torch.bfloat16)
    x[..., [40000, 50256]] = 9
    report = xopt.check(lambda x: (x.argmax(-1), *x.float().min(-1)), x, dynamic=dynamic, **EXACT)
    assert report.launches == 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64, torch.int8, torch.int64])
def test_positions_of_extremes(xopt, dtype):
    rows = [[3, -128, 127, -128, 127], [0, 0, 0, 0, 0], [-5, -2, -7, -2, -7]]
    if dtype.is_floating_point:
        nan, inf = math.nan, math.inf
        rows += [[-0.0, 0.0, -0.0, 0.0, 0.0], [inf, -nan, -inf, nan, 1], [1, inf, -inf, inf, -inf]]

    def f(x):
        return x.argmax(1), x.argmin(1), x.argmin(), tuple(x.max(0)), tuple(x.min(1, keepdim=True))

    xopt.check(f, xopt.tensor(rows, dtype), **EXACT)


def test_blocks_share_rows_as_the_sizes_demand(xopt):
    def f(x):
        return (
            x.sum(),
            x.sum(0),
            x.amax(1),
            x.long().sum(1),
            x.double().amin(0),
            torch.cat([x, x, x, x]).sum(),
        )

    compiled = torch.compile(f, backend="xopt", dynamic=True)
    for sizes in [(5, 7), (2, 30011), (9001, 3), (700, 130), (5, 7)]:
        xopt.compare(compiled, f, count(xopt, *sizes), **EXACT)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
@pytest.mark.parametrize("sizes", [(3, 1500, 48), (1, 777, 131), (40, 3, 1024), (300, 50, 6)])
def test_columns(xopt, sizes, dtype):
    def f(x):
        y = x.float()
        return y.sum(1), (y * y).sum(1), x.argmax(1), y.sum((0, 1)), y.permute(2, 0, 1).sum()

    xopt.check(f, count(xopt, *sizes, dtype=dtype), **EXACT)


def test_elements_are_stored_as_they_are_reduced(xopt):
    def f(x, y):
        return x.mul_(2).sum(), y.t() + 1, (y.t() + 1).sum(1)

    xopt.check(f, count(xopt, 40003), count(xopt, 600, 64), **EXACT)


@pytest.mark.parametrize("dynamic", [False, True])
def test_each_pass_over_a_long_row_fills_the_chip(xopt, dynamic):
    report = xopt.check(lambda x: x.softmax(-1), xopt.randn(1, 50000), dynamic=dynamic)
    assert report.launches == 3


@pytest.mark.parametrize("dynamic", [False, True])
def test_norms_and_statistics(xopt, dynamic):
    def f(x, w):
        norms = F.group_norm(x, 2, w, w), F.layer_norm(x.mT, w.shape), x.mT.softmax(-1)
        spreads = x.var(1), x.std((0, 2), correction=0), torch.var_mean(x, keepdim=True)
        return norms, spreads, x.norm(dim=1), x.logsumexp(0), x.prod(1), tuple(x.aminmax(dim=2))

    xopt.check(f, xopt.randn(3, 6, 40), xopt.randn(6), dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("sizes", [(3, 1), (70, 33), (2, 1024), (3, 9001), (2, 40000), (0, 4)])
def test_running_totals(xopt, sizes, dynamic):
    def f(x):
        signs = torch.where(x < 0, -1, 1)
        return x.cumsum(1) + x, x.cumsum(0), (x > 0).cumsum(-1).cumsum(-1), signs.cumprod(1)

    xopt.check(f, count(xopt, *sizes), dynamic=dynamic, **EXACT)


def test_a_running_total_fuses(xopt):
    def f(x):
        return x.softmax(-1).cumsum(-1) * 2

    assert xopt.check(f, xopt.randn(5, 700)).launches == 1
    xopt.check(
        lambda x: (x.cumsum(0), x.cumsum(0).sum()), count(xopt, 50001), dynamic=True, **EXACT
    )


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_norm_fuses_with_a_transpose_of_its_rows(xopt, dynamic):
    def f(x, w, cos, sin):
        x = F.rms_norm(x, w.shape, w, 1e-6).transpose(1, 2).contiguous()
        return x * cos + torch.cat([-x[..., 16:], x[..., :16]], -1) * sin

    x, w = xopt.randn(2, 7, 3, 32), torch.nn.Parameter(xopt.randn(32))
    assert xopt.check(f, x, w, xopt.randn(7, 32), xopt.randn(7, 32), dynamic=dynamic).launches == 1


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("sizes", [(2, 24, 64), (3, 200, 10), (1, 7, 33), (5, 3, 4096)])
def test_a_middle_dimension_takes_one_kernel(xopt, sizes, dynamic):
    def centre(x):
        return x - x.mean((0, 2), keepdim=True)

    x = xopt.randn(*sizes, dtype=torch.float64)
    for f in (lambda x: x.softmax(1), lambda x: x.cumsum(1) * 2, centre):
        report = xopt.check(f, x, dynamic=dynamic)
        assert report.launches == 1 or dynamic
