"""Decides who runs each node of a graph: xopt's kernels, eager PyTorch or Inductor."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch import fx

from ..executable import Executable
from ..importer import ImportedGraph, copy_graph, import_graph
from ..options import Options
from . import branches, inductor, regions, selection
from .selection import FallbackError

__all__ = ["REWRITERS", "Build", "FallbackError", "Runner", "partition"]

# It takes the arguments as one list, which it may empty.
Runner = Callable[[list[Any]], Any]
Build = Callable[[fx.GraphModule, ImportedGraph], Runner]

# Each replaces subgraphs in place, before anything else happens to a graph.
REWRITERS: list[Callable[[fx.Graph], object]] = []


def partition(
    module: fx.GraphModule,
    names: Sequence[str],
    options: Options,
    build: Build | None = None,
    **settings: Any,
) -> ImportedGraph:
    """Imports a graph as `options` ask. `names` and `settings` are as for `import_graph`.

    `build` makes a graph within it runnable. Without one, that is compiled when it first runs.
    """

    def compile_branch(branch: fx.GraphModule) -> Runner:
        imported = partition(branch, (), options, build)
        if build:
            return build(branch, imported)
        get_executable = functools.cache(lambda: Executable(imported, options))
        return lambda args: get_executable().consume(args)

    graph = copy_graph(module.graph)
    for rewrite in REWRITERS:
        rewrite(graph)
    branches.compile_branches(graph, compile_branch)
    selection.leave_collectives(graph)
    selection.limit_ops(graph, options.ops)

    # Only importing a node tells whether kernels can run it.
    imported = import_graph(graph, names, **settings)
    calls = {x: imported.reasons[x.name] for x in graph.nodes if x.name in imported.reasons}
    if options.strict:
        selection.refuse_fallbacks(calls)
    left_out = selection.keep_required(graph, calls, options.required_ops)
    calls |= left_out
    has_moved = regions.gather_calls(graph, calls)
    has_delegated = inductor.delegate(graph, calls, takes_all=options.fallback == "inductor")
    if left_out or has_moved or has_delegated:
        return import_graph(graph, names, **settings)
    return imported
