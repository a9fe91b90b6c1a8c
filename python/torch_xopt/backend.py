"""`torch.compile(backend="xopt")`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx

from . import _torch
from .aliasing import guard_merged_inputs, refuse_self_overlap, trim_merged_inputs
from .executable import Executable
from .importer import ImportedGraph, import_graph
from .options import Options
from .training import split_step

_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")

Runner = Callable[[list[Any]], Any]


def lower_dynamo_graph(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    build: Callable[[fx.GraphModule, ImportedGraph], Runner],
) -> Callable[..., Any]:
    """Has AOTAutograd trace a Dynamo graph, and `build` make each resulting graph runnable."""
    placeholders = module.graph.find_nodes(op="placeholder")
    names = [str(node.target).removeprefix("L_").rstrip("_") for node in placeholders]

    refuse_self_overlap(module)
    merged: list[int] = []

    def compiler(graph: fx.GraphModule, inputs: Sequence[Any]) -> Runner:
        _torch.decline_donations()
        merged.extend(_torch.find_merged_inputs(graph.graph).values())
        return _torch.box(trim_merged_inputs(build(graph, import_graph(graph, names)), graph))

    def backward_compiler(graph: fx.GraphModule, inputs: Sequence[Any]) -> Runner:
        get_runner = functools.cache(functools.partial(build, graph, import_graph(graph)))
        return _torch.box(lambda args: get_runner()(args))

    trace = _torch.aot_autograd(
        fw_compiler=compiler,
        bw_compiler=backward_compiler,
        partition_fn=split_step,
        keep_inference_input_mutations=True,
    )
    with _torch.safe_tracing(inputs), _torch.tracing_backward_early(module):
        compiled = trace(module, inputs)
    return guard_merged_inputs(compiled, module, names, inputs, merged)


def backend(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str = "default",
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """`torch.compile`'s backend "xopt". Every `mode` gives the same code."""
    if mode not in _MODES:
        raise ValueError(f"unknown mode {mode!r}; known: {', '.join(_MODES)}")
    parsed = Options.parse(options)
    return lower_dynamo_graph(module, inputs, lambda _, graph: Executable(graph, parsed).consume)
