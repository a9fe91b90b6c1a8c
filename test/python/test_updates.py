"""Updates in place: the values, and the copies that they take."""

import pytest
import torch

from harness import EXACT

pytestmark = pytest.mark.usefixtures("both_modes")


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


@pytest.mark.parametrize(
    ("function", "sizes", "copies"),
    [
        (shift_right, (4096, 1024), 1),
        (shift_left, (4096, 1024), 1),
        (transpose, (64, 64), 1),
        (swap_halves, (64, 64), 2),
    ],
)
def test_no_element_is_read_after_it_is_overwritten(xopt, function, sizes, copies):
    report = xopt.check(function, xopt.randn(*sizes, dtype=torch.bfloat16), **EXACT)
    assert len(report.copies) <= copies


@pytest.mark.parametrize("dynamic", [False, True])
def test_cache_writes_take_no_copy(xopt, dynamic):
    def f(cache, counter, rows, new):
        cache[:2] = 0
        cache.index_copy_(0, rows + counter, new)
        cache[5:, 1:].t()[2:4] *= 2
        counter += 1

    arguments = xopt.randn(900, 8), xopt.tensor(1), xopt.tensor([3, 9]), xopt.randn(2, 8)
    assert xopt.check(f, *arguments, dynamic=dynamic).copies == []
    assert sum(xopt.allocated) < arguments[0].nbytes / 2


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int64, torch.float8_e4m3fn])
def test_one_token_goes_into_a_cache_of_bytes(xopt, dtype):
    def f(cache, slot, token):
        cache[1].view(dtype)[slot] = token

    cache = torch.zeros(2, 512, 32, dtype=torch.uint8, device=xopt.device)
    token = (xopt.randn(1, 32 // dtype.itemsize) * 9).to(dtype)
    torch.compile(f, backend="xopt")(cache, xopt.tensor([7]), token)
    assert torch.equal(cache[1, 7], token.view(torch.uint8)[0])
    assert cache.count_nonzero() == cache[1, 7].count_nonzero()
    assert xopt.ran[0].copies == []
    assert len(xopt.ran[0].fallbacks) == (dtype == torch.float8_e4m3fn)
    assert sum(xopt.allocated) < 512


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_kept_copy_covers_only_what_is_overwritten(xopt, dynamic):
    def f(cache, new):
        old = cache.clone()
        cache[3:5] = new
        return (old * cache).sum(0)

    cache, new = xopt.randint(-3, 3, 4096, 16), xopt.randint(-3, 3, 2, 16)
    xopt.check(lambda cache: (cache * cache).sum(0), cache, dynamic=dynamic)
    for_the_sum = sum(xopt.allocated)
    xopt.allocated.clear()
    (copy,) = xopt.check(f, cache, new, dynamic=dynamic).copies
    assert f"test_updates.py:{f.__code__.co_firstlineno + 3} needs the old value" in copy.reason
    assert sum(xopt.allocated) - for_the_sum < 1024


def test_a_reader_runs_first_if_that_saves_a_copy(xopt):
    def f(cache, rows, weight):
        old = cache.clone()
        cache[rows] = 0
        return old.sum(1), old @ weight, old.logcumsumexp(0)

    arguments = xopt.randn(16, 8), xopt.tensor([3]), xopt.randn(8, 8)
    assert xopt.check(f, *arguments, fallbacks=["aten.logcumsumexp.default"]).copies == []


def test_a_reader_of_other_elements_needs_no_copy(xopt):
    def f(x):
        left = x[:, :4].clone()
        x[:, 4:] = left * 2
        x[:, 5] += 1
        return left + x[:, 4:]

    assert xopt.check(f, xopt.randn(16, 8)).copies == []


def test_out_arguments(xopt):
    def f(x, y, out):
        torch.add(x, y, out=out[1])
        torch.mm(x, y, out=out[0])

    xopt.check(f, xopt.randn(8, 8), xopt.randn(8, 8), xopt.randn(2, 8, 8))


def test_an_op_without_a_kernel_updates_in_place(xopt):
    def f(cache, rows, new):
        cache[1].index_add_(0, rows, new)
        cache.index_put_([rows], new[0], accumulate=True)

    fallbacks = ["aten.index_add.default", "aten.index_put.default"]
    arguments = xopt.randn(4, 64, 8), xopt.tensor([3, 1]), xopt.randn(2, 8)
    assert xopt.check(f, *arguments, fallbacks=fallbacks).copies == []
    assert xopt.allocated == []


@pytest.mark.parametrize("dynamic", [False, True])
def test_as_strided(xopt, dynamic):
    def f(x, y):
        x.as_strided((2, 3), (7, 2), 1).mul_(2)
        return y.as_strided((3, 3), (1, 2), 4) + 1

    assert xopt.check(f, xopt.randn(4, 6), xopt.randn(6, 4).t(), dynamic=dynamic).copies == []


def test_as_strided_on_an_input_that_moved_is_refused(xopt):
    compiled = torch.compile(lambda x: x.as_strided((2,), (1,), 4) + 1, backend="xopt")
    whole = xopt.randn(12)
    assert torch.equal(compiled(whole[:8]), whole[4:6] + 1)
    with pytest.raises(RuntimeError, match="'x' starts at element 4 of its storage"):
        compiled(whole[4:])


@pytest.mark.parametrize(
    ("function", "prepare"),
    [
        (lambda x: x.add_(1), lambda x: x.expand(3, 4)),
        (lambda x: x.expand(3, 4).add_(1), lambda x: x),
        (lambda x: x.as_strided((3, 4), (0, 1)).mul_(2), lambda x: x),
    ],
)
def test_an_update_of_a_tensor_that_overlaps_itself_is_refused(xopt, function, prepare):
    x = xopt.randn(4)
    before = x.clone()
    with pytest.raises(RuntimeError, match=r"overlap|single memory location"):
        torch.compile(function, backend="xopt")(prepare(x))
    assert torch.equal(x, before)


def test_aliased_inputs_that_shift_or_part_are_like_eager(xopt, caplog):
    def f(a, b):
        a.mul_(2)
        return a + b

    compiled = torch.compile(f, backend="xopt")
    ours, theirs = (xopt.tensor(range(12), torch.float32) for _ in range(2))
    for a, b in [(0, 2), (0, 2), (0, 3), (1, 3)]:
        assert torch.equal(
            compiled(ours[a : a + 6], ours[b : b + 6]), f(theirs[a : a + 6], theirs[b : b + 6])
        )
    assert torch.equal(ours, theirs)
    assert compiled(ours.new_ones(6), ours.new_ones(6)).tolist() == [3] * 6
    assert len(xopt.ran) >= 2
    assert "'a', 'b' no longer share memory" in caplog.text


def test_aliased_inputs_may_be_returned(xopt):
    def f(a, b):
        return a.mul_(2), b[1:].add_(1)

    ours, theirs = (xopt.tensor(range(12), torch.float32) for _ in range(2))
    actual = torch.compile(f, backend="xopt")(ours.view(3, 4).t(), ours[2:8])
    torch.testing.assert_close((actual, ours), (f(theirs.view(3, 4).t(), theirs[2:8]), theirs))
    assert xopt.ran


def test_a_value_keeps_its_place_for_a_later_op(xopt):
    def f(x, rows):
        x.view(torch.int16)[:, 1::2] ^= -(2**15)
        x.index_add_(0, rows, x[:2].clone()).digamma_()

    fallbacks = ["aten.index_add.default", "aten.digamma.default"]
    xopt.check(f, xopt.randn(4, 4), xopt.tensor([3, 1]), fallbacks=fallbacks)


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
