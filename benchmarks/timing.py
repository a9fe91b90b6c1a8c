"""What the benchmarks share."""

import statistics
import time
from collections.abc import Callable

import torch

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def describe_machine() -> str:
    if DEVICE.type == "cpu":
        return "No GPU: this is a dry run on the emulator, and its times say nothing about one."
    return f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"


def measure(
    function: Callable[[], object],
    calls: int,
    rounds: int = 5,
    before: Callable[[], object] = lambda: None,
) -> float:
    """Seconds a call by the host's clock, as the median of some rounds."""
    times = []
    for _ in range(rounds):
        before()
        torch.get_device_module(DEVICE).synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            function()
        torch.get_device_module(DEVICE).synchronize()
        times.append((time.perf_counter() - start) / calls)
    return statistics.median(times)


def capture(function: Callable[[], object]) -> Callable[[], object]:
    """On a GPU, a CUDA graph of a function that has already run, so that the host's time is out."""
    if DEVICE.type == "cpu":
        return function
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function()
    return graph.replay


def measure_bandwidth() -> float:
    """Bytes a second when PyTorch sums a buffer far larger than any cache."""
    data = torch.rand(2**29 if DEVICE.type == "cuda" else 2**24, device=DEVICE)
    return data.nbytes / measure(data.sum, calls=10)
