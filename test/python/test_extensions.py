import pytest
import torch
import torch.nn.functional as F
from torch import Tensor

import torch_xopt
from torch_xopt.partition import REWRITERS

ran = []


@torch.library.custom_op("xopt_test::soft_cap", mutates_args=[])
def soft_cap(x: Tensor, cap: float = 3.0) -> Tensor:
    return cap * torch.tanh(x / cap)


soft_cap.register_fake(lambda x, cap=3.0: torch.empty_like(x))
torch_xopt.describe(soft_cap)(lambda x, cap: cap * torch.tanh(x / cap))


@torch.library.custom_op("xopt_test::decay", mutates_args=["state"])
def decay(state: Tensor, x: Tensor, *, sort: bool = False, wrong: bool = False) -> Tensor:
    state.mul_(0.5)[1:].add_(x.sort().values if sort else x)
    return state.sum(0)


decay.register_fake(lambda state, x, **flags: state.new_empty(state.shape[1:]))


@torch_xopt.describe(torch.ops.xopt_test.decay)
def describe_decay(state, x, *, sort, wrong):
    state.mul_(0.5)[1:].add_(x.sort().values if sort else x)
    return state.sum(0, keepdim=wrong)


@torch.library.custom_op("xopt_test::scaled_sine", mutates_args=["out"])
def scaled_sine(out: Tensor, x: Tensor, scale: Tensor) -> None:
    ran.append(x.shape)
    torch.mul(x.sin(), scale, out=out)


@pytest.fixture
def replaced(xopt):
    def kernel(x, scale):
        out = torch.empty_like(x)
        scaled_sine(out, x, scale)
        return out

    torch_xopt.replace(lambda x, scale: x.sin() * scale, kernel, [xopt.randn(2, 4), xopt.randn(4)])
    yield
    REWRITERS.clear()


def test_a_described_op_fuses(xopt):
    report = xopt.check(
        lambda x, w: soft_cap(F.linear(x, w)) + 1, xopt.randn(1, 16), xopt.randn(8, 16)
    )
    assert report.launched == ["matvec_0"]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_description_may_update_arguments(xopt, both_forms, dynamic):
    def f(states, x):
        return decay(states[:, 1], x) * 2

    xopt.check(f, xopt.randn(4, 3, 8), xopt.randn(8), dynamic=dynamic)


def test_an_op_stays_opaque_if_its_description_has_no_kernel(xopt):
    fallbacks = ["xopt_test.decay.default"]
    report = xopt.check(
        lambda s, x: decay(s, x, sort=True), xopt.randn(4, 8), xopt.randn(8), fallbacks=fallbacks
    )
    assert "its part aten.sort" in report.fallbacks[0].reason
    assert report.launches == 0


def test_a_description_must_agree_with_the_fake(xopt):
    with pytest.raises(RuntimeError, match=r"describe_decay gives .*\(1, 8\).*fake gives .*\(8,\)"):
        xopt.check(lambda s, x: decay(s, x, wrong=True), xopt.randn(4, 8), xopt.randn(8))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_subgraph_is_replaced(xopt, replaced, dynamic):
    def f(x, scale):
        return (x + 1).sin() * scale + x.cos() * scale

    ran.clear()
    fallbacks = ["xopt_test.scaled_sine.default"]
    assert (
        xopt.check(f, xopt.randn(5, 6), xopt.randn(6), dynamic=dynamic, fallbacks=fallbacks).copies
        == []
    )
    assert ran == [(5, 6)]


def test_a_replacement_that_updates_an_argument_is_refused(xopt):
    with pytest.raises(ValueError, match="updates an argument"):
        torch_xopt.replace(lambda x: x + 1, lambda x: x.add_(1), [xopt.randn(4)])
