"""Times `xopt-eliminate-copies` on long programs. It needs no GPU.

The goals are under 100 ms for 10,000 ops, and at most 12 times the time for 10 times the ops.
"""

import json
import subprocess
from collections.abc import Callable

from torch_xopt.toolchain import find_xopt

BASE, PART = "tensor<?x96xf32, #xopt.sizes<s0>>", "tensor<?x32xf32, #xopt.sizes<s0>>"


def update(old: str, new: str, window: str = "") -> str:
    return f'{new} = xopt.call "op" id 0 ({old}) ties [0] {window} : ({BASE}) -> {BASE}'


def opaque(i: int) -> list[str]:
    """Opaque updates, one after another."""
    return [update(f"%x{i}", f"%x{i + 1}")]


def slices(i: int, shift: int = 1) -> list[str]:
    """Each kernel writes one third of the columns from another."""
    source, target = 32 * (i % 3), 32 * ((i + shift) % 3)
    return [
        f"%a{i} = xopt.view %x{i} at <d0 * 96 + d1 + {source}> : {BASE} to {PART}",
        f"%b{i} = math.exp %a{i} : {PART}",
        f"%x{i + 1} = xopt.scatter %b{i} into %x{i} at <d0 * 96 + d1 + {target}>"
        f" : {PART} into {BASE}",
    ]


def increments(i: int) -> list[str]:
    """Each kernel updates the columns that it reads."""
    return slices(i, shift=0)


def readers(i: int) -> list[str]:
    """A later call reads what each call overwrites, so every copy stays."""
    return [update(f"%x{i}", f"%x{i + 1}"), f'xopt.call "read" id 1 (%x{i}) : ({BASE}) -> ()']


def measure(step: Callable[[int], list[str]], ops: int) -> float:
    """The least of five times, in milliseconds, as the pass manager reports them."""
    count = ops // len(step(0))
    lines = [line for i in range(count) for line in step(i)]
    header = f"func.func @main(%x0: {BASE}) -> ({BASE} {{xopt.updates = 0}}) {{"
    text = "\n".join([header, *lines, f"return %x{count} : {BASE}", "}"])
    fused = subprocess.check_output([find_xopt(), "--xopt-fuse"], input=text, text=True)

    flags = [
        "--xopt-eliminate-copies",
        "--verify-each=false",
        "--mlir-timing",
        "--mlir-output-format=json",
    ]
    times = []
    for _ in range(5):
        done = subprocess.run(
            [find_xopt(), *flags], input=fused, capture_output=True, text=True, check=True
        )
        timers = {timer.get("name"): timer for timer in json.loads(done.stderr)}
        times.append(float(timers["EliminateCopies"]["wall"]["duration"]) * 1e3)
    return min(times)


def main() -> None:
    print(f"{'program':12}{'10,000 ops':>12}{'100,000 ops':>13}{'ratio':>7}")
    for step in (opaque, slices, increments, readers):
        small, large = measure(step, 10_000), measure(step, 100_000)
        print(f"{step.__name__:12}{small:9.1f} ms{large:10.1f} ms{large / small:7.1f}", flush=True)


if __name__ == "__main__":
    main()
