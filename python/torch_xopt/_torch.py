"""Every use of PyTorch's private APIs."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import sympy
import torch
from torch import fx
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext, detect_fake_mode
from torch._higher_order_ops.auto_functionalize import (
    auto_functionalized,
    auto_functionalized_dense,
    auto_functionalized_v2,
    auto_functionalized_v2_dense,
    get_mutable_args,
)
from torch._ops import OpOverload, OpOverloadPacket
from torch._prims_common import is_non_overlapping_and_dense_or_false as is_dense
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._sympy.functions import FloorDiv, Mod, PowByNatural, PythonMod
from torch.utils._sympy.printers import PythonPrinter

__all__ = [
    "FakeTensorMode",
    "FloorDiv",
    "Mod",
    "OpOverload",
    "OpOverloadPacket",
    "PowByNatural",
    "PythonMod",
    "TorchDispatchMode",
    "aot_autograd",
    "auto_functionalized",
    "auto_functionalized_dense",
    "auto_functionalized_v2",
    "auto_functionalized_v2_dense",
    "decomposition_table",
    "detect_fake_mode",
    "enable_python_dispatcher",
    "get_mutable_args",
    "is_dense",
    "pytree",
]


def is_mutating(op: object) -> bool:
    return isinstance(op, OpOverload) and op._schema.is_mutable


def is_composite(op: OpOverload) -> bool:
    return op.namespace == "aten" and op._can_decompose()


def name_arguments(op: OpOverload, args: Sequence[Any]) -> dict[str, Any]:
    return {spec.name: arg for spec, arg in zip(op._schema.arguments, args, strict=False)}


def shares_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    return bool(torch._C._is_alias_of(a, b))  # type: ignore[attr-defined]


def box(runner: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    """Tells AOTAutograd to pass the arguments as one list."""
    runner._boxed_call = True  # type: ignore[attr-defined]
    return runner


def is_inside_aot_autograd() -> bool:
    context = TracingContext.try_get()
    return context is not None and context.fw_metadata is not None


def to_python(expr: sympy.Basic) -> str:
    return str(PythonPrinter().doprint(expr))


def functionalize(
    module: fx.GraphModule, inputs: Sequence[Any], mode: Literal["fake", "symbolic"] = "fake"
) -> fx.GraphModule:
    """Retraces a graph as AOTAutograd would: pure ops, then a `copy_` into each updated input."""

    def unwrap(tensor: FunctionalTensor) -> torch.Tensor:
        return tensor.from_functional()

    def functional(*args: Any) -> Any:
        with FunctionalTensorMode():
            wrapped = pytree.tree_map_only(torch.Tensor, FunctionalTensor.to_functional, args)
            results = fx.Interpreter(module).run(*wrapped, enable_io_processing=False)
        results, updated = pytree.tree_map_only(FunctionalTensor, unwrap, (results, wrapped))
        for old, new in zip(args, updated, strict=True):
            if new is not old:
                old.copy_(new)
        return pytree.tree_leaves(results)

    # Tracing on real tensors gives each fake one a mode of its own.
    fakes = [x for x in inputs if isinstance(x, FakeTensor)]

    def adopt(x: FakeTensor) -> torch.Tensor:
        if x.fake_mode is fakes[0].fake_mode:
            return x
        sizes, strides, dtype, device = x.shape, x.stride(), x.dtype, x.device
        with fakes[0].fake_mode:
            return torch.empty_strided(sizes, strides, dtype=dtype, device=device)

    inputs = pytree.tree_map_only(FakeTensor, adopt, inputs)
    with torch.no_grad(), fx.traceback.preserve_node_meta():
        traced = make_fx(functional, tracing_mode=mode, _allow_non_fake_inputs=True)(*inputs)
    traced.graph.eliminate_dead_code()
    return traced


def get_shape_guard(inputs: Sequence[Any], *, fixed_too: bool) -> Callable[[Sequence[Any]], bool]:
    """A check of what tracing assumed about the symbolic sizes of `inputs`."""
    mode = detect_fake_mode(inputs)
    env = mode.shape_env if mode else None
    traced: list[Any] = [x if isinstance(x, torch.Tensor | torch.SymInt) else None for x in inputs]
    code = env.produce_guards_expression(traced, ignore_static=not fixed_too) if env else None
    return lambda args: not (env and code) or env.evaluate_guards_expression(code, args)
