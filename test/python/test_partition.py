"""Who runs what: xopt, eager PyTorch or Inductor."""

import collections

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import torch_xopt
from harness import EXACT

aten = torch.ops.aten
SORT = "aten.sort.default"


def through_the_backend(function, args, options):
    return torch.compile(function, backend="xopt", options=options)


def through_aot_autograd(function, args, options):
    def compiler(graph, inputs):
        return torch_xopt.compile_fx(graph, inputs, options=options)

    return torch.compile(function, backend=aot_autograd(fw_compiler=compiler))


def through_compile_fx(function, args, options):
    return torch_xopt.compile_fx(make_fx(function)(*args), args, options=options)


def through_compile(function, args, options):
    return torch_xopt.compile(function, buckets=[], options=options)


every_way = pytest.mark.parametrize(
    "build", [through_the_backend, through_aot_autograd, through_compile_fx, through_compile]
)


class TestRegions:
    def test_independent_calls_share_the_kernels_around_them(self, xopt):
        def f(x):
            a = (x + 1).sort()[0].exp()
            b = (x * 2).sort()[0].sin()
            return a, b, (x - 3).sort()[0].cos()

        assert xopt.check(f, xopt.randn(5, 8), fallbacks=[SORT] * 3).launches == 2

    def test_dependent_calls_stay_apart(self, xopt):
        def f(x):
            return (-(x + 1).sort()[0]).sort()[0] * 2

        assert xopt.check(f, xopt.randn(5, 8), fallbacks=[SORT] * 2).launches == 3

    def test_an_update_does_not_pass_a_reader(self, xopt):
        def f(cache, index, x):
            old = cache.sort()[0]
            cache.index_copy_(0, index, x)
            return old, cache.sort()[0]

        args = xopt.randn(6, 8), xopt.tensor([4]), xopt.randn(1, 8)
        assert xopt.check(f, *args, fallbacks=[SORT] * 2).copies == []

    def test_dead_code_is_dropped(self, xopt):
        def f(x):
            (x @ x).sort()[0].exp()
            return x + 1

        assert xopt.check(f, xopt.randn(8, 8)).launches == 1
        x = xopt.randn(8, 8)
        assert xopt.compare(through_compile_fx(f, [x], None), f, x).launches == 1

    def test_a_cheap_value_is_computed_again_after_a_call(self, xopt):
        def f(x):
            wide = x.float() * 2
            return wide.amax(1).sort()[0][:, None] + wide

        x = xopt.randn(64, 256, dtype=torch.bfloat16)
        assert xopt.check(f, x, fallbacks=[SORT], options={"cuda_graphs": False}).launches == 2
        assert [n for n in xopt.allocated if n >= x.nbytes] == [2 * x.nbytes]


def block(x, cos, sin, weight):
    x = x.exp() @ weight
    x = x * cos + torch.cat([-x[:, 4:], x[:, :4]], -1) * sin
    return (x @ weight).tanh() * 2


def get_block_arguments(xopt):
    return xopt.randn(6, 8), xopt.randn(6, 8), xopt.randn(6, 8), xopt.randn(8, 8) / 8


ROTARY_OPS = {aten.mul, aten.add.Tensor, aten.neg, aten.cat}


class TestOptions:
    @every_way
    def test_a_set_of_ops(self, xopt, build):
        args = get_block_arguments(xopt)
        fallbacks = [f"aten.{name}.default" for name in ("exp", "mm", "mm", "tanh")]
        compiled = build(block, args, {"ops": ROTARY_OPS, "strict": True})
        report = xopt.compare(compiled, block, *args, fallbacks=fallbacks)
        assert report.launches == 2
        assert {x.reason for x in report.fallbacks} == {"the option 'ops' leaves it out"}

    @pytest.mark.parametrize("required", [aten.cat, aten.slice])
    def test_only_regions_with_a_required_op(self, xopt, required):
        options = {"ops": ROTARY_OPS, "required_ops": [required]}
        fallbacks = [f"aten.{name}.default" for name in ("exp", "mm", "mm", "tanh")]
        args = get_block_arguments(xopt)
        report = xopt.check(
            block, *args, options=options, fallbacks=[*fallbacks, "aten.mul.Tensor"]
        )
        assert report.launches == 1
        assert "required_ops" in report.fallbacks[-1].reason

    def test_a_region_does_not_reach_around_a_call(self, xopt):
        def f(x):
            y = torch.cat([x, x]) * 2
            return y.sort()[0] + y

        fallbacks = [SORT, "aten.add.Tensor"]
        xopt.check(f, xopt.randn(8), options={"required_ops": [aten.cat]}, fallbacks=fallbacks)

    def test_updates_stay_in_place_outside_the_set(self, xopt):
        def f(cache, index, x):
            return cache.index_copy_(0, index, x * 2).sum(0)

        args = xopt.randn(64, 8), xopt.tensor([4]), xopt.randn(1, 8)
        options = {"ops": [aten.mul, aten.sum], "fallback": "inductor"}
        report = xopt.check(f, *args, options=options, fallbacks=["aten.index_copy.default"])
        assert report.copies == []

    def test_inductor_takes_the_rest(self, xopt):
        def f(x, y):
            values, order = (x * 2).flatten().sort()
            z = values.view(x.shape).exp().t()
            return (z * y.t()).t(), z[1:], order

        compiled = torch.compile(
            f, backend="xopt", dynamic=True, options={"ops": [aten.mul], "fallback": "inductor"}
        )
        for sizes in [(5, 8), (7, 3)]:
            fallbacks = ["inductor(aten.sort.default, aten.exp.default)"]
            args = xopt.randn(*sizes), xopt.randn(*sizes)
            assert xopt.compare(compiled, f, *args, fallbacks=fallbacks).launches == 2

    @every_way
    def test_a_caller_s_decomposition(self, xopt, build):
        def f(x):
            return x.kthvalue(1)[0] * 2

        def smallest(x, k, dim=-1, keepdim=False):
            return x.amin(dim), (-x).argmax(dim)

        x = xopt.randn(5, 8)
        compiled = build(f, [x], {"decompositions": {aten.kthvalue.default: smallest}})
        assert xopt.compare(compiled, f, x, **EXACT).launches == 1

    @every_way
    def test_strict_names_the_op_and_its_line(self, xopt, build):
        def f(x):
            return x.sort()[0] + 1

        x = xopt.randn(4)
        line = f"{__file__}:{f.__code__.co_firstlineno + 1}"
        # A graph from `make_fx` has no lines.
        line = "an unknown line" if build is through_compile_fx else line
        with pytest.raises(RuntimeError, match=f"'strict'.*\n.*{SORT} at {line}: xopt has no"):
            build(f, [x], {"strict": True})(x)
        assert xopt.ran == []

    def test_strict_covers_arguments_that_move(self, xopt):
        compiled = torch.compile(
            lambda a, b: a.mul_(2) + b, backend="xopt", options={"strict": True}
        )
        x = xopt.randn(16)
        compiled(x[:8], x[4:12])
        with pytest.raises(torch_xopt.FallbackError, match="no longer share memory"):
            compiled(x[:8], xopt.randn(8))

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"ops": ["add"]}, "ops to be a collection of ops .* found 'add'"),
            ({"required_ops": aten.cat}, "required_ops to be a collection"),
            ({"decompositions": {aten.sort: max}}, "decompositions to be a mapping of ops"),
            ({"fallback": "triton"}, "'eager' or 'inductor', found 'triton'"),
        ],
    )
    def test_a_bad_option_is_named(self, options, message):
        with pytest.raises(ValueError, match=message):
            torch_xopt.compile(block, options=options)


@pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")
def test_flex_attention_goes_to_inductor(xopt):
    mask = create_block_mask(lambda b, h, q, k: q >= k, None, None, 128, 128, xopt.device)

    def f(x, slopes):
        def bias(score, batch, head, query, key):
            return score + slopes[head] * (key - query)

        return flex_attention(x * 2, x, x + 1, bias, mask) + 1

    args = xopt.randn(1, 2, 128, 16), xopt.tensor([0.5, 0.25])
    report = xopt.check(f, *args, fallbacks=["inductor(flex_attention)"])
    assert report.launches == 2


class TestPrograms:
    def test_an_exported_program_with_nested_arguments(self, xopt):
        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.linear = torch.nn.Linear(8, 8)
                self.register_buffer("count", torch.zeros(()))

            def forward(self, pair, *, named):
                self.count += 1
                return {"sum": [self.linear(pair[0]) + pair[1]], "scaled": named["x"] * self.count}

        def get_arguments():
            return ((xopt.randn(3, 8), xopt.randn(8)),), {"named": {"x": xopt.randn(5)}}

        model = Model().to(xopt.device)
        program = torch.export.export(model, *get_arguments())
        for compiled in (
            torch_xopt.compile(program),
            torch.compile(program.module(), backend="xopt"),
        ):
            args, kwargs = get_arguments()
            model.count.fill_(4)
            expected = model(*args, **kwargs)
            model.count.fill_(4)
            torch.testing.assert_close(compiled(*args, **kwargs), expected)
            assert model.count == 5
        assert [report.fallbacks for report in xopt.ran] == [[], []]

    def test_graph_breaks_and_nested_results(self, xopt):
        Pair = collections.namedtuple("Pair", "left right")

        def f(named):
            y = named["x"][0].add_(1) * 2
            if y.sum() > 0:
                y = y.sin()
            return Pair({"y": y + named["x"][1]}, [None, 3])

        compiled = torch.compile(f, backend="xopt")
        for start in (5.0, -5.0):
            ours, theirs = ({"x": [xopt.tensor([start] * 3), xopt.tensor(2.0)]} for _ in range(2))
            torch.testing.assert_close((compiled(ours), ours), (f(theirs), theirs))
        assert [(x.launches > 0, x.fallbacks) for x in xopt.ran] == [(True, [])] * 4

    @pytest.mark.parametrize("dynamic", [False, True])
    def test_the_branches_of_a_conditional_are_compiled(self, xopt, dynamic):
        def f(x):
            y = x.t() * 2
            return torch.cond(x.sum() > 0, lambda y: y.sin() + x.t(), lambda y: y.cos(), [y]) * 3

        compiled = torch.compile(f, backend="xopt", dynamic=dynamic, options={"strict": True})
        for sign, rows in [(1, 4), (-1, 4), (1, 6)]:
            x = xopt.randn(rows, 5).abs() * sign
            xopt.ran.clear()
            torch.testing.assert_close(compiled(x), f(x))
            branch, outer = xopt.ran
            assert (branch.launches, branch.fallbacks) == (1, [])
            assert [entry.op for entry in outer.fallbacks] == ["cond"]

    def test_an_exported_conditional(self, xopt):
        class Model(torch.nn.Module):
            def forward(self, x):
                return torch.cond(x.sum() > 0, torch.sin, torch.cos, [x * 2]) * 3

        x = xopt.randn(4).abs()
        compiled = torch_xopt.compile(torch.export.export(Model(), (x,)))
        torch.testing.assert_close((compiled(x), compiled(-x)), (Model()(x), Model()(-x)))
        assert [len(report.fallbacks) for report in xopt.ran] == [0, 1, 0, 1]

    def test_gradients_through_a_conditional(self, xopt):
        def f(x):
            return torch.cond(x.sum() > 0, torch.sin, torch.cos, [x * 2]).t().sum(0).square().sum()

        compiled = torch.compile(f, backend="xopt", fullgraph=True)
        for sign in (1, -1):
            x = (xopt.randn(4, 5).abs() * sign).requires_grad_()
            with torch.enable_grad():
                actual, expected = (torch.autograd.grad(each(x), x) for each in (compiled, f))
            torch.testing.assert_close(actual, expected)
        assert all(report.launches for report in xopt.ran)

    @pytest.mark.parametrize("fullgraph", [False, True])
    def test_sizes_that_depend_on_data(self, xopt, fullgraph):
        def f(x, table):
            rows = (x * 2 > 1).nonzero()[:, 0]
            return (table[rows] * 2).sum(0) + table[0], rows

        compiled, table = torch.compile(f, backend="xopt", fullgraph=fullgraph), xopt.randn(9, 4)
        for count in (5, 3, 0, 1, 9):
            x = (torch.arange(9, device=xopt.device) < count).float()
            xopt.ran.clear()
            torch.testing.assert_close(compiled(x, table), f(x, table))
            assert sum(report.launches for report in xopt.ran) >= 2

    @pytest.mark.parametrize("is_inside", [False, True])
    def test_autocast(self, xopt, is_inside):
        def f(x, weight):
            with torch.autocast(
                xopt.device.type,
                torch.bfloat16,
                enabled=is_inside or torch.is_autocast_enabled(xopt.device.type),
            ):
                low = functional.linear(x, weight)
            with torch.autocast(xopt.device.type, enabled=False):
                return low, functional.linear(x, weight) + low

        # Sums of few small integers are exact in either type.
        x, weight = (xopt.randint(-3, 4, 8, 16, dtype=torch.float32) for _ in range(2))
        with torch.autocast(xopt.device.type, torch.bfloat16, enabled=not is_inside):
            assert xopt.check(f, x + 2**-10, weight, **EXACT).launches > 0
