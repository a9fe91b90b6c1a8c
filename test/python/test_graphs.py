"""Recording and replay. The emulator's graphs keep their arguments, as a GPU's do."""

import concurrent.futures
import gc
import weakref

import pytest
import torch
from torch import Tensor

import torch_xopt
from torch_xopt.host import Host

log = []
nested = []


def define(name, function, capturable, **settings):
    op = torch.library.custom_op(f"xopt_graphs::{name}", function, **settings)
    op.register_fake(lambda x, *rest: torch.empty_like(x))
    if capturable:
        torch_xopt.declare_capturable(op)
    return op


def _gate(x: Tensor, n: Tensor) -> Tensor:
    log.append(int(n))
    return x * 0 if n == 0 else x.clone()


def _accumulate(x: Tensor, total: Tensor) -> Tensor:
    return x + total.add_(1)


def _noise(x: Tensor) -> Tensor:
    return x + torch.rand_like(x)


def _shift(x: Tensor, n: int) -> Tensor:
    return x + n


def _reenter(x: Tensor) -> Tensor:
    return nested[0](x)


gate = define("gate", _gate, False, mutates_args=[])
accumulate = define("accumulate", _accumulate, True, mutates_args=["total"])
noise = define("noise", _noise, True, mutates_args=[])
shift = define("shift", _shift, True, mutates_args=[])
reenter = define("reenter", _reenter, False, mutates_args=[])


def mix(x):
    """Two launches, with a value in the workspace between them."""
    return x / (x * x).sum(0).sqrt().sum()


@pytest.fixture(params=["torch_xopt.compile", "torch.compile"])
def compile(request):
    if request.param == "torch.compile":
        return lambda f: torch.compile(f, backend="xopt", dynamic=True, fullgraph=True)
    return torch_xopt.compile


def test_results_stay_valid_and_inputs_may_move(xopt):
    compiled, inputs = torch_xopt.compile(mix), [xopt.randn(3, 8) for _ in range(64)]
    results = [compiled(x) for x in inputs]
    torch.testing.assert_close(results, [mix(x) for x in inputs])
    assert compiled.statistics[:3] == (64, 1, 63)
    assert compiled.statistics.nodes_patched >= 62


def test_a_size_within_a_bucket_is_patched(xopt):
    compiled = torch_xopt.compile(mix)
    for rows in (8, 8, 5, 7, 6):
        x = xopt.randn(rows, 8)
        torch.testing.assert_close(compiled(x), mix(x))
    assert compiled.statistics[:3] == (5, 1, 4)


def test_graphs_can_be_turned_off(xopt):
    compiled, x = torch_xopt.compile(mix, cuda_graphs=False), xopt.randn(3, 8)
    for _ in range(3):
        torch.testing.assert_close(compiled(x), mix(x))
    assert compiled.statistics == (3, 0, 0, 0)


def test_a_counter_grows_once_a_call(xopt, compile):
    def f(x, counter, total):
        counter.add_(1)
        return mix(accumulate(mix(x), total)) + counter

    compiled, x = compile(f), xopt.randn(3, 8)
    ours, theirs = ([xopt.tensor(0), xopt.tensor([0.0])] for _ in range(2))
    for _ in range(6):
        torch.testing.assert_close(compiled(x, *ours), f(x, *theirs))
    assert [x.item() for x in ours] == [6, 6]


def test_a_new_integer_is_used(xopt, compile):
    def f(x, n):
        return mix(shift(mix(x + n), n))

    compiled, x = compile(f), xopt.randn(3, 8)
    for n in (128, 128, 128, 4096, -5, 128):
        torch.testing.assert_close(compiled(x, n), f(x, n))
    assert [x.reason for x in xopt.ran[-1].splits] == ["it takes a Python number that may change"]


def test_a_large_call_leaves_small_ones_and_other_tensors_intact(xopt):
    def f(x):
        return mix(x.exp().flip(0) + x.exp().sum(1, keepdim=True).T.sum())

    compiled, small = torch_xopt.compile(f), xopt.randn(8, 16)
    first = [compiled(small) for _ in range(3)]
    compiled(xopt.randn(8192, 16))
    others = [torch.full((n,), 7.0, device=xopt.device) for n in (16, 128, 1024, 8192 * 16)]
    torch.testing.assert_close([*first, compiled(small), compiled(small)], [f(small)] * 5)
    assert all((x == 7).all() for x in others)


def test_products_are_recorded_for_each_size_and_follow_their_weights(xopt):
    weights = [xopt.randn(8, 8)]

    def f(x):
        return mix(mix(x) @ weights[0])

    compiled = torch_xopt.compile(f)
    for rows in (66, 67, 66, 67, 66, 67):
        x = xopt.randn(rows, 8)
        torch.testing.assert_close(compiled(x), f(x))
    assert compiled.statistics[:3] == (6, 2, 4)
    for _ in range(8):
        weights[0] = xopt.randn(8, 8)
        torch.testing.assert_close(compiled(x), f(x))
    # Two moves, and then the pieces before and after the product.
    assert compiled.statistics.graphs_recorded <= 2 + 2 + 2


def test_an_op_that_reads_on_the_host_splits_the_graph(xopt):
    compiled = torch_xopt.compile(lambda x, n: mix(gate(mix(x), n) + 1))
    x, n = xopt.randn(3, 8), xopt.tensor(0)
    log.clear()
    for value in (1, 1, 0, 1, 0):
        actual = compiled(x, n.fill_(value))
        torch.testing.assert_close(actual, mix(mix(x) * value + 1))
    assert log == [1, 1, 0, 1, 0]
    assert compiled.statistics[:3] == (5, 2, 8)
    (split,) = compiled.report.splits
    assert (split.op, split.reason) == ("xopt_graphs.gate.default", "it is not declared capturable")
    assert split.source.startswith(f"{__file__}:")


def test_a_declared_op_stays_in_the_graph(xopt):
    compiled = torch_xopt.compile(lambda x, total: mix(accumulate(mix(x), total)) * total)
    total = xopt.tensor([0.0])
    for calls in range(1, 5):
        x = xopt.randn(3, 8)
        torch.testing.assert_close(compiled(x, total), mix(mix(x) + calls) * calls)
    assert (compiled.statistics[:3], compiled.report.splits) == ((4, 1, 3), [])


@pytest.mark.parametrize("draw", [lambda x: x + torch.rand_like(x), noise])
def test_random_numbers_are_new_and_follow_the_seed(xopt, compile, draw):
    def f(x):
        return mix(draw(mix(x)))

    def sample(function):
        torch.manual_seed(1)
        return [function(x) for _ in range(4)]

    x = xopt.randn(3, 8)
    torch.testing.assert_close(sample(compile(f)), sample(f))


def test_calls_nest(xopt, request):
    nested.append(torch_xopt.compile(mix))
    request.addfinalizer(nested.clear)

    def f(x):
        scale = (x * x).sum(0).sqrt().sum()
        return reenter(x + 1) * scale

    compiled = torch_xopt.compile(f)
    for x in (xopt.randn(3, 8) for _ in range(4)):
        torch.testing.assert_close(compiled(x), mix(x + 1) * (x * x).sum(0).sqrt().sum())


def test_threads_share_a_function(xopt):
    def f(x, n):
        return mix(gate(mix(x), n)) * (x * x).sum(0).sqrt().sum()

    compiled, n = torch_xopt.compile(f), xopt.tensor(1)
    inputs = [xopt.randn(3 + i % 4, 8) for i in range(200)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(compiled, inputs, [n] * len(inputs)))
    torch.testing.assert_close(results, [f(x, n) for x in inputs])
    assert compiled.traces == 1


def test_dropping_a_function_frees_its_memory(xopt, monkeypatch):
    reserved, reserve = [], Host.reserve

    def record(self, count):
        tensor = reserve(self, count)
        reserved.append(weakref.ref(tensor))
        return tensor

    monkeypatch.setattr(Host, "reserve", record)
    # Earlier functions that are still alive would share the workspace.
    gc.collect()
    linear = torch.nn.Linear(8, 2**19, bias=False).to(xopt.device)
    compiled = torch_xopt.compile(torch.nn.Sequential(linear, torch.nn.Softmax(1)))
    for _ in range(3):
        compiled(xopt.randn(17, 8))
    held = [reserved[-1], weakref.ref(linear.weight)]
    assert held[0]() is not None
    del compiled, linear
    gc.collect()
    assert [each() is None for each in held] == [True, True]


@pytest.mark.parametrize("failing_call", range(3))
def test_the_call_after_running_out_of_memory_works(xopt, monkeypatch, failing_call):
    def f(x, counter):
        counter.add_(1)
        return mix(x)

    def fail(self, shape):
        raise torch.OutOfMemoryError

    compiled, x, counter = torch_xopt.compile(f), xopt.randn(3, 8), xopt.tensor(0)
    for call in range(5):
        if call == failing_call:
            with monkeypatch.context() as patch, pytest.raises(torch.OutOfMemoryError):
                patch.setattr(Host, "allocate", fail)
                compiled(x, counter)
        torch.testing.assert_close(compiled(x, counter), mix(x))
    assert counter == 5


def test_side_streams_and_the_user_s_own_capture(xopt, compile):
    if xopt.device.type != "cuda":
        pytest.skip("test/Runtime/graphs.mlir covers this without a GPU")
    compiled, x, stream = compile(mix), xopt.randn(3, 8), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        results = [compiled(x) for _ in range(3)]
    stream.synchronize()
    torch.testing.assert_close(results, [mix(x)] * 3)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = compiled(x)
    x.copy_(xopt.randn(3, 8))
    graph.replay()
    torch.testing.assert_close(result, mix(x))
