"""The ops of backward graphs."""

import pytest
import torch
import torch.nn.functional as F

both_ways = pytest.mark.parametrize("dynamic", [False, True])


def check(xopt, function, *args, dynamic=False, **tolerance):
    """Compares the result and the gradients, and returns the reports of both directions."""

    def run(f):
        leaves = [x.clone().requires_grad_(x.is_floating_point()) for x in args]
        with torch.enable_grad():
            result = f(*leaves)
        weights = torch.linspace(-1, 2, result.numel()).to(result).reshape(result.shape)
        return result, torch.autograd.grad(result, [x for x in leaves if x.requires_grad], weights)

    torch.compiler.reset()
    xopt.ran.clear()
    compiled = torch.compile(function, backend="xopt", fullgraph=True, dynamic=dynamic)
    torch.testing.assert_close(run(compiled), run(function), **tolerance)
    forward, backward = xopt.ran
    assert forward.fallbacks == backward.fallbacks == []
    return forward, backward


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("is_interleaved", [False, True])
def test_a_rotary_embedding_is_one_kernel_each_way(xopt, dtype, is_interleaved):
    cos, sin = xopt.randn(5, 32, dtype=dtype), xopt.randn(5, 32, dtype=dtype)

    def f(x):
        if is_interleaved:
            return x * cos + torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2) * sin
        return x * cos + torch.cat([-x[..., 16:], x[..., :16]], -1) * sin

    reports = check(xopt, f, xopt.randn(2, 3, 5, 32, dtype=dtype), rtol=0, atol=0)
    assert [report.launches for report in reports] == [1, 1]


@both_ways
def test_slices(xopt, dynamic):
    def f(x):
        parts = x[1:, -3:], x[:, 1:-1:3], x[-2], x[:, 5:2], x[-99:2, 4], x.diagonal(1), x.flip(0)
        return torch.cat([part.flatten() for part in parts])

    check(xopt, f, xopt.randn(6, 11), dynamic=dynamic)


@both_ways
def test_the_ops_of_a_transformer(xopt, dynamic):
    def f(x, w, bias, targets):
        x = F.gelu(F.layer_norm(x, w.shape, w, bias)) + F.silu(x) * x.sigmoid() + x.tanh().relu()
        x = F.rms_norm(x.softmax(-1) + F.gelu(x + bias, approximate="tanh"), w.shape, w, 1e-5)
        return F.cross_entropy(x, targets, ignore_index=3)

    targets = xopt.tensor([3, 0, 39, 7, 3, 11])
    check(xopt, f, xopt.randn(6, 40), xopt.randn(40), xopt.randn(40), targets, dynamic=dynamic)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_a_weighted_loss(xopt, reduction):
    weight = xopt.randn(5).abs()

    def f(x, targets):
        return F.nll_loss(x, targets, weight, ignore_index=1, reduction=reduction)

    check(xopt, f, xopt.randn(4, 5, 3, 2), xopt.randint(0, 5, 4, 3, 2))


def test_the_gradient_of_a_bias_shares_a_kernel(xopt):
    x, bias = xopt.randn(70, 64), xopt.randn(64)
    _, backward = check(xopt, lambda x, w, bias: (x * w + bias).relu(), x, bias * 2, bias)
    assert backward.launches == 1
