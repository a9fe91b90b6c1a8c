"""`torch_xopt.explain`."""

import contextvars
import copy
import dataclasses
import itertools
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from . import _torch, toolchain
from .backend import Runner, lower_dynamo_graph
from .importer import Call, ImportedGraph
from .report import Report


@dataclasses.dataclass
class _Recording:
    plans: list[tuple[toolchain.Plan, list[Call]]] = dataclasses.field(default_factory=list)
    # Each tensor that a graph updated, with what it held before.
    overwritten: list[tuple[torch.Tensor, torch.Tensor]] = dataclasses.field(default_factory=list)


_recording: contextvars.ContextVar[_Recording] = contextvars.ContextVar("recording")
_serial = itertools.count()


def _build(module: fx.GraphModule, graph: ImportedGraph) -> Runner:
    """Plans the graph but runs it in PyTorch, since later graphs may depend on its values."""
    plan = toolchain.compile_plan(graph.get_text(), graph.device)

    def run(args: list[Any]) -> Any:
        recording = _recording.get()
        recording.plans.append((plan, graph.calls))
        recording.overwritten += [(args[i], args[i].clone()) for i in graph.updated]
        return module(*args)

    return run


def _backend(module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
    return lower_dynamo_graph(module, inputs, _build)


def _copy_arguments(arguments: Any) -> Any:
    """A deep copy that shares parameters, which are large."""
    memo: dict[int, Any] = {}
    for leaf in _torch.pytree.tree_leaves(arguments):
        if isinstance(leaf, torch.nn.Module):
            memo |= {id(parameter): parameter for parameter in leaf.parameters()}
        elif isinstance(leaf, torch.Tensor) and not leaf.is_leaf:
            memo[id(leaf)] = leaf.clone()
    return copy.deepcopy(arguments, memo)


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Reports what one compiled call would launch, copy and leave to PyTorch.

    It changes no argument. For CPU tensors the plan is the one that `sm_90` would get.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    # Dynamo remembers sizes by code object, and would make those that change symbolic.
    code = call.__code__.replace(co_name=f"explain_{next(_serial)}")
    fresh = types.FunctionType(code, call.__globals__, closure=call.__closure__)
    args, kwargs = _copy_arguments((args, kwargs))
    recording = _Recording()
    token = _recording.set(recording)
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(gpus):
            torch.compile(fresh, backend=_backend)(*args, **kwargs)
    finally:
        _recording.reset(token)
        for tensor, before in reversed(recording.overwritten):
            tensor.data.copy_(before)
    return Report.of(recording.plans)
