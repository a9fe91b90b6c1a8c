"""Two processes, over gloo on the emulator or over NCCL on two GPUs."""

import copy
import datetime
import gc

import pytest
import torch
import torch.distributed as dist
from torch._subclasses import FakeTensorMode
from torch.distributed import _functional_collectives as collectives
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.parallel import DistributedDataParallel

import torch_xopt
from harness import Harness
from models import build_llama, new_cache
from torch_xopt import toolchain
from torch_xopt.options import Options
from torch_xopt.partition import partition

RANKS = 2
ALL_REDUCE = "_c10d_functional.all_reduce.default"


def check_each_collective(xopt):
    group = dist.group.WORLD

    def f(x):
        y = x * 2
        total = collectives.all_reduce(y, "sum", group)
        greatest = collectives.all_reduce((x + 1).t(), "max", group)
        gathered = collectives.all_gather_tensor(total + y, 0, group)
        part = collectives.reduce_scatter_tensor(gathered.sin(), "sum", 0, group)
        swapped = collectives.all_to_all_single(part + 1, None, None, group)
        first = collectives.broadcast(x, 0, group)
        return swapped * 2, greatest + 1, first + 1

    compiled = torch.compile(f, backend="xopt", fullgraph=True, options={"strict": True})
    for rows in (4, 4, 4, 8, 12, 8):
        x = xopt.randn(rows, 6)
        torch.testing.assert_close(compiled(x), f(x))
    assert len(xopt.ran[-1].fallbacks) == 6
    assert [x.op for x in xopt.ran[0].splits] == ["_c10d_functional.broadcast.default"]


def check_an_input_is_updated_after_it_was_sent(xopt):
    def f(x):
        gathered = collectives.all_gather_tensor(x, 0, dist.group.WORLD)
        total = collectives.all_reduce(x, "sum", dist.group.WORLD)
        x.zero_()
        return gathered + 1, total + 1

    x = torch.full((50_000,), dist.get_rank() + 1.0, device=xopt.device)
    gathered, total = torch.compile(f, backend="xopt", fullgraph=True)(x)
    assert gathered.view(RANKS, -1).unique(dim=1).tolist() == [[2], [3]]
    assert (total.unique().tolist(), x.unique().tolist()) == ([4], [0])


def check_a_graph_holds_collectives(xopt, folder):
    def f(x):
        return collectives.all_reduce(x * 2, "sum", dist.group.WORLD).sin() + x

    compiled, path = torch_xopt.compile(f, buckets=[]), folder / f"{dist.get_rank()}.xopt"
    inputs = [xopt.randn(4, 8) for _ in range(5)]
    torch.testing.assert_close([*map(compiled, inputs)], [*map(f, inputs)])
    assert (compiled.report.splits, compiled.report.copies) == ([], [])
    assert compiled.statistics[1:3] == (1, 4)
    compiled.save(path)
    torch.testing.assert_close(torch_xopt.load(path)(inputs[0]), f(inputs[0]))


def check_only_nccl_is_captured_on_a_gpu(device):
    def find_obstacle(group):
        def f(x):
            return collectives.all_reduce(x * 2, "sum", group) + 1

        with FakeTensorMode():
            module = make_fx(f, tracing_mode="fake")(torch.empty(8, device="cuda"))
        (call,) = partition(module, (), Options()).calls
        return call.obstacle

    assert find_obstacle(dist.new_group(backend="gloo")) == "its process group does not use NCCL"
    if device.type == "cuda":
        assert find_obstacle(dist.group.WORLD) is None


def build_split_llama(device):
    torch.manual_seed(0)
    whole = build_llama(device)
    torch.manual_seed(0)
    split = build_llama(device)
    plan = {f"self_attn.{name}_proj": ColwiseParallel() for name in "qkv"}
    plan |= {f"mlp.{name}_proj": ColwiseParallel() for name in ("gate", "up")}
    plan |= {name: RowwiseParallel() for name in ("self_attn.o_proj", "mlp.down_proj")}
    mesh = init_device_mesh(device.type, (RANKS,))
    for layer in split.model.layers:
        parallelize_module(layer, mesh, plan)
    return whole, split


def check_a_split_llama_decodes(xopt, compilations):
    whole, split = build_split_llama(xopt.device)
    compiled = torch.compile(split.forward, backend="xopt", fullgraph=True)
    tokens, ours, theirs = xopt.randint(0, 256, 1, 9), new_cache(split, heads=1), new_cache(whole)
    compilations.clear()
    for step in [tokens[:, :5], *tokens[:, 5:].split(1, 1)]:
        torch.testing.assert_close(
            compiled(step.clone(), past_key_values=ours).logits,
            whole(step, past_key_values=theirs).logits,
        )
    report = xopt.ran[-1]
    assert [x.op for x in report.fallbacks] == [ALL_REDUCE] * 4
    assert (report.splits, report.copies) == ([], [])
    assert "library matmul" not in report.launched
    # One for the prompt and one for the steps, between all ranks.
    count = xopt.tensor(len(compilations))
    dist.all_reduce(count)
    assert count == 2


def check_a_split_llama_has_eager_s_gradients(xopt):
    whole, split = build_split_llama(xopt.device)
    split.compile(backend="xopt", fullgraph=True)
    tokens = xopt.randint(0, 256, 2, 6)
    with torch.enable_grad():
        for model in (whole, split):
            model(tokens, labels=tokens, use_cache=False).loss.backward()
    for ours, theirs in zip(split.parameters(), whole.parameters(), strict=True):
        gradient = ours.grad.full_tensor() if hasattr(ours.grad, "full_tensor") else ours.grad
        torch.testing.assert_close(gradient, theirs.grad)
    assert all(ALL_REDUCE in [x.op for x in report.fallbacks] for report in xopt.ran[-2:])


def check_data_parallel_training(xopt):
    """Dynamo splits the graph at each bucket of gradients, and calls the backend for each part."""

    class Layer(torch.nn.Linear):
        def __init__(self, factor):
            super().__init__(520, 520, device=xopt.device)
            self.factor = factor

        def forward(self, x):
            return super().forward(x).tanh() * self.factor

    whole = torch.nn.Sequential(Layer(0.5), Layer(1.5), Layer(2.5))
    shared = DistributedDataParallel(copy.deepcopy(whole), bucket_cap_mb=1)
    whole.load_state_dict(shared.module.state_dict())
    batches = xopt.randn(RANKS, 6, 520)
    xopt.ran.clear()
    with torch.enable_grad():
        torch.compile(shared, backend="xopt", dynamic=True)(
            batches[dist.get_rank()]
        ).mean().backward()
        whole(batches).mean().backward()
    torch.testing.assert_close(*([x.grad for x in each.parameters()] for each in (shared, whole)))
    assert len(xopt.ran) == 6
    assert not any(report.fallbacks for report in xopt.ran)


def run_rank(rank, kind, folder):
    device = torch.device(kind, rank) if kind == "cuda" else torch.device(kind)
    if kind == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group(
        "nccl" if kind == "cuda" else "gloo",
        f"file://{folder}/store",
        datetime.timedelta(minutes=3),
        world_size=RANKS,
        rank=rank,
    )
    xopt, compilations, run = Harness(device), [], toolchain._run
    xopt.watch(pytest.MonkeyPatch())
    toolchain._run = lambda *args: compilations.append(args) or run(*args)
    torch.manual_seed(rank)
    with torch.no_grad():
        check_each_collective(xopt)
        check_an_input_is_updated_after_it_was_sent(xopt)
        check_a_graph_holds_collectives(xopt, folder)
        check_only_nccl_is_captured_on_a_gpu(device)
        check_a_split_llama_decodes(xopt, compilations)
        check_a_split_llama_has_eager_s_gradients(xopt)
        check_data_parallel_training(xopt)
    # NCCL waits for the graphs that hold its collectives to be freed.
    torch.compiler.reset()
    gc.collect()
    dist.destroy_process_group()


def test_two_ranks(device, tmp_path, monkeypatch):
    if device.type == "cuda" and torch.cuda.device_count() < RANKS:
        pytest.skip("NCCL needs a GPU for each rank")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(run_rank, (device.type, tmp_path), RANKS)
