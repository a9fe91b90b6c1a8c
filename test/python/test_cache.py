"""The compile cache."""

import os
import subprocess
import sys
import time

import pytest
import torch

import torch_xopt
from models import build_llama, new_cache
from torch_xopt import cache, toolchain

pytestmark = pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")


def test_what_changes_the_code_is_a_miss(xopt, compilations, monkeypatch):
    def run(function=torch.exp, dtype=torch.float32, **options):
        x = xopt.randn(3, dtype=dtype)
        torch.testing.assert_close(torch_xopt.compile(function, options=options)(x), function(x))
        return len(compilations)

    assert [run(), run(), run(cuda_graphs=False)] == [1, 1, 1]
    assert [run(torch.sin), run(dtype=torch.half), run(matvec_loads=4)] == [2, 3, 4]
    assert [run(cache=False), run()] == [5, 5]
    monkeypatch.setattr(toolchain, "_identify", lambda tool: "another build")
    assert run() == 6


def test_a_custom_op_that_changes_under_its_name_is_a_miss(xopt, compilations):
    def f(x):
        y = x + 1
        return torch.ops.xopt_cache.op(y) + y

    def run(schema, function, dtype):
        with torch.library._scoped_library("xopt_cache", "FRAGMENT") as library:
            library.define(f"op({schema} x) -> Tensor")
            library.impl("op", function, "CompositeExplicitAutograd")
            fake = lambda x: torch.empty_like(x, dtype=dtype)  # noqa: E731
            torch.library.register_fake("xopt_cache::op", fake, lib=library)
            x = xopt.randn(3)
            torch.testing.assert_close(torch_xopt.compile(f)(x), f(x))
        return len(compilations)

    assert run("Tensor", lambda x: x * 2, torch.float32) == 1
    assert run("Tensor(a!)", lambda x: x.mul_(3) * 2, torch.float32) == 2
    assert run("Tensor", lambda x: x.half(), torch.float16) == 3
    assert run("Tensor", lambda x: x * 5, torch.float32) == 3


def test_depth_adds_no_kernels_and_a_second_compilation_is_a_hit(xopt, compilations):
    def count_kernels(layers):
        model = build_llama(xopt.device, layers=layers)
        compiled = torch_xopt.compile(model, dynamic={})
        compiled(xopt.randint(0, 256, 1, 1), past_key_values=new_cache(model))
        return compiled.report.kernels

    assert count_kernels(2) == count_kernels(80) == count_kernels(2)
    assert len(compilations) == 2


SCRIPT = """
import os, sys, torch, torch_xopt
from torch_xopt import cache, toolchain
if sys.argv[2] == "dies":
    cache.Path.replace = lambda *args: os.kill(os.getpid(), 9)
if sys.argv[2] == "finds":
    toolchain.subprocess = None
x = torch.arange(4.0, device=sys.argv[1])
print([torch_xopt.compile(lambda x: x * n)(x).sum().item() for n in (2, 3)])
"""


def test_processes_share_it(device, cache_folder):
    def start(role):
        command = [sys.executable, "-c", SCRIPT, str(device), role]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    assert start("dies").wait() == -9
    processes = [start("runs") for _ in range(7)]
    while not (entries := [*cache_folder.glob("[!.]*")]):
        assert any(process.poll() is None for process in processes)
        time.sleep(0.01)
    entries[0].write_bytes(entries[0].read_bytes()[:100])
    outputs = [process.communicate()[0] for process in processes]
    outputs += [start(role).communicate()[0] for role in ("runs", "finds")]
    assert outputs == ["[12.0, 18.0]\n"] * 9


@pytest.mark.parametrize("fault", ["no folder", "full"])
def test_a_folder_that_takes_nothing_is_said_once(xopt, monkeypatch, caplog, cache_folder, fault):
    if fault == "full":
        write = cache.Path.write_bytes
        monkeypatch.setattr(
            cache.Path, "write_bytes", lambda _, x: write(cache.Path("/dev/full"), x)
        )
    else:
        (cache_folder / "file").touch()
        monkeypatch.setenv("XOPT_CACHE_DIR", str(cache_folder / "file/cache"))
    x = xopt.randn(3)
    for function in (torch.exp, torch.sin):
        torch.testing.assert_close(torch_xopt.compile(function)(x), function(x))
    assert caplog.text.count("cannot store compiled code") == 1


def test_the_least_recently_used_go_first(monkeypatch, cache_folder):
    monkeypatch.setenv("XOPT_CACHE_BYTES", "3500")
    (cache_folder / "notes.txt").write_text("not the cache's" * 1000)
    built = []
    for key in "abcadab":
        cache.fetch(key, lambda key=key: built.append(key) or (bytes(1000),))
        for path in cache_folder.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 1))
    assert built == [*"abcdb"]
    assert sorted(path.stem for path in cache_folder.iterdir()) == ["a", "b", "d", "notes"]
