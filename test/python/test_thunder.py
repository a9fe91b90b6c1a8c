"""The executors, in the real lightning-thunder. `make test-thunder` sets up its environment."""

import copy

import pytest
import torch
from torch.nn import functional

from harness import EXACT

thunder = pytest.importorskip("thunder")

from torch_xopt.thunder import Executor, xopt_cat_ex, xopt_ex  # noqa: E402


def rotate(x, cos, sin):
    half = x.shape[-1] // 2
    return x * cos + torch.cat([-x[..., half:], x[..., :half]], -1) * sin


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.LayerNorm(32)
        self.qkv, self.out = torch.nn.Linear(32, 96), torch.nn.Linear(32, 32)

    def forward(self, x, cos, sin):
        q, k, v = self.qkv(self.norm(x)).view(2, 6, 6, 16).transpose(1, 2).chunk(3, 1)
        y = functional.scaled_dot_product_attention(
            rotate(q, cos, sin), rotate(k, cos, sin), v, is_causal=True
        )
        return x + functional.gelu(self.out(y.transpose(1, 2).reshape(x.shape)))


def get_steps(jitted):
    """The names of what the last trace runs."""
    names = [symbol.sym.name for symbol in thunder.last_traces(jitted)[-1].bound_symbols]
    return [name for name in names if name not in ("unpack_trivial", "python_del", "python_return")]


def get_block_arguments(xopt):
    return xopt.randn(2, 6, 32), xopt.randn(6, 16), xopt.randn(6, 16)


@pytest.mark.parametrize("executor", ["xopt", "xopt_cat"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_rotary_embedding_is_one_kernel_each_way(xopt, executor, dtype):
    x = xopt.randn(2, 4, 9, 32, dtype=dtype).requires_grad_()
    cos, sin = xopt.randn(9, 32, dtype=dtype), xopt.randn(9, 32, dtype=dtype)
    tangent = torch.randn_like(x)

    def run(function):
        with torch.enable_grad():
            result = function(x, cos, sin)
        return result, torch.autograd.grad(result, x, tangent)

    actual = run(thunder.jit(rotate, executors=[executor]))
    assert [(report.launches, report.fallbacks) for report in xopt.ran] == [(1, [])] * 2
    torch.testing.assert_close(actual, run(thunder.jit(rotate, executors=[])), **EXACT)


def test_a_whole_block_is_one_region(xopt):
    block, args = Block().to(xopt.device), get_block_arguments(xopt)
    jitted = thunder.jit(block, executors=[xopt_ex])
    torch.testing.assert_close(jitted(*args), block(*args))
    assert get_steps(jitted) == ["xopt0"]
    (report,) = xopt.ran
    assert report.fallbacks == []
    assert any(name.startswith("attention") for name in report.launched)


def test_the_second_form_takes_only_the_rotary_embedding(xopt):
    block, args = Block().to(xopt.device), get_block_arguments(xopt)
    jitted = thunder.jit(block, executors=[xopt_cat_ex])
    torch.testing.assert_close(jitted(*args), block(*args))
    steps = get_steps(jitted)
    assert [name for name in steps if name.startswith("xopt")] == ["xopt_cat0"]
    assert {"layer_norm", "linear", "scaled_dot_product_attention", "gelu"} <= set(steps)
    assert [report.launches for report in xopt.ran] == [1]


@pytest.mark.parametrize(
    ("function", "is_taken"),
    [
        (lambda x: functional.pad(x, (1, 2)) * 2, True),
        (lambda x: x[:, 1:] * 2, True),
        (lambda x: x.exp() * 2, False),
        (lambda x: x[:, 1:], False),
    ],
)
def test_what_the_second_form_requires(xopt, function, is_taken):
    x = xopt.randn(4, 8)
    torch.testing.assert_close(thunder.jit(function, executors=[xopt_cat_ex])(x), function(x))
    assert len(xopt.ran) == is_taken


@pytest.mark.parametrize("executors", [[xopt_ex], [xopt_cat_ex], [xopt_cat_ex, xopt_ex]])
def test_a_block_s_gradients(xopt, executors):
    theirs, args = Block().to(xopt.device), get_block_arguments(xopt)
    ours = copy.deepcopy(theirs)
    with torch.enable_grad():
        for block in (thunder.jit(ours, executors=executors), theirs):
            block(*args).square().mean().backward()
    torch.testing.assert_close(*([x.grad for x in each.parameters()] for each in (ours, theirs)))
    assert len(xopt.ran) >= 2
    assert not any(report.fallbacks for report in xopt.ran)


def test_other_ops_and_updates_stay_with_thunder(xopt):
    def f(x, total, scale):
        total.add_((x * scale).sort()[0].sin())
        return total * 2

    jitted = thunder.jit(f, executors=[Executor("strict_xopt", options={"strict": True})])
    for x, scale in [(xopt.randn(4, 4), 2.0), (xopt.randn(4, 4).t(), 2.0), (xopt.randn(6, 4), 3.0)]:
        ours, theirs = torch.ones_like(x), torch.ones_like(x)
        xopt.ran.clear()
        torch.testing.assert_close((jitted(x, ours, scale), ours), (f(x, theirs, scale), theirs))
        assert "sort" in get_steps(jitted)
        assert len(xopt.ran) >= 2
