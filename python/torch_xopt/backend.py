"""The ways in: `torch.compile`, AOTAutograd, and plain FX graphs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from . import _torch
from .executable import Executable
from .importer import ImportedGraph, import_graph
from .options import Options

_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")

Runner = Callable[[list[Any]], Any]


def _box(runner: Runner) -> Runner:
    """Tells AOTAutograd to pass the arguments as one list."""
    runner._boxed_call = True  # type: ignore[attr-defined]
    return runner


def _get_placeholders(module: fx.GraphModule) -> list[fx.Node]:
    return list(module.graph.find_nodes(op="placeholder"))


def lower_dynamo_graph(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    build: Callable[[fx.GraphModule, ImportedGraph], Runner],
) -> Callable[..., Any]:
    """Has AOTAutograd trace a Dynamo graph, and `build` make each resulting graph runnable."""
    names = [str(node.target).removeprefix("L_").rstrip("_") for node in _get_placeholders(module)]

    def compiler(graph: fx.GraphModule, inputs: Sequence[Any]) -> Runner:
        return _box(build(graph, import_graph(graph, names)))

    def backward_compiler(graph: fx.GraphModule, inputs: Sequence[Any]) -> Runner:
        return _box(build(graph, import_graph(graph)))

    compiled: Callable[..., Any] = _torch.aot_autograd(
        fw_compiler=compiler, bw_compiler=backward_compiler, keep_inference_input_mutations=True
    )(module, inputs)
    return compiled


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
    return lower_dynamo_graph(module, inputs, lambda _, graph: Executable(graph, parsed))


def compile_fx(
    module: fx.GraphModule, inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """Compiles one FX graph. It can serve as AOTAutograd's `fw_compiler`.

    The result is called as `module` is, and computes no gradients. Sizes are symbolic if they
    were so when the graph was traced.
    """
    parsed = Options.parse(options)
    if _torch.is_inside_aot_autograd():
        return _box(Executable(import_graph(module), parsed))

    placeholders = _get_placeholders(module)
    flat = module.graph.process_inputs(*inputs)
    if len(flat) != len(placeholders):
        raise ValueError(f"the graph takes {len(placeholders)} inputs, but {len(flat)} were given")
    traced = [node.meta.get("val", given) for node, given in zip(placeholders, flat, strict=True)]
    names = [node.name for node in placeholders]
    executable = Executable(import_graph(_torch.functionalize(module, traced), names), parsed)
    holds = _torch.get_shape_guard(traced)
    fixed = {i: x for i, x in enumerate(traced) if not isinstance(x, torch.Tensor | torch.SymInt)}
    negated = [isinstance(x, torch.Tensor) and x.is_neg() for x in traced]
    structure = _torch.pytree.tree_structure(module.graph.output_node().args[0])

    @torch.no_grad()
    def run(*given: Any) -> Any:
        args = module.graph.process_inputs(*given)
        for i, value in fixed.items():
            if args[i] != value:
                raise ValueError(f"compiled for {names[i]} = {value!r}, but given {args[i]!r}")
        if not holds(args) or negated != [isinstance(x, torch.Tensor) and x.is_neg() for x in args]:
            raise ValueError("these arguments break what was assumed when the graph was traced")
        return module.graph.process_outputs(structure.unflatten(executable(args)))

    return run


def import_fx(graph: fx.GraphModule | torch.export.ExportedProgram) -> str:
    """Returns the MLIR text of a traced ATen graph. Weights become arguments."""
    module = graph.graph_module if isinstance(graph, torch.export.ExportedProgram) else graph
    if not isinstance(module, fx.GraphModule):
        raise TypeError(f"expected a GraphModule or an ExportedProgram, found {type(graph)}")
    placeholders = _get_placeholders(module)
    if placeholders and not any("val" in node.meta for node in placeholders):
        raise ValueError("the graph's inputs have no types; trace it with make_fx or torch.export")
    functional = _torch.functionalize(module, [node.meta.get("val") for node in placeholders])
    return import_graph(functional, [node.name for node in placeholders], whole=True).get_text()
