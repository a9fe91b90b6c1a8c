"""Times and checks steps of language models with random weights, in bf16."""

import argparse
import gc
import math
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from kernel_times import print_kernel_times
from timing import DEVICE, describe_machine, measure, measure_bandwidth
from transformers import CompileConfig, StaticCache
from workloads import STEPS, Case, Workload, build

import torch_xopt

ON_GPU = DEVICE.type == "cuda"
TUNED = {"triton.cudagraphs": True, "coordinate_descent_tuning": True}
# Each takes the function, and a folder for xopt's plans.
COMPILERS: dict[str, Callable[[Any, str], Any]] = {
    "eager": lambda f, dump: f,
    "xopt": lambda f, dump: torch.compile(f, backend="xopt", options={"dump_dir": dump}),
    "xopt-direct": lambda f, dump: torch_xopt.compile(f),
    "xopt-no-overlap": lambda f, dump: torch.compile(f, backend="xopt", options={"overlap": False}),
    "inductor": lambda f, dump: torch.compile(f, mode="reduce-overhead"),
    "inductor-tuned": lambda f, dump: torch.compile(f, options=dict(TUNED)),
}
GENERATORS = {"generate-xopt": "xopt", "generate-inductor": "inductor"}
USUAL = ["xopt", "inductor"]
EVERY = [*list(COMPILERS)[1:], *GENERATORS]
OTHERS = [x for x in EVERY if x != "inductor"]
# The cases that matter most come first.
PLAN = [
    (Case("llama-1b"), [*USUAL, "xopt-no-overlap"]),
    (Case("qwen3-0.6b"), USUAL),
    (Case("llama-1b", "gpt-fast", 32), USUAL),
    (Case("llama-8b"), ["xopt"]),
    (Case("llama-1b", "gpt-fast", 1, 2048, 2048), USUAL),
    (Case("qwen2-1.5b"), USUAL),
    (Case("smollm2-360m", batch=8), USUAL),
    (Case("llama-1b"), OTHERS),
    (Case("qwen3-0.6b"), OTHERS),
    *[(Case("llama-1b", x), [*USUAL, "inductor-tuned"]) for x in ("gpt-fast", "int8")],
    (Case("llama-1b", "vllm"), ["xopt"]),
    *[(Case("llama-1b", batch=x), USUAL) for x in (8, 32, 128)],
    *[(Case("llama-1b", context=x), USUAL) for x in (128, 8192)],
    (Case("qwen3-0.6b", context=2048, length=2048), USUAL),
]
DRY_RUN = [(Case("tiny", context=16), ["xopt", "xopt-direct", "generate-xopt"])]


class Result(NamedTuple):
    seconds: float
    peak_bytes: float = math.nan
    # From the f32 model's logits, and whether two runs had the same bits.
    error: float = math.nan
    repeats: bool = True


def get_logits(output: Any) -> torch.Tensor:
    logits: torch.Tensor = getattr(output, "logits", output)
    return logits.to("cpu", torch.float32, copy=True)


def time_steps(case: Case, model: Any, runner: str, exact: torch.Tensor, rate: float) -> Result:
    work = Workload.of(case, model)
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
    with tempfile.TemporaryDirectory() as dump:
        forward = COMPILERS[runner](work.forward, dump)

        def step() -> Any:
            torch.compiler.cudagraph_mark_step_begin()
            return forward(*work.args, **work.kwargs)

        # The first runs warm up and record graphs, and the last replays them.
        runs = []
        for _ in range(4):
            work.rewind()
            runs.append(get_logits(step()))
        calls = STEPS if case.length == 1 and runner != "eager" and ON_GPU else 1
        seconds = measure(step, calls, before=work.rewind)
        peak = torch.cuda.max_memory_allocated() if ON_GPU else math.nan
        if runner == "xopt":
            work.rewind()
            print_kernel_times(step, Path(dump), rate)
    error = float((runs[-1] - exact).norm() / exact.norm())
    return Result(seconds, peak, error, all(torch.equal(run, runs[0]) for run in runs))


def time_generate(case: Case, model: Any, backend: str) -> Result:
    """The time of a token is what further tokens add."""
    config: Any = CompileConfig(backend=backend)
    config._compile_all_devices = True
    prompts = torch.randint(model.config.vocab_size, (case.batch, case.context), device=DEVICE)
    few, many = 4, STEPS if ON_GPU else 6
    cache = StaticCache(model.config, max_cache_len=case.context + many)

    def generate(count: int) -> Any:
        cache.reset()
        lengths = {"min_new_tokens": count, "max_new_tokens": count}
        return model.generate(prompts, past_key_values=cache, compile_config=config, **lengths)

    repeats = torch.equal(generate(many), generate(many))
    added = measure(lambda: generate(many), 1) - measure(lambda: generate(few), 1)
    return Result(added / (many - few), repeats=repeats)


def run_case(case: Case, runners: list[str], rate: float, deadline: float) -> list[str]:
    """Prints a row for each runner, and returns what was wrong."""
    torch.manual_seed(0)
    model = build(case.model)
    work = Workload.of(case, model, torch.float32)
    exact = get_logits(work.forward(*work.args, **work.kwargs))
    del work
    floor, faults, results = case.count_bytes(model) / rate, [], {}
    print(f"\n{case}: the floor is {floor * 1e3:.3f} ms", flush=True)
    for runner in ["eager", *runners]:
        if time.monotonic() > deadline:
            print(f"  {runner:18} not run, for lack of time")
            continue
        torch.compiler.reset()
        gc.collect()
        try:
            result = results[runner] = (
                time_generate(case, model, GENERATORS[runner])
                if runner in GENERATORS
                else time_steps(case, model, runner, exact, rate)
            )
        except RuntimeError:
            traceback.print_exc()
            faults.append(f"{case}, {runner}: it failed")
            continue
        eager = results.get("eager", Result(math.nan))
        line = f"  {runner:18}{result.seconds * 1e3:9.3f} ms{result.seconds / floor:7.2f} x floor"
        line += f"{result.peak_bytes / eager.peak_bytes:7.2f} x eager's memory"
        line += f"{result.error / eager.error:7.2f} x eager's error"
        if "xopt" in results and runner.startswith("inductor"):
            line += f"{result.seconds / results['xopt'].seconds:7.2f} x xopt's time"
        print(line, flush=True)
        if runner.startswith("xopt") and not result.error <= 1.1 * eager.error:
            faults.append(f"{case}, {runner}: further from f32 than eager is")
        if "xopt" in runner and not result.repeats:
            faults.append(f"{case}, {runner}: two runs differ")
    return faults


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="*", type=Case.parse, help="each is model[,style[,batch[,context[,length]]]]"
    )
    parser.add_argument("--runners", nargs="+", choices=EVERY, help="for every case")
    parser.add_argument("--minutes", type=float, default=6.5, help="start nothing after so long")
    arguments = parser.parse_args()
    deadline = time.monotonic() + 60 * arguments.minutes
    warnings.filterwarnings("ignore", "`past_key_values` is deprecated")

    rate, faults = measure_bandwidth(), []
    print(f"{describe_machine()}\nMeasured bandwidth: {rate / 1e12:.2f} TB/s")
    for case, runners in [(x, USUAL) for x in arguments.cases] or (PLAN if ON_GPU else DRY_RUN):
        if time.monotonic() > deadline:
            print(f"{case}: not run, for lack of time")
        else:
            faults += run_case(case, arguments.runners or runners, rate, deadline)
    sys.exit("\n".join(faults) or 0)


if __name__ == "__main__":
    main()
