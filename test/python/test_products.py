import pytest
import torch
import torch.nn.functional as F

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def get_families(report):
    return [name.split("_")[0] for name in report.launched]


def weights(xopt, rows, columns, dtype=torch.float32):
    return xopt.randn(rows, columns, dtype=dtype) / columns**0.5


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("vectors", "rows", "columns"),
    [(1, 1, 8), (1, 37, 576), (3, 64, 40), (4, 10, 8200), (1, 600, 2048)],
)
def test_matvec_is_as_close_to_float64_as_rounding_allows(xopt, vectors, rows, columns, dtype):
    x, w = xopt.randn(vectors, columns, dtype=dtype), weights(xopt, rows, columns, dtype)
    actual = torch.compile(F.linear, backend="xopt")(x, w)
    exact = F.linear(x.double(), w.double())
    torch.testing.assert_close(actual.double(), exact, rtol=torch.finfo(dtype).eps / 2, atol=2e-6)
    assert get_families(xopt.ran[0]) == ["matvec" if vectors == 1 else "matmul"]


@pytest.mark.parametrize(("threads", "loads"), [(1, 1), (8, 3), (32, 16), (64, 4), (256, 8)])
def test_every_tiling_gives_the_same_values(xopt, threads, loads):
    def f(x, gate, up, bias):
        x = F.rms_norm(x, x.shape[-1:], eps=1e-5)
        return F.silu(F.linear(x, gate)) * F.linear(x, up, bias)

    arguments = (
        xopt.randn(1, 1000),
        weights(xopt, 19, 1000),
        weights(xopt, 19, 1000),
        xopt.randn(19),
    )
    report = xopt.check(f, *arguments, options={"matvec_threads": threads, "matvec_loads": loads})
    assert get_families(report) == ["matvec"]


def test_products_of_one_vector_share_a_launch(xopt):
    def f(x, packed, other, residual):
        gate, up = F.linear(x, packed).chunk(2, -1)
        residual += F.linear(x, other)
        return F.gelu(gate) * up

    arguments = xopt.randn(1, 64), weights(xopt, 48, 64), weights(xopt, 40, 64), xopt.randn(1, 40)
    report = xopt.check(f, *arguments)
    assert (get_families(report), report.copies) == (["matvec"], [])


def test_a_product_may_update_its_own_vector(xopt):
    xopt.check(lambda x, w: x.add_(F.linear(x, w)), xopt.randn(1, 512), weights(xopt, 512, 512))


def test_weights_are_read_at_each_call(xopt):
    layer = torch.nn.Linear(32, 8, device=xopt.device)
    compiled, x = torch.compile(layer, backend="xopt"), xopt.randn(1, 32)
    compiled(x)
    layer.weight.mul_(3)
    torch.testing.assert_close(compiled(x), layer(x))
    assert len(xopt.ran) == 2


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_larger_products_go_to_the_library(xopt, dtype, dynamic):
    def f(x, w, bias, batch):
        plain = x @ w, w.t() @ x.t(), x[:, 2:9] @ w[2:9, 1:], x[::2, ::2] @ w[::2], (x + 1) @ w
        return plain, F.linear(x * 2, w.t(), bias), batch @ batch.mT, batch @ w

    # Small integers make every order of summation exact.
    sizes = (130, 72), (72, 65), (65,), (3, 22, 72)
    arguments = [xopt.randint(-2, 3, *size, dtype=dtype) for size in sizes]
    assert xopt.check(f, *arguments, dynamic=dynamic).launched.count("library matmul") == 8


def test_degenerate_products(xopt):
    def f(x, w):
        return x[:, :0] @ w[:0], x[:0] @ w, x[:, :1] @ w[:1], w.t() @ x[0], x[:1, :7] @ w[:7]

    xopt.check(f, xopt.randn(6, 8), xopt.randn(8, 5))
