"""Times bf16 products of few rows beside cuBLAS, in CUDA graphs and with a cold cache."""

import argparse
import itertools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from timing import DEVICE, capture, describe_machine, measure
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

import torch_xopt

ON_GPU = DEVICE.type == "cuda"
# A weight's columns and terms.
SHAPES = ["1024x2048", "2048x2048", "2048x8192", "16384x2048", "4096x14336", "28672x4096"]
ONE_ROW = {"matvec_threads": [8, 16, 32, 64, 128, 256], "matvec_loads": [4, 8, 16]}
SEVERAL_ROWS = {"matmul_columns": [16, 32, 64, 128], "matmul_splits": [1, 2, 4, 8]}


def multiply_all(*operands: Tensor) -> list[Tensor]:
    """No two products have the same rows, so each is a launch."""
    return [F.linear(x, weight) for x, weight in zip(operands[::2], operands[1::2], strict=True)]


def measure_rate(multiply: Callable[..., Any], operands: list[Tensor]) -> float:
    """Terabytes of weights a second."""
    exact = F.linear(operands[-2].double(), operands[-1].double()).bfloat16()
    torch.testing.assert_close(multiply(*operands)[-1], exact, rtol=2**-6, atol=2**-6)
    seconds = measure(capture(lambda: multiply(*operands)), calls=10)
    return sum(weight.nbytes for weight in operands[1::2]) / seconds / 1e12


def run(rows: int, shape: str, sweeps: bool) -> None:
    columns, terms = map(int, shape.split("x"))
    # Each product reads other weights, several times the L2 cache in all.
    operands = []
    for _ in range(2**27 // (columns * terms) + 2 if ON_GPU else 2):
        operands += [
            torch.randn(rows, terms, dtype=torch.bfloat16, device=DEVICE),
            torch.randn(columns, terms, dtype=torch.bfloat16, device=DEVICE) / terms**0.5,
        ]
    graph = make_fx(multiply_all, tracing_mode="fake")(*operands)

    def rate(**options: int) -> float:
        return measure_rate(torch_xopt.compile_fx(graph, operands, options=options), operands)

    library, ours, apart = measure_rate(multiply_all, operands), rate(), rate(overlap=False)
    line = f"{rows:4} {shape:12}{library:8.2f}{ours:8.2f}{apart:12.2f}"
    if sweeps:
        choices = ONE_ROW if rows == 1 else SEVERAL_ROWS
        tried = [dict(zip(choices, x, strict=True)) for x in itertools.product(*choices.values())]
        best, options = max(((rate(**x), x) for x in tried), key=lambda pair: pair[0])
        line += f"  best {best:.2f} with {options}"
    print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 8, 32, 64])
    parser.add_argument("--shapes", nargs="+", default=SHAPES if ON_GPU else ["64x256"])
    parser.add_argument("--sweep", action="store_true", help="also find the best tiling")
    arguments = parser.parse_args()
    print(f"{describe_machine()}\nrows {'weight':12}{'cuBLAS':>8}{'xopt':>8}  no overlap  (TB/s)")
    for rows, shape in itertools.product(arguments.rows, arguments.shapes):
        run(rows, shape, arguments.sweep)


if __name__ == "__main__":
    main()
