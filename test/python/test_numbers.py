"""Python floats and CPU scalars are parameters of kernels."""

import dataclasses

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from harness import EXACT
from torch_xopt import toolchain
from torch_xopt.executable import Executable
from torch_xopt.options import Options
from torch_xopt.partition import partition


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_floats_that_change_take_one_compilation(xopt, compilations, dtype):
    def f(x, scale, shift):
        return (x * scale + shift) / (1 - scale), x > shift

    compiled, x = torch.compile(f, backend="xopt", dynamic=True), xopt.randn(99, dtype=dtype)
    for scale, shift in [(0.3, 0.7), (-1.7, 1e-3), (0.3, -0.2), (1e20, -0.0)]:
        # On a GPU, eager multiplies by a reciprocal.
        tolerance = EXACT if xopt.device.type == "cpu" else {}
        assert xopt.compare(compiled, f, x, scale, shift, **tolerance).launches == 1
    assert len(compilations) == 1


def test_floats_that_follow_from_sizes(xopt, compilations):
    def f(x):
        return x * x.shape[0] ** -0.5, x / (x.shape[0] / 3)

    compiled = torch.compile(f, backend="xopt", dynamic=True)
    for size in (5, 9, 300):
        xopt.compare(compiled, f, xopt.randn(size))
    assert len(compilations) == 1


def test_a_module_s_float_is_a_constant_until_it_changes(xopt, compilations):
    class Scale(torch.nn.Module):
        factor = None

        def forward(self, x):
            return x * self.factor

    module, x = Scale(), xopt.randn(9)
    compiled = torch.compile(module, backend="xopt", dynamic=True)
    for module.factor in (0.5, 0.5, 1.5, 2.5, 3.5):
        xopt.compare(compiled, module, x)
    assert ["arith.bitcast" in text for text, *_ in compilations] == [False, True]


def test_gradients_with_a_float_that_changes(xopt):
    def f(x, scale):
        return (x * scale).sin().sum()

    compiled, x = torch.compile(f, backend="xopt", dynamic=True), xopt.randn(9).requires_grad_()
    with torch.enable_grad():
        for scale in (0.5, -1.5):
            ours, theirs = (torch.autograd.grad(each(x, scale), x) for each in (compiled, f))
            torch.testing.assert_close(ours, theirs)
    assert [report.fallbacks for report in xopt.ran] == [[]] * 4


def compile_for_a_gpu(function, x, *scalars):
    """Imports with `x` as a fake CUDA tensor, checks that it assembles, and then runs on `x`."""
    with FakeTensorMode() as mode:
        fakes = (
            torch.empty_like(mode.from_tensor(x.cpu()), device="cuda"),
            *map(mode.from_tensor, scalars),
        )
        module = make_fx(function, tracing_mode="fake")(*fakes)
    graph = partition(module, (), Options())
    assert graph.device.type == "cuda"
    assert toolchain.compile_bundle(graph.get_text(), toolchain.Target("sm_90a"), Options()).kernels
    return Executable(dataclasses.replace(graph, device=x.device), Options())


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        (torch.float32, [-0.3, float("inf")]),
        (torch.float64, [-0.3, 1e-30]),
        (torch.bfloat16, [-0.3, 7]),
        (torch.float16, [-0.3, 7]),
        (torch.int64, [-(2**40) - 5, 2**31]),
        (torch.int32, [-7, 2**30]),
        (torch.uint8, [200, 1]),
        (torch.bool, [True, False]),
    ],
)
def test_cpu_scalars_among_gpu_tensors(xopt, dtype, values):
    def f(x, scalar):
        return x * scalar, x * (scalar * 0.5).cos() < scalar

    x = xopt.randn(99, dtype=torch.bfloat16)
    compiled = compile_for_a_gpu(f, x, torch.zeros((), dtype=dtype))
    for value in values:
        scalar = torch.tensor(value, dtype=dtype)
        assert xopt.compare(lambda *args: compiled(args), f, x, scalar, **EXACT).launches == 1


def test_a_cpu_counter_is_read_before_it_is_updated(xopt):
    def f(x, step):
        old, new = step - 1, step + 1
        result = x * step / new
        step.copy_(new)
        return result, old

    x, step = xopt.randn(9), torch.tensor(3.0)
    compiled = compile_for_a_gpu(f, x, step)
    for count in (3, 4):
        torch.testing.assert_close(
            compiled([x, step]), (x * count / (count + 1), torch.tensor(count - 1.0))
        )
    assert step == 5
    assert compiled.report.launches == 1
