"""`torch.compile(backend="xopt")`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx

from . import _torch
from .aliasing import guard_merged_inputs, refuse_self_overlap, trim_merged_inputs
from .executable import Executable
from .options import Options
from .partition import Build, Runner, partition
from .training import split_step

_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")

# Dynamo's is 8, and then it runs a function in eager. `generate` alone takes more: prompts and
# steps, with and without padding, for one row and for several, each fixed and then symbolic.
_RECOMPILE_LIMIT = 64


def lower_dynamo_graph(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    build: Build,
    options: Options = Options(),  # noqa: B008 (it is frozen)
) -> Callable[..., Any]:
    """Has AOTAutograd trace a Dynamo graph, and `build` make each resulting graph runnable."""
    placeholders = module.graph.find_nodes(op="placeholder")
    names = [str(node.target).removeprefix("L_").rstrip("_") for node in placeholders]

    _torch.fix_steady_floats(module)
    refuse_self_overlap(module)
    merged: list[int] = []

    def compiler(graph: fx.GraphModule, inputs: Sequence[Any]) -> Runner:
        _torch.decline_donations()
        merged.extend(_torch.find_merged_inputs(graph.graph).values())
        runner = build(graph, partition(graph, names, options, build))
        return _torch.box(trim_merged_inputs(runner, graph))

    def backward_compiler(graph: fx.GraphModule, inputs: Sequence[Any]) -> Runner:
        imported = partition(graph, (), options, build)
        get_runner = functools.cache(lambda: build(graph, imported))
        return _torch.box(lambda args: get_runner()(args))

    trace = _torch.aot_autograd(
        fw_compiler=compiler,
        bw_compiler=backward_compiler,
        partition_fn=split_step,
        decompositions=dict(options.decompositions or {}),
        keep_inference_input_mutations=True,
    )
    with _torch.safe_tracing(inputs), _torch.tracing_backward_early(module):
        compiled = trace(module, inputs)
    return guard_merged_inputs(compiled, module, names, inputs, merged, is_strict=options.strict)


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
    _torch.raise_recompile_limit(_RECOMPILE_LIMIT)
    return lower_dynamo_graph(
        module, inputs, lambda _, graph: Executable(graph, parsed).consume, parsed
    )
