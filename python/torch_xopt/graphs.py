"""The entry points that take an FX graph."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from . import _torch
from .aliasing import refuse_self_overlap
from .executable import Executable
from .options import Options
from .partition import partition


def _get_placeholders(module: fx.GraphModule) -> list[fx.Node]:
    return list(module.graph.find_nodes(op="placeholder"))


def _retrace(
    module: fx.GraphModule, inputs: Sequence[Any], options: Options, *, symbolic: bool = False
) -> fx.GraphModule:
    def run(*args: Any) -> Any:
        return _torch.pytree.tree_leaves(
            fx.Interpreter(module).run(*args, enable_io_processing=False)
        )

    refuse_self_overlap(module)
    mode: Any = "symbolic" if symbolic else "fake"
    return _torch.functionalize(run, inputs, mode, options.decompositions)


class _Trace:
    """A graph compiled for the arguments that meet what tracing assumed, as Dynamo would check."""

    def __init__(
        self, module: fx.GraphModule, inputs: Sequence[Any], options: Options, *, is_first: bool
    ) -> None:
        functional = _retrace(module, inputs, options, symbolic=not is_first)
        names = [node.name for node in _get_placeholders(module)]
        self.executable = Executable(partition(functional, names, options), options)
        pairs = zip(_get_placeholders(functional), inputs, strict=True)
        self._traced = [node.meta.get("val", given) for node, given in pairs]
        self._fits_shapes = _torch.get_shape_guard(self._traced, fixed_too=not is_first)

    def accepts(self, args: Sequence[Any]) -> bool:
        for traced, given in zip(self._traced, args, strict=True):
            if isinstance(traced, torch.Tensor):
                fits = isinstance(given, torch.Tensor) and given.is_neg() == traced.is_neg()
            elif isinstance(traced, torch.SymInt):
                fits = type(given) is int
            else:
                fits = type(given) is type(traced) and given == traced
            if not fits:
                return False
        return self._fits_shapes(args)


def compile_fx(
    module: fx.GraphModule, inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """Compiles one FX graph. It can serve as AOTAutograd's `fw_compiler`.

    The result is called as `module` is, and computes no gradients. Sizes are symbolic if they
    were so when the graph was traced.
    """
    parsed = Options.parse(options)
    if _torch.is_inside_aot_autograd():
        if parsed.decompositions:
            module = _retrace(
                module, [x.meta.get("val") for x in _get_placeholders(module)], parsed
            )
        return _torch.box(Executable(partition(module, (), parsed), parsed).consume)

    placeholders = _get_placeholders(module)
    structure = _torch.pytree.tree_structure(module.graph.output_node().args[0])

    def flatten(given: Sequence[Any]) -> Sequence[Any]:
        args: Sequence[Any] = module.graph.process_inputs(*given)
        if len(args) != len(placeholders):
            raise TypeError(f"the graph takes {len(placeholders)} inputs, not {len(args)}")
        return args

    pairs = zip(placeholders, flatten(inputs), strict=True)
    examples = [node.meta.get("val", given) for node, given in pairs]
    traces = [_Trace(module, examples, parsed, is_first=True)]

    @torch.no_grad()
    def run(*given: Any) -> Any:
        args = flatten(given)
        trace = next((trace for trace in traces if trace.accepts(args)), None)
        if trace is None:
            trace = _Trace(module, args, parsed, is_first=False)
            traces.append(trace)
        return module.graph.process_outputs(structure.unflatten(trace.executable(args)))

    return run


def import_fx(graph: fx.GraphModule | torch.export.ExportedProgram) -> str:
    """Returns the MLIR text of a traced ATen graph. Weights become arguments."""
    module = graph.graph_module if isinstance(graph, torch.export.ExportedProgram) else graph
    if not isinstance(module, fx.GraphModule):
        raise TypeError(f"expected a GraphModule or an ExportedProgram, found {type(graph)}")
    placeholders = _get_placeholders(module)
    if placeholders and not any("val" in node.meta for node in placeholders):
        raise ValueError("the graph's inputs have no types; trace it with make_fx or torch.export")
    functional = _retrace(module, [node.meta.get("val") for node in placeholders], Options())
    names = [node.name for node in placeholders]
    return partition(functional, names, Options(), whole=True).get_text()
