import math

import pytest
import torch
import torch.nn.functional as F

import torch_xopt
from harness import EXACT

SEED = "aten.randint.low"


def fuse(function, **settings):
    options = {"decompositions": torch_xopt.FUSED_RANDOM}
    return torch.compile(function, backend="xopt", fullgraph=True, options=options, **settings)


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_bits_are_philox(xopt, dynamic):
    def f(seed, like):
        bits = torch.ops.xopt.random_bits(seed, like.shape)
        return bits, bits.t().contiguous()

    xopt.check(f, xopt.tensor(-(3**39)), xopt.randn(37, 23), dynamic=dynamic, **EXACT)
    # The published answer for a key and a counter of 0.
    words = torch.ops.xopt.random_bits(xopt.tensor(0), [4]).long() % 2**32
    assert words.tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


@pytest.mark.parametrize("dynamic", [False, True])
def test_numbers_are_new_at_each_call_and_follow_the_seed(xopt, dynamic):
    compiled = fuse(lambda x: (torch.rand_like(x) + x, torch.rand_like(x) + x), dynamic=dynamic)
    x = xopt.randn(64)

    def draw(seed):
        torch.manual_seed(seed)
        return torch.stack([each for _ in range(4) for each in compiled(x)])

    first, other = draw(1), draw(2)
    assert len(torch.cat([first, other]).unique(dim=0)) == 16
    assert torch.equal(draw(1), first)
    assert [x.op for x in xopt.ran[-1].fallbacks] == [SEED, SEED]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_distributions(xopt, dtype):
    def f(x):
        made = {"size": x.shape, "dtype": dtype, "device": x.device}
        return [
            torch.rand(**made),
            x.clone().uniform_(-3, 5),
            torch.randn(**made),
            torch.randn_like(x),
            x.clone().normal_(2, 0.5),
            x.clone().exponential_(4),
            x.clone().bernoulli_(0.2),
        ]

    x = xopt.randn(200, 200, dtype=dtype).t()
    actual, expected = fuse(f)(x), f(x)
    assert {x.op for x in xopt.ran[0].fallbacks} == {SEED}
    assert 0 <= actual[0].min() < actual[0].max() < 1
    assert -3 <= actual[1].min() < actual[1].max() < 5
    assert actual[5].min() > 0
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.stride()) == (theirs.dtype, theirs.stride())
        # Kolmogorov and Smirnov's distance, at a level of one in a million.
        points = theirs.flatten()[:500].double().contiguous()
        below = [(each.reshape(-1, 1) <= points).double().mean(0) for each in (ours, theirs)]
        assert (below[0] - below[1]).abs().max() < 2.7 * math.sqrt(2 / x.numel())


def test_dropout_fuses_and_keeps_its_mask_for_the_gradient(xopt):
    x = (xopt.randn(100, 100).abs() + 1).requires_grad_()
    with torch.enable_grad():
        y = fuse(lambda x: F.dropout(x * 2, 0.25))(x)
        y.backward(torch.ones_like(y))
    kept = y != 0
    torch.testing.assert_close((y, x.grad), (x * 2 * kept / 0.75, 2 * kept / 0.75))
    assert abs(kept.float().mean() - 0.75) < 0.02
    assert [report.launches for report in xopt.ran] == [1, 1]
