"""Where a compiled step's time goes."""

import collections
import json
from collections.abc import Callable
from pathlib import Path

import torch


def _time_kernels(step: Callable[[], object]) -> dict[str, list[float]]:
    """Launches overlap, so each is charged the microseconds since the one before it ended."""
    with torch.profiler.profile() as profiler:
        step()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
    events = [x for x in profiler.events() if x.device_type == torch.profiler.DeviceType.CUDA]
    times = collections.defaultdict(list)
    last = min((event.time_range.start for event in events), default=0)
    for event in sorted(events, key=lambda event: event.time_range.end):
        times[event.name].append(event.time_range.end - last)
        last = event.time_range.end
    return times


def print_kernel_times(step: Callable[[], object], dump: Path, bandwidth: float) -> None:
    """`dump` is the `dump_dir` with which the step was compiled."""
    traffic = {
        kernel["name"]: sum(kernel["traffic"])
        for plan in dump.glob("*/plan.json")
        for kernel in json.loads(plan.read_text())["kernels"]
        if all(isinstance(count, int) for count in kernel["traffic"])
    }
    print(f"    {'kernel':52}{'launches':>9}{'us each':>9}{'MB each':>9}  share of the floor")
    for name, times in sorted(_time_kernels(step).items(), key=lambda pair: -sum(pair[1])):
        mean = sum(times) / len(times)
        line = f"    {name[:50]:52}{len(times):9}{mean:9.1f}"
        if name in traffic:
            line += f"{traffic[name] / 1e6:9.2f}  {traffic[name] / bandwidth * 1e6 / mean:.0%}"
        print(line)
