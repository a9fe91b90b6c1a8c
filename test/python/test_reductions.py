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
