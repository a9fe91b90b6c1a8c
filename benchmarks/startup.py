"""Times what a server pays outside its kernels: host time, compiling, and loading."""

import argparse
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch._inductor.compile_fx
import torch._inductor.config
from timing import DEVICE, describe_machine
from transformers import StaticCache
from workloads import MODELS, build

import torch_xopt
from torch_xopt.compiled import DEFAULT_BUCKETS

ON_GPU = DEVICE.type == "cuda"


def time_once(function: Callable[[], object]) -> float:
    """Seconds until the GPU is done."""
    start = time.perf_counter()
    function()
    torch.get_device_module(DEVICE).synchronize()
    return time.perf_counter() - start


def time_host(step: Callable[[], object]) -> float:
    """Seconds until a call on an idle GPU returns, as a median."""
    times = []
    for _ in range(40):
        torch.get_device_module(DEVICE).synchronize()
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times[10:])


class Decoder:
    def __init__(self, name: str) -> None:
        self.model = build(name)
        self.token = torch.zeros(1, 1, dtype=torch.int64, device=DEVICE)
        self.cache = StaticCache(self.model.config, max_cache_len=1024)
        self.model(self.token, past_key_values=self.cache)

    def bind(self, forward: Callable[..., Any]) -> Callable[[], object]:
        def step() -> object:
            torch.compiler.cudagraph_mark_step_begin()
            return forward(self.token, past_key_values=self.cache).logits

        return step


def time_inductor(decoder: Decoder) -> tuple[float, float]:
    """Returns the seconds after tracing, and those of the host's part of a call."""
    compiling = []

    def compile_graph(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        compiled = torch._inductor.compile_fx.compile_fx_inner(*args, **kwargs)
        compiling.append(time.perf_counter() - start)
        return compiled

    def backend(graph: Any, inputs: Any) -> Any:
        settings = {"triton.cudagraphs": ON_GPU}
        return torch._inductor.compile_fx.compile_fx(graph, inputs, compile_graph, settings)

    step = decoder.bind(torch.compile(decoder.model.forward, backend=backend, fullgraph=True))
    with torch._inductor.config.patch(force_disable_caches=True):
        step()
    return sum(compiling), time_host(step)


def time_compiling(
    decoder: Decoder, path: Path, target: Any, **settings: Any
) -> tuple[float, float]:
    """Returns the seconds of tracing, and those after it."""
    compiled = torch_xopt.compile(decoder.model, options={"cache": False}, **settings)
    tracing = time_once(lambda: compiled.trace(decoder.token, past_key_values=decoder.cache))
    return tracing, time_once(lambda: compiled.save(path, target))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="llama-1b" if ON_GPU else "tiny")
    parser.add_argument("--without-inductor", action="store_true")
    parser.add_argument("--only-compile", metavar="ARCH", help="needs no GPU, and runs nothing")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "`past_key_values` is deprecated")

    def show(name: str, seconds: float, goal: str = "") -> None:
        print(f"{name:44}{seconds * 1e3:10.2f} ms  {goal and f'(goal: {goal})'}", flush=True)

    print(describe_machine())
    decoder, target = Decoder(arguments.model), arguments.only_compile
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XOPT_CACHE_DIR"] = folder
        path = Path(folder, "model.xopt")
        tracing, one_shape = time_compiling(decoder, path, target, dynamic={})
        show("xopt, tracing one shape", tracing)
        show("xopt, compiling one shape", one_shape, "a fifth of Inductor's")
        tracing, one = time_compiling(decoder, path, target, buckets=[1])
        show("xopt, tracing with a symbolic batch", tracing)
        show("xopt, compiling 1 bucket", one)
        _, all_buckets = time_compiling(decoder, path, target)
        show(f"xopt, compiling {len(DEFAULT_BUCKETS)} buckets", all_buckets, "3 times 1 bucket")
        if target:
            return
        loading = time_once(lambda: decoder.bind(torch_xopt.load(path, decoder.model))())
        show("xopt, from load to the first result", loading, "1 s")
        host = time_host(decoder.bind(torch_xopt.compile(decoder.model)))
        show("torch_xopt.compile, host time a call", host, "a third of Inductor's")
        host = time_host(decoder.bind(torch.compile(decoder.model.forward, backend="xopt")))
        show("torch.compile with xopt, host time a call", host)
    if not arguments.without_inductor:
        compiling, host = time_inductor(decoder)
        show("Inductor, compiling one shape", compiling)
        show("Inductor, host time a call", host)


if __name__ == "__main__":
    main()
