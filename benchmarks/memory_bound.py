"""Memory-bound graphs, forward and backward, beside Inductor and a plain copy on the device.

Bandwidth counts each input and each result once, which is the least that any code could move.
"""

import argparse
import dataclasses
from collections.abc import Callable, Iterator, Sequence

import torch
import torch.nn.functional as F
from timing import DEVICE, capture, describe_machine, measure
from torch import Tensor

# Rows and columns. The large tensors are several times any L2 cache.
SIZES = {"small": (256, 1024), "large": (32768, 4096)}
DRY_SIZES = {"tiny": (32, 256)}
HEAD = 128


@dataclasses.dataclass(frozen=True)
class Graph:
    """`operands` has a letter for each argument, which `make_operand` explains."""

    function: Callable[..., Tensor]
    operands: str
    has_gradient: bool = True


def make_operand(kind: str, rows: int, columns: int, dtype: torch.dtype) -> Tensor:
    if kind in "ij":
        return torch.randint(rows if kind == "i" else columns, [rows], device=DEVICE)
    sizes = {"x": [rows, columns], "t": [columns, rows], "w": [columns], "h": [rows, 1, HEAD]}
    return torch.randn(sizes[kind], dtype=dtype, device=DEVICE)


def rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    x = x.unflatten(1, (-1, HEAD))
    return x * cos + torch.cat([-x[..., HEAD // 2 :], x[..., : HEAD // 2]], -1) * sin


def swiglu(x: Tensor) -> Tensor:
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


def causal_softmax(x: Tensor) -> Tensor:
    return x.masked_fill(torch.ones_like(x, dtype=torch.bool).triu(1), -torch.inf).softmax(-1)


GRAPHS = {
    "add": Graph(torch.add, "xx"),
    "scale and shift": Graph(lambda x, w, b: x * w + b, "xww"),
    "bias and relu": Graph(lambda x, b: (x + b).relu(), "xw"),
    "gelu": Graph(F.gelu, "x"),
    "gelu, tanh form": Graph(lambda x: F.gelu(x, approximate="tanh"), "x"),
    "swiglu": Graph(swiglu, "x"),
    "sigmoid gate": Graph(lambda x, y, z: torch.lerp(x, y, z.sigmoid()), "xxx"),
    "where": Graph(lambda x, y: torch.where(x > 0, x, y), "xx"),
    "cast": Graph(lambda x: x.to(torch.float16), "x"),
    "rotary": Graph(rotary, "xhh"),
    "transpose": Graph(lambda x: x.t().contiguous(), "x"),
    "add a transpose": Graph(lambda x, y: x + y.t(), "xt"),
    "swap heads": Graph(lambda x: x.unflatten(1, (-1, HEAD)).transpose(0, 1).contiguous(), "x"),
    "cat": Graph(lambda x, y: torch.cat([x, y], 1), "xx"),
    "pad": Graph(lambda x: F.pad(x, (8, 24)), "x"),
    "flip": Graph(lambda x: x.flip(1), "x"),
    "roll": Graph(lambda x: x.roll(5, 0), "x"),
    "embedding": Graph(lambda x, i: F.embedding(i, x), "xi"),
    "sum of all": Graph(torch.sum, "x"),
    "sums of rows": Graph(lambda x: x.sum(1), "x"),
    "sums of columns": Graph(lambda x: x.sum(0), "x"),
    "squared error": Graph(F.mse_loss, "xx"),
    "variance": Graph(lambda x: x.var(1), "x"),
    "argmax": Graph(lambda x: x.argmax(1), "x", has_gradient=False),
    "argmax of 4 long rows": Graph(lambda x: x.view(4, -1).argmax(1), "x", has_gradient=False),
    "cumsum": Graph(lambda x: x.cumsum(1), "x"),
    "softmax": Graph(lambda x: x.softmax(1), "x"),
    "softmax of columns": Graph(lambda x: x.softmax(0), "x"),
    "causal softmax": Graph(causal_softmax, "x"),
    "cross entropy": Graph(F.cross_entropy, "xj"),
    "rms norm": Graph(lambda x, w: F.rms_norm(x, w.shape, w, 1e-6), "xw"),
    "layer norm": Graph(lambda x, w, b: F.layer_norm(x, w.shape, w, b), "xww"),
    "add and layer norm": Graph(lambda x, y, w: F.layer_norm(x + y, w.shape, w), "xxw"),
    "group norm": Graph(lambda x: F.group_norm(x.unflatten(1, (32, -1)), 4), "x"),
}


def time_on_device(function: Callable[[], object], calls: int) -> float:
    def repeat() -> None:
        for _ in range(calls):
            function()

    repeat()
    return measure(capture(repeat), calls=1, rounds=5 if DEVICE.type == "cuda" else 1) / calls


def measure_copy(count: int, calls: int) -> float:
    """The seconds in which a copy reads and writes `count` bytes in all."""
    source = torch.zeros(count // 2, dtype=torch.uint8, device=DEVICE)
    dest = torch.empty_like(source)
    return time_on_device(lambda: dest.copy_(source), calls)


def record_graphs(
    graph: Graph, backend: str, operands: Sequence[Tensor]
) -> Iterator[tuple[str, Callable[[], Sequence[Tensor]], Sequence[Tensor]]]:
    """For each direction: its name, what runs it, and the tensors that it cannot avoid reading."""
    torch.compiler.reset()
    compiled = torch.compile(lambda *x: graph.function(*x), backend=backend, dynamic=False)
    yield "forward", lambda: [compiled(*operands)], operands
    if not graph.has_gradient:
        return

    # The tables of a rotary embedding are constants.
    kinds = zip(graph.operands, operands, strict=True)
    leaves = [x.detach().requires_grad_(kind not in "hij") for kind, x in kinds]
    learned = [x for x in leaves if x.requires_grad]
    grad = torch.ones_like(compiled(*leaves)).uniform_(generator=_seeded())

    def step() -> Sequence[Tensor]:
        result = compiled(*leaves)
        return [result.detach(), *torch.autograd.grad(result, learned, grad)]

    yield "both", step, [*operands, grad]


def _seeded() -> torch.Generator:
    return torch.Generator(DEVICE).manual_seed(0)


def compare(
    name: str, size: str, operands: Sequence[Tensor], calls: int
) -> Iterator[tuple[str, float, float]]:
    times: dict[str, dict[str, float]] = {}
    expected, moved = {}, {}
    for backend in ("eager", "inductor", "xopt") if DEVICE.type == "cuda" else ("eager", "xopt"):
        for direction, run, inputs in record_graphs(GRAPHS[name], backend, operands):
            results = run()
            if backend == "eager":
                expected[direction] = results
                moved[direction] = sum(x.nbytes for x in [*inputs, *results])
                continue
            if backend == "xopt":
                for ours, theirs in zip(results, expected[direction], strict=True):
                    error = (ours.float() - theirs.float()).norm() / theirs.float().norm()
                    if error > 0.02 or error.isnan():
                        raise SystemExit(f"{name}, {direction}: off by {error:.1%} from eager")
            times.setdefault(direction, {})[backend] = time_on_device(run, calls)
    for direction, of in times.items():
        inductor, copy = of.get("inductor", torch.nan), measure_copy(moved[direction], calls)
        print(
            f"{name:24}{size:7}{direction:9}{of['xopt'] * 1e6:11.1f}{inductor * 1e6:13.1f}"
            f"{inductor / of['xopt']:9.2f}{copy / of['xopt']:9.0%}",
            flush=True,
        )
        yield f"{name} ({size}, {direction})", of["xopt"] / inductor, copy / of["xopt"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(GRAPHS)}")
    parser.add_argument("--dtype", choices=["bfloat16", "float32"], default="bfloat16")
    args = parser.parse_args()
    if unknown := set(args.names) - GRAPHS.keys():
        parser.error(f"unknown graphs: {', '.join(sorted(unknown))}")

    is_gpu = DEVICE.type == "cuda"
    print(describe_machine())
    print(f"{'':40}{'xopt, us':>11}{'Inductor, us':>13}{'speed-up':>9}{'of copy':>9}")
    slower, narrow = [], []
    for size, (rows, columns) in (SIZES if is_gpu else DRY_SIZES).items():
        for name in args.names or GRAPHS:
            kinds, dtype = GRAPHS[name].operands, getattr(torch, args.dtype)
            operands = [make_operand(kind, rows, columns, dtype) for kind in kinds]
            for case, ratio, share in compare(name, size, operands, calls=10 if is_gpu else 1):
                slower += [case] * (ratio > 1.05)
                narrow += [case] * (size == "large" and case.endswith("forward)") and share < 0.9)
    if is_gpu:
        print(f"Over 5% slower than Inductor: {'; '.join(slower) or 'none'}")
        print(f"Large, forward and under 90% of a copy's bandwidth: {'; '.join(narrow) or 'none'}")


if __name__ == "__main__":
    main()
