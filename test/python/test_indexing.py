import pytest
import torch
import torch.nn.functional as F

from harness import EXACT

both_ways = pytest.mark.parametrize("dynamic", [False, True])


@both_ways
def test_views_fuse(xopt, dynamic):
    def f(x):
        a, b = x.split([2, x.shape[1] - 2], 1)
        views = [
            x.permute(2, 0, 1).reshape(-1, x.shape[1]),
            x[1:, ::2, -1].unsqueeze(0).expand(3, -1, -1),
            x.flatten()[3:-2],
            x.diagonal(0, 1, 2),
            x.unfold(2, 3, 2),
            x.transpose(0, 1).flatten()[::3],
            a,
            b,
            x[0, 0, 0],
        ]
        return [view * 2 for view in views]

    xopt.check(f, xopt.randn(4, 6, 8), dynamic=dynamic, **EXACT)


@both_ways
def test_strided_inputs(xopt, dynamic):
    def f(x, y, z):
        return x + y, y * z, x.exp().sum(0) + z[0]

    wide = xopt.randn(9, 40)
    xopt.check(
        f, xopt.randn(16, 9).t(), wide[:, 3:35:2], xopt.randn(16).expand(9, 16), dynamic=dynamic
    )


def test_a_size_may_follow_from_a_later_input(xopt):
    def f(flat, matrix):
        flat[:] = flat * 2 + matrix.flatten()

    xopt.check(f, xopt.randn(12), xopt.randn(3, 4), dynamic=True)


def test_outputs_share_memory_like_eager(xopt):
    def f(x):
        y = x + 1
        return y, y[1:], y.t(), x.view(-1), x.clone(), x + 1, y.clone()

    xopt.check(f, xopt.randn(4, 6), **EXACT)


@both_ways
def test_joining(xopt, dynamic):
    def f(x, y):
        joined = torch.cat([x, y.half()], 1), torch.cat([x, x[:0], x * 2]), torch.stack([x, -x], -1)
        return joined, F.pad(x, (2, 1, -1, 3), value=7), x.repeat(2, 1, 3), x.tril(), x.triu(1)

    xopt.check(f, xopt.randn(5, 8), xopt.randn(5, 3), dynamic=dynamic, **EXACT)


@both_ways
def test_gathers(xopt, dynamic):
    def f(x, rows, grid):
        advanced = (
            x[rows - 5],
            x[:, rows],
            x[rows, :, rows],
            x[:, grid, rows],
            x[grid.int()],
            x[1, grid],
        )
        picked = x.index_select(-1, rows), x.gather(1, grid[None]), F.embedding(grid, x[0])
        return advanced, picked

    xopt.check(
        f,
        xopt.randn(5, 6, 8),
        xopt.randint(0, 5, 3),
        xopt.randint(0, 5, 2, 3),
        dynamic=dynamic,
        **EXACT,
    )


@both_ways
def test_scatters(xopt, dynamic):
    def f(x, rows, new):
        sliced = x.clone()
        sliced[1:, 2] = 3
        sliced[0, :, ::2] *= 2
        sliced[:, rows - 6] = new
        index = rows.expand(2, 4, 3)
        return (
            sliced,
            x.index_copy(1, rows, new),
            x.scatter(2, index, x * 2),
            x.scatter(-1, index, 9),
            x.index_fill(-1, rows - 3, 2),
        )

    xopt.check(
        f,
        xopt.randn(5, 6, 8),
        xopt.tensor([4, 0, 2]),
        xopt.randn(5, 3, 8),
        dynamic=dynamic,
        **EXACT,
    )


@pytest.mark.parametrize("index", [8, -9, 2**40])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: F.embedding(i, x),
        lambda x, i: x[i],
        lambda x, i: x.index_copy_(0, i, x.new_ones(1, 4)),
    ],
)
def test_an_index_out_of_range_is_an_error(xopt, emulator_only, function, index):
    x = xopt.randn(8, 4)
    before = x.clone()
    with pytest.raises(RuntimeError, match=r"index out of range at .*test_indexing.py:\d+"):
        torch.compile(function, backend="xopt")(x, xopt.tensor([index]))
    assert torch.equal(x, before)


def test_offsets_pass_two_to_the_31(xopt):
    # Pages that are never touched take no memory.
    table = torch.empty(2**21 + 2, 1024, dtype=torch.int8, device=xopt.device)
    rows = xopt.tensor([2**21 - 1, 2**21, 2**21 + 1], torch.int32)
    new = xopt.randint(-99, 99, 3, 1024, dtype=torch.int8)

    def f(table, rows, new):
        table[rows] = new
        return table.index_select(0, rows)

    assert torch.equal(torch.compile(f, backend="xopt")(table, rows, new), new)
    assert torch.equal(table[-3:], new)
    assert not xopt.ran[0].fallbacks


@both_ways
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
@pytest.mark.parametrize("sizes", [(2, 136, 160), (1, 183, 181), (3, 4096, 3), (1, 1040, 1048)])
def test_transposes(xopt, sizes, dtype, dynamic):
    def f(x, y):
        joined = torch.cat([x.mT[..., 8:], y[..., :8]], -1)
        return x.mT.contiguous(), y + x.mT, x.permute(2, 1, 0).flatten() + 1, joined

    x, y = (xopt.randint(-50, 50, *sizes, dtype=dtype) for _ in range(2))
    xopt.check(f, x, y.mT.contiguous(), dynamic=dynamic, **EXACT)


@both_ways
def test_flips_rolls_and_mirrors(xopt, dynamic):
    def f(x):
        flipped = x.flip(-1), x.flip(0, 1), x.rot90(1, (1, 2))
        rolled = x.roll(3, 2), x.roll((-1, 13), (0, 1)), x.roll(5), x.roll(x.shape[0], -1)
        padded = F.pad(x, (2, 3), mode="reflect"), F.pad(x, (1, 0, 2, 2), mode="replicate")
        return [each * 2 for each in (*flipped, *rolled, *padded)]

    xopt.check(f, xopt.randn(3, 5, 16), dynamic=dynamic, **EXACT)


@pytest.mark.parametrize("move", [lambda x: x.flip(0), lambda x: x.roll(8, 0)])
def test_a_tensor_may_take_its_own_elements_in_another_order(xopt, move):
    def f(x, y):
        x.copy_(move(x))
        y[:3000] = move(y[2000:])

    xopt.check(f, xopt.randn(5000), xopt.randn(5000), **EXACT)


def test_a_mask_assigns_one_value(xopt):
    def f(x):
        x[x > 1] = 7
        x[:, x[0, :, 0] < 0] = 5

    xopt.check(f, xopt.randn(3, 5, 4), **EXACT)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x.gather(1, i[None]),
        lambda x, i: x.scatter(1, i[None], 1.0),
        lambda x, i: x.take(i * 8),
        lambda x, i: F.cross_entropy(x[:1], i),
    ],
)
def test_ops_made_of_gathers_check_their_indices(xopt, emulator_only, function):
    with pytest.raises(RuntimeError, match=r"index out of range at .*test_indexing.py:\d+"):
        torch.compile(function, backend="xopt")(xopt.randn(8, 4), xopt.tensor([4]))


def test_reductions_and_transposes_pass_two_to_the_31(xopt):
    def f(x):
        return x.t().contiguous(), x.sum(0), x.argmax(1), x.flip(0).cumsum(1)

    x = torch.empty(136, 2**24, dtype=torch.int8, device=xopt.device)[:, :256]
    x.copy_(xopt.randint(-99, 99, *x.shape))
    torch.testing.assert_close(torch.compile(f, backend="xopt")(x), f(x), **EXACT)
    assert not xopt.ran[0].fallbacks


@both_ways
def test_splitting_an_empty_tensor(xopt, dynamic):
    def f(x):
        parts = *x.split(2), *x.split(3, 1), *x.chunk(2), *x.split([0, 0]), *x.unbind(1)
        return [part.sum() + 1 for part in parts]

    xopt.check(f, xopt.randn(0, 4), dynamic=dynamic)


def test_a_view_may_start_where_data_says(xopt):
    def f(x, start):
        return x.narrow(1, start.item(), 2)

    x, start = xopt.randn(3, 5), xopt.tensor(2)
    assert torch.equal(torch.compile(f, backend="xopt", fullgraph=True)(x, start), x[:, 2:4])
    assert xopt.ran


def test_a_tensor_of_no_dimension_can_be_indexed(xopt):
    def f(x, i):
        return x.gather(0, i), x.scatter(0, i, x * 2), x.index_select(0, i), x.gather(0, i[None])

    xopt.check(f, xopt.randn(), xopt.tensor(0), **EXACT)


def test_a_product_takes_the_last_of_some_chunks(xopt):
    def f(x, y):
        return y @ (x.chunk(3, 1)[2] + 1)

    xopt.check(f, xopt.randn(7, 11), xopt.randn(5, 7), dynamic=True)
