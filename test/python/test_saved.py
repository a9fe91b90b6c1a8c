"""`.save`, `torch_xopt.load`, and the C API."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torch_xopt
from models import build_llama, new_cache
from test_fallbacks import layer
from torch_xopt import ArgumentError, _runtime, toolchain

HERE = Path(__file__).parent
pytestmark = pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)
        self.second.weight = self.first.weight
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))

    def forward(self, x, shift=0):
        self.calls += 1
        y = self.second(self.first(x).tanh()) * torch.tensor([1.0, -1.0] * 4, device=x.device)
        return {"y": y + shift, "tail": y[:, 3:], "rows": x.shape[0]}


@pytest.fixture
def saved(xopt, tmp_path):
    net, path = Net().to(xopt.device), tmp_path / "a model.xopt"
    compiled = torch_xopt.compile(net)
    compiled.trace(xopt.randn(3, 8), 5)
    compiled.save(path)
    assert net.calls == 0
    return path


def test_a_file_runs_on_other_weights_without_the_compiler(xopt, saved, monkeypatch):
    monkeypatch.setattr(toolchain, "compile_bundle", None)
    net = Net().to(xopt.device)
    # One name of a shared weight is enough.
    weights = {name: x for name, x in net.state_dict().items() if name != "first.weight"}
    for loaded in (torch_xopt.load(saved, net), torch_xopt.load(saved, weights)):
        for rows in (1, 3, 3, 40, 0):
            x = xopt.randn(rows, 8)
            torch.testing.assert_close(loaded(x, rows), net(x, rows))
    assert net.calls == 20


def test_a_file_holds_no_weights(xopt, tmp_path):
    linear = torch.nn.Linear(512, 512).to(xopt.device)
    compiled = torch_xopt.compile(linear, buckets=[])
    compiled(xopt.randn(2, 512))
    compiled.save(tmp_path / "f")
    assert (tmp_path / "f").stat().st_size < linear.weight.nbytes / 10


def test_what_does_not_fit_is_named(xopt, saved):
    net = Net().to(xopt.device)
    with pytest.raises(KeyError, match=r"lack 'first\.bias'"):
        torch_xopt.load(saved, {k: x for k, x in net.state_dict().items() if k != "first.bias"})
    loaded = torch_xopt.load(saved, net)
    for arguments, message in [
        ((xopt.randn(3, 8).half(), 1), "argument 'x': expected f32, found f16"),
        ((xopt.randn(3, 9), 1), r"argument 'x': expected sizes \[3, 8\], found \[3, 9\]"),
        ((xopt.randn(25)[1:].view(3, 8), 1), "argument 'x' is not aligned"),
        ((xopt.randn(3, 8), None), "differ in their structure"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            loaded(*arguments)
    assert net.calls == 0


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda x: x[: len(x) // 2], "damaged"),
        (lambda x: x[:10], "damaged"),
        (lambda x: x[:900] + bytes([x[900] ^ 1]) + x[901:], "damaged"),
        (lambda x: x[:8] + b"\2" + x[9:], "format version 2, and this xopt reads version 1"),
        (lambda x: x.replace(b"\r\n", b"\n"), "not a file that xopt saved"),
        (lambda x: b"", "not a file that xopt saved"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(saved, damage, message):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(RuntimeError, match=rf"a model\.xopt: .*{message}"):
        torch_xopt.load(saved)


def test_a_file_cannot_bring_python_code(xopt, saved):
    manifest, *parts = _runtime.read_archive(os.fsencode(saved))
    manifest = json.loads(manifest)
    manifest["traces"][0]["conditions"] = [["+", 1, ["python", "exit", 1]]]
    saved.write_bytes(_runtime.pack_archive(json.dumps(manifest).encode(), *parts))
    with pytest.raises(RuntimeError, match="holds Python code"):
        torch_xopt.load(saved, Net().to(xopt.device))


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_saving_for_a_gpu_needs_none(tmp_path):
    compiled = torch_xopt.compile(Net())
    compiled.trace(torch.zeros(2, 8))
    compiled.save(tmp_path / "f", target="sm_80", multiprocessors=108)
    with pytest.raises(RuntimeError, match="is for sm_80, and there is no GPU"):
        torch_xopt.load(tmp_path / "f", Net())


def test_branches_and_opaque_ops_are_saved(xopt, tmp_path):
    def f(x, cache):
        return (
            layer(x, 1, cache).sort(0).values if x.shape[0] > 2 else x.cumsum(1, dtype=torch.half)
        )

    compiled, cache = torch_xopt.compile(f), xopt.randn(2)
    for rows in (5, 2):
        compiled.trace(xopt.randn(rows, 4), cache)
    compiled.save(tmp_path / "f")
    loaded = torch_xopt.load(tmp_path / "f")
    for x in (xopt.randn(rows, 4) for rows in (1, 9)):
        torch.testing.assert_close(loaded(x, cache), f(x, cache))


def test_an_exported_program(xopt, tmp_path):
    net = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU()).to(xopt.device)
    shapes = [{0: torch.export.Dim("batch", max=50)}]
    program = torch.export.export(net, (xopt.randn(4, 8),), dynamic_shapes=shapes)
    torch_xopt.compile(program).save(tmp_path / "f")
    loaded, x = torch_xopt.load(tmp_path / "f", net), xopt.randn(7, 8)
    torch.testing.assert_close(loaded(x), net(x))
    with pytest.raises(ArgumentError, match="other sizes"):
        loaded(xopt.randn(51, 8))


def test_a_llama_decodes_in_a_new_process(xopt, tmp_path):
    model, prompt = build_llama(xopt.device), xopt.randint(3, 256, 1, 5)
    compiled = torch_xopt.compile(model, buckets=[1], dynamic={"input_ids": [1]})
    for step in (prompt, prompt[:, :1].clone()):
        compiled.trace(step, past_key_values=new_cache(model))
    compiled.save(tmp_path / "llama.xopt")
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    script = f"""
import sys, torch, torch_xopt
from models import build_llama, new_cache
sys.modules["torch_xopt.toolchain"].subprocess = None
with torch.no_grad():
    model = build_llama({str(xopt.device)!r})
model.load_state_dict(torch.load("weights.pt"))
decode, cache = torch_xopt.load("llama.xopt", model), new_cache(model)
step = torch.tensor({prompt.tolist()}, device=model.device)
for _ in range(6):
    step = decode(step, past_key_values=cache).logits[:, -1:].argmax(-1)
    print(step.item())
"""
    environment = os.environ | {"PYTHONPATH": str(HERE)}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    expected = model.generate(prompt, max_new_tokens=6, do_sample=False, eos_token_id=None)
    assert [*map(int, done.stdout.split())] == expected[0, 5:].tolist(), done.stderr


def test_a_file_of_format_1_still_opens():
    """`Net`, traced as in `saved`, for the emulator. This file must never be written again."""
    net, x = Net(), torch.randn(3, 8)
    loaded = torch_xopt.load(HERE.parent / "Inputs/format-1.xopt", net)
    torch.testing.assert_close(loaded(x, 2), net(x, 2))
