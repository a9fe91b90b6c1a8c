"""The public functions, their options and their errors."""

import shlex
import subprocess
import sys
import tempfile

import pytest
import torch
from functorch.compile import aot_function
from torch.fx.experimental.proxy_tensor import make_fx

import torch_xopt
from torch_xopt import toolchain
from torch_xopt.importer import ImportedGraph


def double(x):
    return x * 2


def compiles(text):
    return toolchain.compile_plan(text, torch.device("cpu"))


def test_the_backend_needs_no_import_and_the_emulator_speaks_once(tmp_path):
    script = (
        "import torch\n"
        "f = torch.compile(lambda x: x + 1, backend='xopt')\n"
        "print(f(torch.ones(2)).sum(), f(torch.ones(3)).sum())"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path
    )
    assert done.stdout.split() == ["tensor(4.)", "tensor(6.)"]
    assert done.stderr.count("emulator") == 1


@pytest.mark.parametrize("mode", [None, *torch._inductor.list_mode_options()])
def test_every_mode_is_accepted(xopt, mode):
    xopt.compare(torch.compile(double, backend="xopt", mode=mode), double, xopt.randn(3))


def test_an_unknown_option_lists_the_known(xopt):
    with pytest.raises(RuntimeError, match=r"unknown xopt option 'dump'; known: dump_dir"):
        xopt.check(double, xopt.randn(3), options={"dump": "."})


def test_dump_dir_keeps_the_input_and_the_ptx(xopt, tmp_path):
    folder = tmp_path / "a folder; $(x)"
    xopt.check(double, xopt.randn(3), options={"dump_dir": folder})
    (bundle,) = folder.iterdir()
    assert "arith.mulf" in (bundle / "input.mlir").read_text()
    assert ".entry map_0" in (bundle / "kernels.ptx").read_text()


def test_a_failure_can_be_repeated(xopt, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    get_text = ImportedGraph.get_text
    monkeypatch.setattr(ImportedGraph, "get_text", lambda *a: get_text(*a).replace("mulf", "muli"))
    x = xopt.randn(3)
    with pytest.raises(torch_xopt.CompileError, match=r"arith\.muli") as error:
        torch_xopt.compile_fx(make_fx(double)(x), [x])
    command = shlex.split(str(error.value).splitlines()[-1])
    repeated = subprocess.run(command, capture_output=True, text=True)
    assert repeated.returncode == 1
    assert "arith.muli" in repeated.stderr
    assert [path.name.split("-")[1] for path in tmp_path.glob("xopt-*")] == ["failure"]


def test_names_from_user_code_stay_text(xopt):
    path = '/tmp/a "b"\\ é).py'
    scope = {}
    exec(compile("def f(x):\n    return x.logcumsumexp(0) * 2", path, "exec"), scope)
    report = xopt.check(scope["f"], xopt.randn(3), fallbacks=["aten.logcumsumexp.default"])
    assert report.fallbacks[0].source == f"{path}:2"


def test_gradients(xopt):
    def f(x, w):
        return (torch.nn.functional.linear(x, w).tanh() ** 2).sum()

    inputs = xopt.randn(2, 8).requires_grad_(), xopt.randn(5, 8).requires_grad_()
    with torch.enable_grad():
        actual = torch.autograd.grad(torch.compile(f, backend="xopt")(*inputs), inputs)
        torch.testing.assert_close(actual, torch.autograd.grad(f(*inputs), inputs))
    assert len(xopt.ran) == 2


def test_numbers_that_change_between_calls(xopt):
    def f(x, count, scale):
        return x[count:] * scale + count, x[:count].sum(), count // 2

    compiled = torch.compile(f, backend="xopt")
    x = xopt.randn(9)
    for count, scale in [(2, 0.5), (3, 1.5), (5, 2.5), (-2, 2.5), (-4, 3.5), (40, 1.0)]:
        torch.testing.assert_close(compiled(x, count, scale), f(x, count, scale))
    assert len(xopt.ran) == 6


class TestCompileFx:
    def test_nested_arguments_and_updates(self, xopt):
        def f(named):
            named["total"].add_(named["x"])
            return {"same": named["total"], "new": [named["x"].t() + 1]}

        named = {"x": xopt.randn(3, 4), "total": xopt.randn(3, 4)}
        xopt.compare(torch_xopt.compile_fx(make_fx(f)(named), [named]), f, named)

    def test_a_graph_that_was_never_given_types(self, xopt):
        model = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.ReLU()).to(xopt.device)
        x = xopt.randn(1, 8)
        xopt.compare(torch_xopt.compile_fx(torch.fx.symbolic_trace(model), [x]), model, x)

    @pytest.mark.filterwarnings("ignore:Your compiler for AOTAutograd")
    def test_as_the_compiler_of_aot_function(self, xopt):
        xopt.compare(aot_function(double, torch_xopt.compile_fx), double, xopt.randn(5))

    def test_sizes_that_tracing_ruled_out_are_compiled_again(self, xopt):
        def f(x):
            return x[:2] + 1

        x = xopt.randn(5)
        compiled = torch_xopt.compile_fx(make_fx(f, tracing_mode="symbolic")(x), [x])
        for count in (9, 1, 0, 4, 1):
            xopt.compare(compiled, f, xopt.randn(count))

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            (lambda x: x[:2], r"expected sizes \[4, 4\], found \[2, 4\]"),
            (lambda x: x.t(), r"expected strides \[4, 1\], found \[1, 4\]"),
            (lambda x: x[0], "expected rank 2, found 1"),
            (lambda x: x.half(), "expected f32, found f16"),
        ],
    )
    def test_a_wrong_argument_is_named(self, xopt, change, message):
        x = xopt.randn(4, 4)
        with pytest.raises(RuntimeError, match=f"argument 'x_1': {message}"):
            torch_xopt.compile_fx(make_fx(double)(x), [x])(change(x))


class TestImportFx:
    def test_an_exported_program_with_a_symbolic_batch(self):
        model = torch.nn.Sequential(torch.nn.RMSNorm(8), torch.nn.Linear(8, 4))
        shapes = ({0: torch.export.Dim("batch")},)
        text = torch_xopt.import_fx(
            torch.export.export(model, (torch.randn(3, 8),), dynamic_shapes=shapes)
        )
        assert "tensor<?x4xf32, #xopt.sizes<s0>>" in text
        assert "xopt.call" not in text
        assert len(compiles(text)["arguments"]) == 4

    def test_views_and_updates_are_results(self):
        text = torch_xopt.import_fx(
            make_fx(lambda x, y: (x.t(), y.add_(1).sum()))(torch.ones(2, 3), torch.ones(2))
        )
        assert "xopt.updates = 1" in text
        assert len(compiles(text)["entries"][0]["results"]) == 2

    @pytest.mark.parametrize("library", ["cudnn", "efficient", "flash"])
    def test_each_gpu_library_s_attention(self, library):
        op = getattr(torch.ops.aten, f"_scaled_dot_product_{library}_attention")

        def f(q, k, bias):
            rest = () if library == "flash" else (bias, False)
            return op(q, k, k, *rest, scale=0.5)[0].transpose(1, 2).flatten(2) * 2

        with torch._subclasses.FakeTensorMode():
            sizes = (2, 4, 1, 64), (2, 4, 32, 64), (2, 4, 1, 32)
            inputs = [torch.empty(size, dtype=torch.bfloat16) for size in sizes]
            graph = make_fx(f, tracing_mode="fake")(*inputs)
        text = torch_xopt.import_fx(graph)
        assert ("bias(" in text) == (library != "flash")
        assert "scale 0.5" in text
        assert compiles(text)["kernels"][0]["name"] == "attention_0"

    def test_a_graph_without_types_is_refused(self):
        with pytest.raises(ValueError, match="inputs have no types"):
            torch_xopt.import_fx(torch.fx.symbolic_trace(double))


class TestExplain:
    def test_it_lists_copies_and_fallbacks_with_their_lines(self, xopt):
        def f(x):
            x.copy_(x.t().clone())
            return x.logcumsumexp(0)

        report = torch_xopt.explain(f, xopt.randn(40, 40))
        line = f.__code__.co_firstlineno
        assert [entry.source for entry in report.copies] == [f"{__file__}:{line + 1}"]
        assert [entry.source for entry in report.fallbacks] == [f"{__file__}:{line + 2}"]
        assert "aten.logcumsumexp.default at" in str(report)
        assert "xopt has no kernel for it" in str(report)

    def test_it_changes_nothing(self, xopt):
        state = xopt.randn(4)

        def f(x, *, log):
            log.append(x.add_(torch.rand_like(x)))
            state.mul_(2)

        x, log = xopt.randn(4), []
        before = x.clone(), state.clone(), torch.get_rng_state()
        assert torch_xopt.explain(f, x, log=log).launches > 0
        torch.testing.assert_close((x, state, torch.get_rng_state()), before, rtol=0, atol=0)
        assert log == []

    def test_it_covers_every_graph_each_time(self, xopt):
        def f(x):
            x = x + 1
            torch._dynamo.graph_break()
            return x * 2

        assert [torch_xopt.explain(f, xopt.randn(4)).launches for _ in range(12)] == [2] * 12
