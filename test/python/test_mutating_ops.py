"""Opaque ops that update their arguments."""

import pytest
import torch
import triton
import triton.language as tl
from torch import Tensor

pytestmark = pytest.mark.usefixtures("both_forms")

seen = []


@torch.library.custom_op("xopt_test::flash_decode", mutates_args=["k_cache", "v_cache"])
def flash_decode(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, k: Tensor, v: Tensor, cache_seqlens: Tensor
) -> Tensor:
    seen.append((k_cache.data_ptr(), v_cache.data_ptr()))
    rows = torch.arange(len(q), device=q.device)
    k_cache[rows, cache_seqlens], v_cache[rows, cache_seqlens] = k, v
    return q + (k_cache.float() * v_cache.float()).sum(1)


flash_decode.register_fake(lambda q, *rest: torch.empty_like(q))


@torch.library.custom_op("xopt_test::add_into", mutates_args=["out"])
def add_into(out: Tensor, x: Tensor) -> None:
    seen.append(out.stride())
    out += x


@torch.library.custom_op("xopt_test::many", mutates_args=["tensors", "maybe"])
def many(tensors: list[Tensor], maybe: Tensor | None, step: int) -> tuple[Tensor, Tensor]:
    for tensor in [*tensors, maybe] if maybe is not None else tensors:
        tensor += step
    return tensors[0].sum(), tensors[-1].amax()


many.register_fake(
    lambda tensors, maybe, step: (tensors[0].new_empty(()), tensors[0].new_empty(()))
)

ADD_INTO = "xopt_test.add_into.default"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float8_e4m3fn])
def test_flash_decoding_gets_the_caller_s_caches(xopt, both_modes, dtype):
    def f(x, k_cache, v_cache, new, lengths):
        return flash_decode(x * 2, k_cache, v_cache, new, new, lengths) + 1

    caches = [xopt.randn(2, 64, 8).to(dtype) for _ in range(2)]
    expected = [cache.clone() for cache in caches]
    x, new, lengths = xopt.randn(2, 8), xopt.randn(2, 8).to(dtype), xopt.tensor([3, 9])
    actual = torch.compile(f, backend=xopt.backend)(x, *caches, new, lengths)
    assert seen[-1] == tuple(cache.data_ptr() for cache in caches)
    torch.testing.assert_close(actual, f(x, *expected, new, lengths))
    assert all(torch.equal(a.float(), b.float()) for a, b in zip(caches, expected, strict=True))
    (report,) = xopt.ran
    assert (report.launches, report.copies, len(report.fallbacks)) == (2, [], 1)


@pytest.mark.parametrize("dynamic", [False, True])
def test_views_are_updated_where_they_lie(xopt, dynamic):
    def f(x, y):
        temporary = y * 2
        add_into(temporary.t(), y)
        add_into(x[1:3, ::2], temporary[:2, :2])
        add_into(x[0], x[3])
        return temporary + 1

    seen.clear()
    report = xopt.check(
        f, xopt.randn(4, 4), xopt.randn(3, 3), dynamic=dynamic, fallbacks=[ADD_INTO] * 3
    )
    assert (report.launches, report.copies) == (2, [])
    assert seen[:3] == seen[3:]


@pytest.mark.parametrize("has_optional", [False, True])
def test_lists_optionals_and_results(xopt, has_optional):
    def f(x, y):
        total, most = many([x[:2], y, x[2:3]], x[3] if has_optional else None, 2)
        return total + most

    report = xopt.check(f, xopt.randn(4, 4), xopt.randn(3), fallbacks=["xopt_test.many.default"])
    assert (report.launches, report.copies) == (1, [])


def test_an_input_may_lie_anywhere_in_its_storage(xopt):
    def f(x):
        add_into(x[1:], x.new_ones(()))
        add_into(x[0, 1:], x.new_ones(()))

    compiled = torch.compile(f, backend=xopt.backend)
    whole = torch.zeros(6, 4, device=xopt.device)
    for start in (2, 0, 4):
        compiled(whole[start : start + 2])
    assert whole.tolist() == [[0, 1, 1, 1], [1, 1, 1, 1]] * 3
    assert len(xopt.ran) == 3


def test_an_old_value_costs_one_copy_that_names_its_reader(xopt):
    def f(cache, x):
        old = cache.clone()
        add_into(cache[2:4], x)
        return (old * cache).sum()

    report = xopt.check(f, xopt.randint(0, 9, 256, 8), xopt.randint(0, 9, 8), fallbacks=[ADD_INTO])
    (copy,) = report.copies
    assert (
        f"test_mutating_ops.py:{f.__code__.co_firstlineno + 3} needs the old value" in copy.reason
    )
    assert sum(xopt.allocated) < 1024


def test_an_old_value_of_an_unsupported_type_survives(xopt):
    def f(total, x):
        old = total * 1
        add_into(total, x)
        add_into(old, total)
        return old

    fallbacks = ["aten.mul.Tensor", ADD_INTO, ADD_INTO]
    xopt.check(f, xopt.randn(4).cfloat(), xopt.randn(4), fallbacks=fallbacks)


@triton.jit
def double_rows(pointer, stride, width: tl.constexpr):
    addresses = pointer + tl.program_id(0) * stride + tl.arange(0, width)
    tl.store(addresses, tl.load(addresses) * 2)


def test_a_triton_kernel_updates_a_view(xopt, monkeypatch):
    def f(x):
        part = x[:, 4:]
        double_rows[(len(x),)](part, part.stride(0), 4)
        return x + 1

    if xopt.device.type == "cpu":
        # Triton needs a GPU, so its launch alone is stood in for.
        def launch(self, pointer, stride, width, **settings):
            pointer.as_strided(
                (
                    settings["grid"]({})[0] if callable(settings["grid"]) else settings["grid"][0],
                    width,
                ),
                (stride, 1),
            ).mul_(2)

        monkeypatch.setattr(triton.JITFunction, "run", launch)
        monkeypatch.setattr(torch.utils._triton, "has_triton", lambda **flags: True)
    report = xopt.check(f, xopt.randn(3, 8), fallbacks=["a Triton kernel"])
    assert (report.launches, report.copies) == (1, [])
