"""Ops that run in PyTorch."""

import logging

import pytest
import torch
from torch import Tensor
from torch._dynamo.backends.common import aot_autograd
from torch.fx.experimental.proxy_tensor import make_fx

import torch_xopt
from harness import EXACT


@torch.library.custom_op("xopt_test::attend", mutates_args=["cache"])
def attend(x: Tensor, num_prefill_tokens: int, cache: Tensor) -> Tensor:
    if cache.numel() == 0:
        return x * 2
    cache += 1
    return torch.cat([x[:num_prefill_tokens] * 3, x[num_prefill_tokens:] * 4])


attend.register_fake(lambda x, num_prefill_tokens, cache: torch.empty_like(x))


@torch.library.custom_op("xopt_test::strides", mutates_args=[])
def strides(x: Tensor) -> Tensor:
    return torch.tensor(x.stride(), device=x.device)


strides.register_fake(lambda x: x.new_empty(x.ndim, dtype=torch.int64))


@torch.library.custom_op("xopt_test::misbehave", mutates_args=[])
def misbehave(x: Tensor, how: str) -> Tensor:
    return {
        "transposed": x.t().contiguous().t(),
        "unaligned": torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape),
        "shorter": x[1:].clone(),
    }[how]


misbehave.register_fake(lambda x, how: torch.empty_like(x))


def layer(x, num_prefill_tokens, cache):
    x = (x + 1) * 5 - 5
    x = attend(x, num_prefill_tokens, cache)
    return (x + 2) * 5 - 10


def through_the_backend(*example):
    return torch.compile(layer, backend="xopt", dynamic=True)


def through_aot_autograd(*example):
    backend = aot_autograd(fw_compiler=torch_xopt.compile_fx, keep_inference_input_mutations=True)
    return torch.compile(layer, backend=backend, dynamic=True)


def through_make_fx(*example):
    return torch_xopt.compile_fx(make_fx(layer, tracing_mode="symbolic")(*example), example)


@pytest.mark.parametrize("build", [through_the_backend, through_aot_autograd, through_make_fx])
def test_one_graph_serves_profiling_prefill_and_decode(xopt, build):
    def ones(rows):
        return torch.ones(rows, 16, device=xopt.device)

    cache = torch.zeros(3, device=xopt.device)
    compiled = build(ones(7), 2, cache)
    assert torch.equal(compiled(ones(9), 9, cache[:0]), ones(9) * 50)
    for rows, prefill in [(5, 5), (12, 4), (300, 0)]:
        expected = torch.cat([ones(prefill) * 75, ones(rows - prefill) * 100])
        assert torch.equal(compiled(ones(rows), prefill, cache), expected)
    assert cache.tolist() == [3, 3, 3]
    assert len(xopt.ran) == 4
    for report in xopt.ran:
        assert (report.launches, report.copies) == (2, [])
        assert [entry.op for entry in report.fallbacks] == ["xopt_test.attend.default"]


def test_a_fallback_sees_the_strides_that_eager_gives(xopt):
    def f(x):
        return strides(x.t() + 1), strides((x * 2)[:, ::2]), strides(x[0].expand(3, -1))

    xopt.check(f, xopt.randn(4, 6), fallbacks=["xopt_test.strides.default"] * 3)


@pytest.mark.parametrize("how", ["transposed", "unaligned"])
def test_a_result_with_an_unpromised_layout_is_still_right(xopt, how):
    x = xopt.randn(40, 40)
    assert torch.equal(torch.compile(lambda x: misbehave(x, how) + 1, backend="xopt")(x), x + 1)
    assert xopt.ran[0].launches == 1


def test_a_result_with_unpromised_sizes_is_an_error(xopt):
    with pytest.raises(RuntimeError, match=r"misbehave.*\(3, 4\).*promised.*\(4, 4\)"):
        torch.compile(lambda x: misbehave(x, "shorter") + 1, backend="xopt")(xopt.randn(4, 4))


def test_unknown_ops_run_in_order_and_are_logged(xopt, caplog):
    def f(x):
        values, indices = (x * 2).sort()
        return values.logcumsumexp(0) + indices

    with caplog.at_level(logging.WARNING, "torch_xopt"):
        xopt.check(
            f, xopt.randn(5, 6), fallbacks=["aten.sort.default", "aten.logcumsumexp.default"]
        )
    assert "aten.sort.default at" in caplog.text


def test_random_numbers_follow_the_seed(xopt):
    def f(x):
        return torch.rand_like(x) + 1, torch.rand_like(x) + 1

    compiled, x = torch.compile(f, backend="xopt"), xopt.randn(9)
    torch.manual_seed(1)
    actual = compiled(x), compiled(x)
    torch.manual_seed(1)
    torch.testing.assert_close(actual, (f(x), f(x)), **EXACT)
    assert len(xopt.ran) == 2


def test_unsupported_dtypes(xopt):
    def f(x, total):
        total += (x + 1).cfloat()
        return total.abs() * 2, torch.view_as_complex(x * 2), x.view(torch.int32) + 1

    fallbacks = ["aten._to_copy.default", "aten.add.Tensor", "aten.abs.default"]
    report = xopt.check(f, xopt.randn(5, 2), xopt.randn(5, 2).cfloat(), fallbacks=fallbacks)
    assert report.fallbacks[0].reason == "torch.complex64 is not supported"


def test_a_negated_view_keeps_its_sign(xopt):
    x = torch.view_as_complex(xopt.randn(6, 2)).conj().imag
    torch.testing.assert_close(torch.compile(lambda x: x + 1, backend="xopt")(x), x + 1)
    assert xopt.ran


def test_sizes_that_depend_on_data(xopt):
    def f(x):
        count = (x > 0).sum().item()
        return (x[x > 0] * 2).sum() + 1, x * count

    x = xopt.randn(20)
    torch.testing.assert_close(torch.compile(f, backend="xopt", fullgraph=True)(x), f(x))
    assert xopt.ran[0].launches > 0


def test_an_input_may_be_given_other_storage(xopt):
    def f(x, y):
        x.set_(y + 1)
        return x * 2

    x, y = xopt.randn(4), xopt.randn(4)
    torch.testing.assert_close((torch.compile(f, backend="xopt")(x, y), x), ((y + 1) * 2, y + 1))


def test_an_op_with_an_effect(xopt):
    compiled = torch.compile(lambda x: torch.linalg.inv(x * 2) + 1, backend="xopt")
    x = torch.eye(3, device=xopt.device)
    torch.testing.assert_close(compiled(x), x / 2 + 1)
    assert xopt.ran[0].launches == 2


def test_a_result_that_nothing_uses_need_not_match_its_fake(xopt):
    def f(table, ids):
        return torch.nn.functional.embedding_bag(ids, table, mode="sum")

    arguments = xopt.randn(9, 4, dtype=torch.bfloat16), xopt.randint(0, 9, 3, 2)
    xopt.check(f, *arguments, fallbacks=["aten._embedding_bag_forward_only.default"])
