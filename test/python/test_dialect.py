"""Runs the ops that no ATen graph needs, written by hand."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from torch_xopt import _runtime, toolchain
from torch_xopt.host import Host
from torch_xopt.options import Options

UNIFIED_ATTENTION = (Path(__file__).parents[1] / "Inputs/unified-attention.mlir").read_text()


def load(text, device):
    bundle = toolchain.compile_bundle(text, toolchain.Target.of(device), Options())
    program = _runtime.load(*bundle, 0, True, torch.Tensor)
    return lambda *args: _runtime.run(program, Host(args[0].device, [], []), list(args))


def attend(q, k, v):
    """One request, with the window and the cap of the file."""
    k, v = (x.repeat_interleave(2, 1).double() for x in (k, v))
    scores = 2 * torch.tanh(torch.einsum("qhd,khd->hqk", q.double(), k) / 4 / 2)
    age = (torch.arange(len(k) - len(q), len(k))[:, None] - torch.arange(len(k))).to(q.device)
    weights = scores.masked_fill((age < 0) | (age >= 6), -torch.inf).softmax(-1)
    return torch.einsum("hqk,khd->qhd", weights, v).float()


@pytest.fixture
def batch(xopt):
    """A prompt, a decode step, a request of no tokens, a chunk of a prompt, and one padding row."""
    lengths, counts = [5, 9, 0, 4], [5, 1, 0, 2]
    table = torch.randperm(12).view(4, 3).to(xopt.device)
    caches = torch.full((2, 12, 4, 2, 16), torch.nan, device=xopt.device)
    queries, news, slots, expected = [], [], [], []
    for pages, length, count in zip(table, lengths, counts, strict=True):
        q, kv = xopt.randn(count, 4, 16), xopt.randn(2, length, 2, 16)
        own = (pages[:, None] * 4 + xopt.tensor(range(4))).flatten()[:length]
        caches.flatten(1, 2)[:, own[: length - count]] = kv[:, : length - count]
        queries.append(q)
        news.append(kv[:, length - count :])
        slots.append(own[length - count :])
        expected.append(attend(q, *kv))
    q, (k, v) = (
        F.pad(torch.cat(queries), (0, 0, 0, 0, 0, 1)),
        F.pad(torch.cat(news, 1), (0, 0, 0, 0, 0, 1)),
    )
    starts, lengths = (xopt.tensor(x, torch.int32) for x in ([0, 5, 6, 6, 8], lengths))
    arguments = [
        q,
        k,
        v,
        *caches,
        F.pad(torch.cat(slots), (0, 1), value=-1),
        table.int(),
        starts,
        lengths,
    ]
    return arguments, F.pad(torch.cat(expected), (0, 0, 0, 0, 0, 1))


def test_unified_attention_appends_and_attends(batch, device):
    arguments, expected = batch
    _, k, _, keys, _, slots, *_ = arguments
    new_keys = keys.flatten(0, 1).index_put([slots[:-1]], k[:-1]).view_as(keys)
    (actual,) = load(UNIFIED_ATTENTION, device)(*arguments)
    torch.testing.assert_close((actual, keys), (expected, new_keys), equal_nan=True)


def test_unified_attention_without_a_cache(batch, device):
    q, k, v, keys, values, *rest = batch[0]
    text = UNIFIED_ATTENTION.replace("?x4x2x16xf32, #xopt.sizes<s1>", "0xf32")
    (actual,) = load(text, device)(q, k, v, keys.new_empty(0), values.new_empty(0), *rest)
    parts = [attend(q[a:b], k[a:b], v[a:b]) for a, b in [(0, 5), (5, 6), (6, 8)]]
    torch.testing.assert_close(actual[:8], torch.cat(parts))


@pytest.mark.parametrize(("argument", "index"), [(5, 0), (6, (1, 2)), (8, 1)])
def test_a_slot_page_or_length_out_of_range_is_an_error(
    batch, device, emulator_only, argument, index
):
    batch[0][argument][index] = 99
    with pytest.raises(RuntimeError, match="index out of range"):
        load(UNIFIED_ATTENTION, device)(*batch[0])


def test_tied_ops_update_their_arguments(xopt):
    run = load(
        """
        !x = tensor<?x8xf32, #xopt.sizes<s0>>
        func.func @main(%x: !x, %residual: !x, %q: !x, %cos: !x, %sin: !x)
            -> (!x {xopt.updates = 0}, !x {xopt.updates = 1}, !x {xopt.updates = 2}) {
          %normed, %sum = xopt.fused_add_rms_norm %x, %residual epsilon 0.5 : !x
          %rotated = xopt.rotary_embedding interleaved %q cos %cos sin %sin : !x
          return %normed, %sum, %rotated : !x, !x, !x
        }
        """,
        xopt.device,
    )
    x, residual, q, cos, sin = (xopt.randn(70, 8) for _ in range(5))
    partner = torch.stack([-q[:, 1::2], q[:, ::2]], -1).flatten(1)
    expected = F.rms_norm(x + residual, [8], eps=0.5), x + residual, q * cos + partner * sin
    run(x, residual, q, cos, sin)
    torch.testing.assert_close((x, residual, q), expected)


def test_the_emulator_catches_a_stray_access(xopt, emulator_only):
    run = load(
        """
        func.func @main(%x: tensor<?xf32, #xopt.sizes<s0>>) -> tensor<8xf32> {
          %y = xopt.view %x at <d0> : tensor<?xf32, #xopt.sizes<s0>> to tensor<8xf32>
          return %y : tensor<8xf32>
        }
        """,
        xopt.device,
    )
    with pytest.raises(RuntimeError, match="stray or misaligned memory access"):
        run(xopt.randn(7))
    assert run(torch.ones(8))[0].sum() == 8


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a driver")
def test_a_missing_driver_is_named():
    bundle = toolchain.compile_bundle(UNIFIED_ATTENTION, toolchain.Target("sm_90a"), Options())
    with pytest.raises(RuntimeError, match="NVIDIA driver"):
        _runtime.load(*bundle, 0, True, torch.Tensor)


def test_an_old_gpu_is_named(monkeypatch):
    gpu = type("Properties", (), {"name": "Tesla T4", "major": 7, "minor": 5})
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: gpu)
    with pytest.raises(toolchain.CompileError, match="sm_80 or later; Tesla T4 is sm_75"):
        toolchain.compile_plan(UNIFIED_ATTENTION, torch.device("cuda", 0))
