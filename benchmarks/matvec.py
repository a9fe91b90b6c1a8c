"""Times the bf16 matrix-vector kernel beside cuBLAS, in CUDA graphs and with a cold cache."""

import argparse
import itertools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from timing import DEVICE, capture, describe_machine, measure
from torch.fx.experimental.proxy_tensor import make_fx

import torch_xopt

# Rows, columns, and the goal on an H100.
SHAPES = [
    (28672, 4096, "2.9 TB/s"),
    (2048, 8192, "beat cuBLAS"),
    (4096, 14336, ""),
    (2048, 2048, ""),
    (1024, 3072, ""),
]


def linear(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return F.linear(x, weight)


def measure_rate(
    product: Callable[..., torch.Tensor], x: torch.Tensor, weights: torch.Tensor
) -> float:
    """Terabytes of weights a second."""
    exact = linear(x.double(), weights[0].double())
    torch.testing.assert_close(product(x, weights[0]), exact.to(x.dtype), rtol=2**-6, atol=2**-6)
    return (
        weights.nbytes / measure(capture(lambda: [product(x, w) for w in weights]), calls=10) / 1e12
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweep", action="store_true", help="also try other tilings")
    tilings = (
        list(itertools.product([16, 32, 64, 128, 256], [4, 8, 16]))
        if parser.parse_args().sweep
        else []
    )
    on_gpu = DEVICE.type == "cuda"

    print(f"{describe_machine()}\n{'weight':14}{'cuBLAS':>8}{'xopt':>8}  TB/s")
    for rows, columns, goal in SHAPES if on_gpu else [(64, 256, "")]:
        # Each product reads other weights, a gigabyte in all.
        count = 2**29 // (rows * columns) + 1 if on_gpu else 2
        weights = (
            torch.randn(count, rows, columns, dtype=torch.bfloat16, device=DEVICE) / columns**0.5
        )
        x = torch.randn(1, columns, dtype=torch.bfloat16, device=DEVICE)
        inputs = [x, weights[0]]
        graph = make_fx(linear, tracing_mode="fake")(*inputs)
        library = measure_rate(linear, x, weights)
        ours = measure_rate(torch_xopt.compile_fx(graph, inputs), x, weights)
        print(
            f"{f'{rows} x {columns}':14}{library:8.2f}{ours:8.2f}  {goal and f'(goal: {goal})'}",
            flush=True,
        )
        for threads, loads in tilings:
            options = {"matvec_threads": threads, "matvec_loads": loads}
            rate = measure_rate(torch_xopt.compile_fx(graph, inputs, options=options), x, weights)
            print(f"{'':22}{rate:8.2f}  {options}", flush=True)


if __name__ == "__main__":
    main()
