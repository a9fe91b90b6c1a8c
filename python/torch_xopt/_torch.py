"""Every use of PyTorch's private APIs."""

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Literal

import sympy
import torch
from torch import fx
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo import pgo
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.callback import callback_handler
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.source import ConstantSource
from torch._dynamo.symbolic_convert import InstructionTranslator, TensorifyState
from torch._export.utils import _compiling_state_context
from torch._functorch import config as functorch_config
from torch._functorch._aot_autograd.descriptors import BackwardTokenAOTInput, ForwardTokenAOTInput
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext, detect_fake_mode, tracing
from torch._higher_order_ops.auto_functionalize import (
    auto_functionalized,
    auto_functionalized_v2,
    get_mutable_args,
    read_view_information_from_args,
)
from torch._higher_order_ops.flex_attention import flex_attention, flex_attention_backward
from torch._higher_order_ops.triton_kernel_wrap import (
    triton_kernel_wrapper_functional,
    triton_kernel_wrapper_mutation,
)
from torch._inductor import config as inductor_config
from torch._ops import OpOverload, OpOverloadPacket
from torch._prims_common import clone_preserve_strides
from torch._prims_common import is_non_overlapping_and_dense_or_false as is_dense
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.fx.experimental import _config as shape_config
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import (
    DimDynamic,
    ShapeEnv,
    constrain_range,
    free_symbols,
    free_unbacked_symbols,
)
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._sympy.functions import FloorDiv, Max, Min, Mod, PowByNatural, PythonMod
from torch.utils._sympy.printers import PythonPrinter

__all__ = [
    "FakeTensorMode",
    "FloorDiv",
    "Max",
    "Min",
    "Mod",
    "OpOverload",
    "OpOverloadPacket",
    "PowByNatural",
    "PythonMod",
    "TorchDispatchMode",
    "aot_autograd",
    "auto_functionalized",
    "auto_functionalized_v2",
    "clone_preserve_strides",
    "decomposition_table",
    "detect_fake_mode",
    "enable_python_dispatcher",
    "free_symbols",
    "is_dense",
    "min_cut_rematerialization_partition",
    "pytree",
    "triton_kernel_wrapper_functional",
    "triton_kernel_wrapper_mutation",
]

FLEX_ATTENTION = flex_attention, flex_attention_backward


@dataclasses.dataclass(frozen=True)
class BaseAndView:
    index: int
    view: torch.Tensor


def repair_split() -> None:
    """PyTorch 2.11 cannot trace a `split` of an empty dimension, which has one piece."""
    op = torch.ops.aten.split.Tensor
    original = decomposition_table[op]

    def split(x: torch.Tensor, size: int, dim: int = 0) -> Any:
        return x.split([0], dim) if x.shape[dim] == 0 else original(x, size, dim)

    try:
        original(torch.empty(0, device="meta"), 1)
    except IndexError:
        decomposition_table[op] = op.py_kernels[torch._C.DispatchKey.Meta] = split
        op._dispatch_cache.clear()


def is_mutating(op: object) -> bool:
    return isinstance(op, OpOverload) and op._schema.is_mutable


def can_decompose(op: OpOverload) -> bool:
    return op._can_decompose()


def bind(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Every argument by name, in the schema's order."""
    return {
        spec.name: args[i] if i < len(args) else kwargs.get(spec.name, spec.default_value)
        for i, spec in enumerate(op._schema.arguments)
    }


def unbind(op: OpOverload, named: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    specs = op._schema.arguments
    args = [named[spec.name] for spec in specs if not spec.kwarg_only]
    return args, {spec.name: named[spec.name] for spec in specs if spec.kwarg_only}


def get_signature(op: OpOverload) -> str:
    """The schema without defaults or alias sets, as in `ns::f(Tensor! x, int n) -> ()`."""
    schema = op._schema
    arguments = [f"{x.type}{'!' * x.is_write} {x.name}" for x in schema.arguments]
    results = [str(x.type) for x in schema.returns]
    return f"{schema.name}({', '.join(arguments)}) -> ({', '.join(results)})"


def get_updated_names(op: OpOverload) -> list[str]:
    return get_mutable_args(op)[0]


def get_overload(op: Any) -> OpOverload:
    """The op that `torch.library.custom_op` or `torch.ops` gave."""
    found = getattr(op, "_opoverload", None) or getattr(op, "default", op)
    if not isinstance(found, OpOverload):
        raise TypeError(f"expected a custom op, found {op!r}")
    return found


def find_in_place_form(op: OpOverload) -> OpOverload | None:
    packet = getattr(torch.ops.aten, f"{op.overloadpacket.__name__}_", None)
    other = getattr(packet, op._overloadname, None) if op.namespace == "aten" else None
    if not isinstance(other, OpOverload) or torch.Tag.inplace_view in other.tags:
        return None
    types = ([x.type for x in each._schema.arguments] for each in (op, other))
    return other if operator.eq(*types) else None


def read_views(op: OpOverload, kwargs: dict[str, Any], bases: list[torch.Tensor]) -> dict[str, Any]:
    """Takes `auto_functionalized_v2`'s records of views out of `kwargs`.

    Gives each updated tensor as the index of its base, and a fake view.
    """

    def regenerate(info: Any) -> BaseAndView:
        base = bases[info.base_index]
        if not hasattr(info, "start"):
            return BaseAndView(info.base_index, info.regenerate_view(bases))
        # A slice counts from the start of the storage, although PyTorch replays it from the base's.
        sizes = [info.end - info.start if i == info.dim else n for i, n in enumerate(base.shape)]
        view = base.as_strided(sizes, base.stride(), info.start * base.stride(info.dim))
        return BaseAndView(info.base_index, view)

    infos = read_view_information_from_args(*get_mutable_args(op), kwargs, bases)
    return dict(pytree.tree_map(lambda info: info and regenerate(info), infos))


def shares_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    return bool(torch._C._is_alias_of(a, b))  # type: ignore[attr-defined]


@contextlib.contextmanager
def safe_tracing(inputs: Sequence[Any]) -> Iterator[None]:
    """Turns off two parts of AOTAutograd that can give wrong values.

    `auto_functionalized_v2` records views by strides and offsets that their base may have lost.
    Outputs' views are replayed from the wrong tensor if inputs share memory.
    """
    strided = [
        x
        for x in inputs
        if type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout == torch.strided
    ]
    are_apart = len({x.untyped_storage()._cdata for x in strided}) == len(strided)
    with (
        inductor_config.patch(enable_auto_functionalized_v2=False),
        functorch_config.patch(view_replay_for_aliased_outputs=are_apart),
    ):
        yield


def tracing_backward_early(module: fx.GraphModule) -> contextlib.AbstractContextManager[Any]:
    """Importing a graph may add guards on symbolic sizes, and Dynamo would miss later ones."""
    examples = [x.meta.get("example_value") for x in module.graph.find_nodes(op="placeholder")]
    is_symbolic = any(isinstance(x, torch.SymInt) for x in examples)
    return functorch_config.patch(force_non_lazy_backward_lowering=is_symbolic)  # type: ignore[no-any-return]


def decline_donations() -> None:
    """No saved tensor is overwritten, so the backward graph may run twice."""
    metadata: Any = TracingContext.get().fw_metadata
    metadata.bw_donated_idxs = []


def _free_floats(_: object) -> None:
    """Dynamo would go on fixing them in later compilations."""
    TensorifyState.clear()


def fix_steady_floats(module: fx.GraphModule) -> None:
    """Has Dynamo trace again with a module's floats as constants, until one of them changes.

    `dynamic=True` makes each norm's epsilon an input, which costs time at every call.
    """
    names = []
    for node in module.graph.find_nodes(op="placeholder"):
        argument = node.meta.get("grapharg")
        number: Any = getattr(node.meta.get("example_value"), "item_memo", None)
        if not (argument and argument.pass_arg_as_tensor and isinstance(number, torch.SymFloat)):
            continue
        if argument.source.guard_source.is_unspecialized_nn_module():
            value: Any = number.node.hint
            entry = pgo.FrameStateSizeEntry.make_scalar(value)
            tx = InstructionTranslator.current_tx()
            seen = pgo.update_automatic_dynamic(tx, argument.source.name, entry)
            if seen.scalar is not pgo.auto_dynamic:
                names.append(str(number.node._expr))
    if names := [name for name in names if not TensorifyState.should_specialize(name)]:
        for name in names:
            TensorifyState.specialize(name)
        if _free_floats not in callback_handler.end_callbacks:
            callback_handler.register_end_callback(_free_floats)
        raise TensorifyScalarRestartAnalysis


def raise_recompile_limit(limit: int) -> None:
    """Changes only the default, so that a limit which the user has set still holds."""
    entry = torch._dynamo.config._config["recompile_limit"]  # type: ignore[attr-defined]
    entry.default = max(entry.default, limit)


def get_attribute(node: fx.Node) -> Any:
    """The value of a `get_attr` node."""
    return operator.attrgetter(str(node.target))(node.graph.owning_module)


def depends_on_data(fakes: Sequence[Any]) -> bool:
    traced = torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool
    return bool(free_unbacked_symbols([x for x in fakes if isinstance(x, traced)]))


def uses_nccl(group_name: Any) -> bool:
    group = torch.distributed.distributed_c10d._resolve_process_group(group_name)
    return "cuda:nccl" in torch.distributed.get_backend_config(group)


def sort_topologically(graph: fx.Graph) -> None:
    from torch._inductor.pattern_matcher import stable_topological_sort

    stable_topological_sort(graph)


def compile_with_inductor(module: fx.GraphModule, fakes: Sequence[Any]) -> Callable[..., Any]:
    """Inductor adds its guards to those of `fakes`. It changes its context, so it gets its own."""
    from torch._inductor.compile_fx import compile_fx

    with tracing(TracingContext(detect_fake_mode(fakes))), torch.no_grad():
        compiled: Any = compile_fx(module, fakes)
    return lambda *args: compiled(*args)


def box(runner: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    """Tells AOTAutograd to pass the arguments as one list, which the runner may empty."""
    boxed = functools.partial(runner)
    boxed._boxed_call = True  # type: ignore[attr-defined]
    return boxed


def get_base_layout(tensor: torch.Tensor) -> tuple[Any, ...]:
    base = tensor._base
    return (
        tensor.untyped_storage().nbytes(),
        base is not None and (base.shape, base.stride(), base.storage_offset()),
    )


def is_token(node: fx.Node) -> bool:
    """Whether an input only orders ops that have effects. AOTAutograd passes `None` for it."""
    return isinstance(node.meta.get("desc"), ForwardTokenAOTInput | BackwardTokenAOTInput)


def find_merged_inputs(graph: fx.Graph) -> dict[int, int]:
    """For each input that AOTAutograd made from several of Dynamo's: the index of one of those."""
    nodes = graph.find_nodes(op="placeholder")
    sources: list[Any] = [getattr(node.meta.get("desc"), "base_of", None) for node in nodes]
    return {i: source.idx for i, source in enumerate(sources) if hasattr(source, "idx")}


def is_pointwise(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None)
    overloads = packet.overloads() if isinstance(packet, OpOverloadPacket) else []
    return any(torch.Tag.pointwise in getattr(packet, each).tags for each in overloads)


def is_inside_aot_autograd() -> bool:
    context = TracingContext.try_get()
    return context is not None and context.fw_metadata is not None


def substitute(size: Any, replacements: Mapping[sympy.Expr, sympy.Expr]) -> Any:
    if not isinstance(size, torch.SymInt) or not size.node.expr.has(Max):
        return size
    env: Any = size.node.shape_env
    return env.create_symintnode(size.node.expr.xreplace(replacements), hint=size.node.hint)


def specialize(size: int | torch.SymInt) -> int:
    """`int(size)`, with a guard on each symbol. One on a product would leave it symbolic."""
    if isinstance(size, torch.SymInt):
        env: Any = size.node.shape_env
        for symbol in sorted(size.node.expr.free_symbols, key=str):
            env.evaluate_expr(symbol)
    return int(size)


def to_python(expr: sympy.Basic) -> str:
    return str(PythonPrinter().doprint(expr))


def functionalize(
    function: Callable[..., Any],
    inputs: Sequence[Any],
    mode: Literal["fake", "symbolic"] = "fake",
    decompositions: Mapping[OpOverload, Callable[..., Any]] | None = None,
) -> fx.GraphModule:
    """Traces a function as AOTAutograd would: pure ops, then a `copy_` into each updated input."""

    def unwrap(tensor: FunctionalTensor) -> torch.Tensor:
        return tensor.from_functional()

    def functional(*args: Any) -> Any:
        with FunctionalTensorMode():
            wrapped = pytree.tree_map_only(torch.Tensor, FunctionalTensor.to_functional, args)
            results = function(*wrapped)
        results, updated = pytree.tree_map_only(FunctionalTensor, unwrap, (results, wrapped))
        for old, new in zip(args, updated, strict=True):
            if new is not old:
                old.copy_(new)
        return results

    # Tracing on real tensors gives each fake one a mode of its own.
    fakes = [x for x in inputs if isinstance(x, FakeTensor)]

    def adopt(x: FakeTensor) -> torch.Tensor:
        if x.fake_mode is fakes[0].fake_mode:
            return x
        sizes, strides, dtype, device = x.shape, x.stride(), x.dtype, x.device
        with fakes[0].fake_mode:
            return torch.empty_strided(sizes, strides, dtype=dtype, device=device)

    inputs = pytree.tree_map_only(FakeTensor, adopt, inputs)
    with torch.no_grad(), safe_tracing(()), fx.traceback.preserve_node_meta():
        traced = make_fx(functional, decompositions, mode, _allow_non_fake_inputs=True)(*inputs)
    traced.graph.eliminate_dead_code()
    return traced


def guarding_sizes(should_guard: bool) -> contextlib.AbstractContextManager[Any]:
    """Whether PyTorch asks about a symbolic size, or gives the answer that fits most sizes."""
    return shape_config.patch(backed_size_oblivious=not should_guard)  # type: ignore[attr-defined, no-any-return]


@contextlib.contextmanager
def tracing_without_dynamo() -> Iterator[None]:
    """Libraries see that they are compiled, and PyTorch makes no special case of sizes 0 and 1."""
    with _compiling_state_context(), guarding_sizes(False):
        yield


def create_fake_mode() -> FakeTensorMode:
    env = ShapeEnv(duck_shape=False, specialize_zero_one=False)
    mode: FakeTensorMode = FakeTensorMode(shape_env=env, allow_non_fake_inputs=True)
    return mode


def create_symbol(mode: FakeTensorMode, value: int, *, is_size: bool = True) -> torch.SymInt:
    env: Any = mode.shape_env
    source = ConstantSource(f"symbol{len(env.var_to_range)}")
    # `create_symbol` would declare a size positive, and nothing would then guard against 0.
    expression = env.create_unspecified_symbol(value, source, DimDynamic.DYNAMIC)
    symbol: torch.SymInt = env.create_symintnode(expression, hint=value)
    if is_size:
        constrain_range(symbol, min=0)
    return symbol


def make_fake(
    mode: FakeTensorMode, like: torch.Tensor, sizes: Sequence[Any], strides: Sequence[Any]
) -> torch.Tensor:
    with mode, torch._C.DisableTorchFunction():
        return torch.empty_strided(sizes, strides, dtype=like.dtype, device=like.device)


def get_hint(size: int | torch.SymInt) -> object:
    """The size in the call that is traced, unless it depends on data."""
    return size if isinstance(size, int) else size.node.hint


def get_conditions(mode: FakeTensorMode, symbols: Collection[sympy.Symbol]) -> list[sympy.Basic]:
    """All that tracing assumed about `symbols`."""
    env: Any = mode.shape_env
    conditions = [guard.expr for guard in env.guards]
    for symbol in symbols:
        bounds = env.var_to_range[symbol]
        conditions += [symbol >= x for x in [bounds.lower] if x.is_Integer]
        conditions += [symbol <= x for x in [bounds.upper] if x.is_Integer]
        conditions.append(sympy.Eq(symbol, env.replacements.get(symbol, symbol)))
    return [x for x in dict.fromkeys(conditions) if x is not sympy.true]


def get_marked_dims(tensor: torch.Tensor) -> set[int]:
    """What `torch._dynamo.mark_dynamic` and `maybe_mark_dynamic` marked."""
    names = "_dynamo_dynamic_indices", "_dynamo_weak_dynamic_indices"
    return {dim % tensor.ndim for name in names for dim in getattr(tensor, name, ())}


def get_marked_examples(program: torch.export.ExportedProgram) -> Any:
    """Its `args` and `kwargs`, with the dimensions marked that it leaves symbolic."""
    if program.example_inputs is None:
        raise ValueError("the ExportedProgram has no example_inputs")
    leaves, structure = pytree.tree_flatten(program.example_inputs)
    leaves = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, leaves)
    nodes = program.graph.find_nodes(op="placeholder")[-len(leaves) :]
    for leaf, node in zip(leaves, nodes, strict=False):
        for dim, size in enumerate(getattr(node.meta.get("val"), "shape", ())):
            if isinstance(size, torch.SymInt) and size.node.expr.free_symbols:
                torch._dynamo.maybe_mark_dynamic(leaf, dim)
    return structure.unflatten(leaves)


def find_op(name: str) -> OpOverload | None:
    namespace, packet, overload = name.split(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet, None), overload, None)


def get_shape_guard(inputs: Sequence[Any], *, fixed_too: bool) -> Callable[[Sequence[Any]], bool]:
    """A check of what tracing assumed about the symbolic sizes of `inputs`."""
    mode = detect_fake_mode(inputs)
    env = mode.shape_env if mode else None
    traced: list[Any] = [x if isinstance(x, torch.Tensor | torch.SymInt) else None for x in inputs]
    code = env.produce_guards_expression(traced, ignore_static=not fixed_too) if env else None
    return lambda args: not (env and code) or env.evaluate_guards_expression(code, args)


def build_rewriter(
    pattern: Callable[..., Any], replacement: Callable[..., Any], inputs: Sequence[Any]
) -> Callable[[fx.Graph], int]:
    """Inductor's matcher, on graphs in the form that xopt receives."""
    from torch._inductor import pattern_matcher
    from torch._inductor.virtualized import V

    def trace(fn: Any, *args: Any, **kwargs: Any) -> fx.GraphModule:
        return functionalize(fn, args[0])

    rules: Any = pattern_matcher.PatternMatcherPass()
    pattern_matcher.register_replacement(pattern, replacement, list(inputs), trace, rules)

    def rewrite(graph: fx.Graph) -> int:
        mode: Any = detect_fake_mode([node.meta.get("val") for node in graph.nodes])
        with V.set_fake_mode(mode):
            count = int(rules.apply(graph))
        pattern_matcher.stable_topological_sort(graph)
        return count

    return rewrite
