"""Updates in place: the values, and the copies that they take."""

import pytest
import torch

from harness import EXACT


def shift_right(x):
    x[1:] = x[:-1].clone()


def shift_left(x):
    x[:-1] = x[1:].clone()


def transpose(x):
    x.copy_(x.t().clone())


def swap_halves(x):
    top = x[:32].clone()
    x[:32] = x[32:]
    x[32:] = top


@pytest.mark.parametrize("function", [shift_right, shift_left, transpose, swap_halves])
def test_no_element_is_read_after_it_is_overwritten(xopt, function):
    xopt.check(function, xopt.randn(64, 64, dtype=torch.bfloat16), **EXACT)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_cache_writes_take_no_copy(xopt, mode):
    def f(cache, counter, rows, new):
        cache[:2] = 0
        cache.index_copy_(0, rows + counter, new)
        counter += 1

    with mode():
        report = xopt.check(
            f, xopt.randn(16, 8), xopt.tensor(1), xopt.tensor([3, 9]), xopt.randn(2, 8)
        )
    assert report.copies == []


def test_an_elementwise_update_is_one_kernel_in_place(xopt):
    report = xopt.check(lambda x, y: x.mul_(2).add_(y), xopt.randn(40, 30).t(), xopt.randn(40))
    assert (report.launches, report.copies) == (1, [])


def test_an_old_value_that_is_returned_survives(xopt):
    def f(cache, rows):
        old = cache.clone()
        cache[rows] = 0
        return old

    (copy,) = xopt.check(f, xopt.randn(16, 8), xopt.tensor([3]), **EXACT).copies
    assert "the caller needs it" in copy.reason


def test_a_value_that_is_stored_and_returned_is_not_the_input(xopt):
    def f(x):
        y = x + 1
        x.copy_(y)
        return y

    xopt.check(f, xopt.randn(8), **EXACT)


def test_two_inputs_may_swap(xopt):
    def f(a, b):
        old = a.clone()
        a.copy_(b)
        b.copy_(old)

    xopt.check(f, xopt.randn(3000), xopt.randn(3000), **EXACT)


def test_an_unaligned_view_is_updated_where_it_lies(xopt):
    compiled = torch.compile(lambda x: x.add_(1), backend="xopt")
    whole = torch.zeros(1025, device=xopt.device)
    compiled(whole[:-1])
    compiled(whole[1:])
    compiled(whole[:-1])
    assert whole.tolist() == [2] + [3] * 1023 + [1]
    assert len(xopt.ran) == 3


def test_arguments_that_start_to_overlap_are_named(xopt):
    def f(a, b):
        a.mul_(2)
        return a + b

    compiled = torch.compile(f, backend="xopt")
    xopt.compare(compiled, f, xopt.randn(8, 4), xopt.randn(8, 4))
    whole = xopt.randn(12, 4)
    before = whole.clone()
    with pytest.raises(RuntimeError, match="arguments 'a' and 'b' overlap"):
        compiled(whole[:8], whole[4:])
    assert torch.equal(whole, before)


def test_interleaved_arguments_do_not_overlap(xopt):
    def f(a, b):
        a.mul_(b)

    compiled = torch.compile(f, backend="xopt")
    compiled(xopt.randn(5, 8)[:, :4], xopt.randn(5, 8)[:, :4])
    whole = xopt.randn(5, 8)
    expected = whole[:, :4] * whole[:, 4:]
    compiled(whole[:, :4], whole[:, 4:])
    assert torch.equal(whole[:, :4], expected)
    assert len(xopt.ran) == 2


def test_an_update_reaches_an_input_that_is_its_view(xopt):
    def f(base, tail):
        base.add_(1)
        return tail[0] * 1

    base = xopt.randn(6, 4)
    expected = base[2] + 1
    assert torch.equal(torch.compile(f, backend="xopt")(base, base[2:]), expected)
    assert xopt.ran


def test_results_belong_to_the_caller(xopt):
    compiled = torch.compile(lambda counter: counter.add_(1) * 10, backend="xopt")
    counter = xopt.tensor([0])
    results = [compiled(counter) for _ in range(5)]
    assert [result.item() for result in results] == [10, 20, 30, 40, 50]
    assert len(xopt.ran) == 5
