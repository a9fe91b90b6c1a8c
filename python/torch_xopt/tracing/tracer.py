"""Runs a function twice on fake tensors: as it is, to see what it uses, and then symbolically."""

import contextlib
import dataclasses
import itertools
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from .. import _torch
from .._torch import pytree
from ..aliasing import refuse_self_overlap
from ..importer import Formula, ImportedGraph, Recipe
from ..options import Options
from ..partition import partition
from .invocation import Invocation, Usage
from .signature import Check, Signature, collect_checks, describe_layout, is_argument
from .sizes import Dims, FakeInputs, Marks, choose_dims
from .state import PRIMITIVES, Path, State
from .substitution import Log, Substitution

_TRACED = torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool

# PyTorch's tracing has global state.
_lock = threading.RLock()
_local = threading.local()


class Input(NamedTuple):
    """A size that may vary is `None`. Without a `kind`, any change is a reason to trace again."""

    name: str
    kind: tuple[torch.dtype, torch.device] | None = None
    sizes: tuple[int | None, ...] = ()


@dataclasses.dataclass(frozen=True)
class Trace:
    """The signature gives the graph's inputs, and then the objects that the function returns."""

    graph: ImportedGraph
    signature: Signature
    roots: list[Any]
    inputs: list[Input]
    # For each input that is a tensor outside the arguments, all of its names.
    weights: dict[int, list[str]]
    # What the sizes must meet, and those that pick the bucket.
    conditions: list[Formula]
    bucketed: list[Formula]
    # The result's leaves. Their `values` are the graph's outputs.
    leaves: Recipe
    structure: pytree.TreeSpec


def is_tracing() -> bool:
    return getattr(_local, "is_tracing", False)


@contextlib.contextmanager
def _tracing() -> Iterator[None]:
    with _lock, torch.inference_mode(False), torch.no_grad(), _torch.tracing_without_dynamo():
        _local.is_tracing = True
        try:
            yield
        finally:
            _local.is_tracing = False


def _compare_logs(plain: Log, symbolic: Log) -> None:
    for a, b in itertools.zip_longest(plain, symbolic):
        if a != b:
            raise RuntimeError(
                f"xopt: with symbolic sizes the code does otherwise, at{(a or b)[0]}"
            )


def _describe_leaves(leaves: list[Any], state: State, wanted: list[Path]) -> Recipe:
    """Adds to `wanted` the paths of the objects that are returned."""
    parts, outputs = [], itertools.count()
    for leaf in leaves:
        if isinstance(leaf, _TRACED):
            parts.append(Recipe("values", next(outputs)))
        elif isinstance(leaf, (*PRIMITIVES, torch.dtype, torch.device)):
            parts.append(Recipe("constant", leaf))
        elif id(leaf) in state.paths:
            parts.append(Recipe("inputs", len(wanted)))
            wanted.append(state.paths[id(leaf)])
        else:
            kind = type(leaf).__name__
            raise TypeError(f"xopt: the traced code returns a new {kind}, which is not a pytree")
    return Recipe("list", None, parts)


def _trace(
    call: Invocation, usage: Usage, dims: Dims, integers: dict[Path, int], options: Options
) -> Trace:
    state, tensors = call.state, usage.tensors
    fakes = FakeInputs(tensors, dims, integers.values())
    result: list[Any] = []

    def run(*values: Any) -> list[Any]:
        stand_ins = dict(zip(map(id, tensors), values, strict=False))
        mode = Substitution(lambda x: stand_ins.get(id(x)))
        symbols = dict(zip(integers, values[len(tensors) :], strict=True))
        result.extend(pytree.tree_flatten(call.run(mode, symbols)))
        _compare_logs(usage.log, mode.log)
        return [leaf for leaf in result[0] if isinstance(leaf, _TRACED)]

    module = _torch.functionalize(run, fakes.values, "symbolic", options.decompositions)
    refuse_self_overlap(module)
    # An empty tensor stands for one that is absent.
    inputs = [
        Input(call.get_name(x), (x.dtype, x.device) if i in dims.own and x.numel() else None, sizes)
        for i, (x, sizes) in enumerate(zip(tensors, fakes.sizes, strict=True))
    ] + [Input(state.name(path)) for path in integers]
    graph = partition(
        module, [x.name for x in inputs], options, loose=usage.loose, bucketed=dims.bucketed
    )

    paths = [*map(call.get_path, tensors), *integers]
    checks = collect_checks(state, set(paths))
    # The runtime checks only the tensors that kernels can take.
    checks += [
        Check(paths[i], "layout", describe_layout(x))
        for i, x in enumerate(tensors)
        if i not in graph.tensors and i not in usage.loose
    ]
    names: dict[int, list[str]] = {}
    for path, x in state.tensors.items():
        names.setdefault(id(x), []).append(state.name(path))
    leaves = _describe_leaves(result[0], state, paths)
    return Trace(
        graph=graph,
        signature=Signature(paths, checks),
        roots=state.roots,
        inputs=inputs,
        weights={i: names[id(x)] for i, x in enumerate(tensors) if not is_argument(paths[i])},
        conditions=fakes.get_conditions(),
        bucketed=[["size", number, dim] for number, dim in dims.bucketed],
        leaves=leaves,
        structure=result[1],
    )


def trace(
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    marks: Marks | None,
    earlier: Marks,
    options: Options,
) -> Trace:
    """Changes nothing. `earlier` has the dimensions that were symbolic in other traces."""
    with _tracing():
        call = Invocation(function, args, kwargs)
        usage = call.observe()
        dims = choose_dims(call, usage, marks, earlier)
        # Code that can tell a symbolic integer from a real one fails with it, or does otherwise.
        if integers := {path: x for path, x in call.leaves.items() if type(x) is int}:
            with contextlib.suppress(Exception):
                return _trace(call, usage, dims, integers, options)
        # Some of PyTorch's ops take a size of 0, or broadcast one of 1, only if it is fixed.
        if (fewer := dims.without_0_and_1(usage.tensors)) != dims:
            with contextlib.suppress(Exception):
                return _trace(call, usage, dims, {}, options)
            fixed = _trace(call, usage, fewer, {}, options)
            # Other sizes are then a reason to trace again, rather than a mistake.
            return dataclasses.replace(fixed, inputs=[x._replace(kind=None) for x in fixed.inputs])
        return _trace(call, usage, dims, {}, options)
