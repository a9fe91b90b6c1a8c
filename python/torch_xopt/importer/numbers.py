"""Python floats and CPU scalars, which the host computes and kernels take as parameters."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from .. import _torch
from .._torch import pytree
from .builder import ELEMENT_TYPES, Builder, Value
from .lowering import lower
from .replay import Recipe, replay
from .views import aten, get_viewed

_CONVERT = torch.ops.prims.convert_element_type.default
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# Eager multiplies and adds by a number without rounding it to 16 bits first.
_SCALING = aten.mul, aten.div
_SHIFTING = aten.add, aten.sub, aten.rsub
# Their lowerings take a tensor in place of a number.
_TAKING_FLOATS = (
    *_SCALING,
    *_SHIFTING,
    *(aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge),
    *(aten.pow, aten.clamp_min, aten.clamp_max, aten.masked_fill),
)
# A recipe is a tree, which can be much larger than the graph that it repeats.
_MOST_STEPS = 64


def _is_double(fake: Any) -> bool:
    return getattr(fake, "dtype", None) == torch.float64


def _is_wrapped(node: fx.Node) -> bool:
    """Whether it is a Python number that PyTorch has made a tensor of."""
    return any(user.target is _CONVERT for user in node.users)


def to_words(number: torch.Tensor) -> tuple[int, int]:
    """Its bits, as two symbols: those cannot be negative."""
    bits = int(number.detach().view(_INTEGERS[number.itemsize]))
    return bits % 2**32, (bits >> 32) % 2**32


class HostNumbers:
    def __init__(
        self,
        b: Builder,
        graph: fx.Graph,
        arguments: Mapping[fx.Node, int],
        updated: Collection[fx.Node],
    ) -> None:
        self._b = b
        self._inputs = arguments
        # For each node that the host can compute before the program runs: in how many steps.
        self._steps: dict[fx.Node, int] = {}
        # Those that are constant, and those that an update of an input would outdate.
        self._constant: set[fx.Node] = set()
        self._early: set[fx.Node] = set()
        # The numbers that kernels take, each with the symbols of its words.
        self.passed: dict[tuple[fx.Node, torch.dtype], tuple[Recipe, Sequence[int]]] = {}
        for node in filter(self._is_on_host, graph.nodes):
            parts = [x for x in node.all_input_nodes if not self._is_known(x)]
            # An op may name an operand more than once.
            uses = [x for x in pytree.tree_leaves((node.args, node.kwargs)) if x in parts]
            steps = 1 + sum(self._steps.get(x, _MOST_STEPS) for x in uses)
            if steps <= _MOST_STEPS:
                self._steps[node] = steps
                is_wrapped = len(parts) < len(node.all_input_nodes) and _is_wrapped(node)
                if node.op != "placeholder" and not is_wrapped and self._constant.issuperset(parts):
                    self._constant.add(node)
                if node in updated or not self._early.isdisjoint(parts):
                    self._early.add(node)

    def _is_known(self, node: fx.Node) -> bool:
        fake = node.meta.get("val")
        return isinstance(fake, torch.SymInt | torch.SymFloat) and self._b.symbols.is_known(fake)

    def _is_on_host(self, node: fx.Node) -> bool:
        fake, op = node.meta.get("val"), node.target
        if not isinstance(fake, torch.Tensor) or fake.ndim or not fake.is_cpu or self._b.veto:
            return False
        if fake.dtype not in ELEMENT_TYPES or fake.is_neg():
            return False
        if node.op == "placeholder":
            # Among CPU tensors, only a Python float that PyTorch has wrapped is a number.
            return self._b.device.type != "cpu" or (_is_double(fake) and _is_wrapped(node))
        return node.op == "get_attr" or (
            isinstance(op, _torch.OpOverload)
            and op.namespace in ("aten", "prims")
            and not _torch.is_mutating(op)
            and torch.Tag.nondeterministic_seeded not in op.tags
        )

    def holds(self, node: fx.Node) -> bool:
        is_on_device = self._b.device.type == "cpu" and node in self._constant
        return node in self._steps and not is_on_device

    def can_wait(self, node: fx.Node) -> bool:
        """Whether it has the same value however late it is computed."""
        return node in self._steps and node not in self._early

    def find(self, node: fx.Node) -> Recipe:
        if node in self._inputs and not self._is_known(node):
            return Recipe("inputs", self._inputs[node])
        if self._is_known(node):
            return replay(node.meta["val"], self._b.symbols, self.find)
        parts = [replay(x, self._b.symbols, self.find) for x in (node.args, node.kwargs)]
        return Recipe("call", aten.to.dtype if node.target is _CONVERT else node.target, parts)

    def _pass(self, node: fx.Node, dtype: torch.dtype) -> Value:
        b = self._b
        if (node, dtype) not in self.passed:
            recipe = self.find(node)
            parts = Recipe("tuple", None, [recipe]), Recipe("constant", {"dtype": dtype})
            if self._is_known(node):
                recipe = Recipe("call", aten.scalar_tensor.default, parts)
            elif node.meta["val"].dtype != dtype:
                recipe = Recipe("call", aten.to.dtype, parts)
            self.passed[node, dtype] = recipe, (b.symbols.reserve(), b.symbols.reserve())
        low, high = (
            b.emit(torch.int64, [], f"xopt.iota <s{n}> :") for n in self.passed[node, dtype][1]
        )
        if dtype.itemsize == 8:
            high = b.apply("arith.muli", high, b.constant(2**32, torch.int64, []))
            low = b.apply("arith.addi", high, low)
        bits = b.cast(low, _INTEGERS[dtype.itemsize])
        if not dtype.is_floating_point:
            return b.cast(bits, dtype)
        return b.emit(dtype, [], f"arith.bitcast {bits.name} : {bits.type} to")

    def pass_operands(self, node: fx.Node) -> dict[fx.Node, Value]:
        """The numbers among the node's operands."""
        op: Any = node.target
        out = node.meta["val"]
        if get_viewed(node) or (isinstance(out, torch.Tensor) and self._b.get_obstacle(out)):
            return {}
        fakes: dict[fx.Node, Any] = {x: x.meta.get("val") for x in node.all_input_nodes}
        tensors = [y for x, y in fakes.items() if isinstance(y, torch.Tensor) and not self.holds(x)]
        is_double = any(map(_is_double, (out, *tensors)))
        # Then eager computes in f32 or less, even with an f64 scalar.
        is_single = not is_double and any(x.ndim and x.is_floating_point() for x in tensors)
        takes_floats = op.overloadpacket in _TAKING_FLOATS
        dtypes = {}
        for operand, fake in fakes.items():
            if self.holds(operand):
                is_narrowed = is_single and takes_floats and _is_double(fake)
                dtypes[operand] = torch.float32 if is_narrowed else fake.dtype
            elif (
                isinstance(fake, torch.SymFloat)
                and self._is_known(operand)
                and takes_floats
                and operand in node.args[1:]
            ):
                dtypes[operand] = torch.float64 if is_double else torch.float32
        return {x: self._pass(x, dtype) for x, dtype in dtypes.items()}


def lower_with_numbers(
    b: Builder,
    op: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    out: Any,
    numbers: Collection[Value],
) -> Any:
    """As `lower`, where the operands in `numbers` count as Python numbers."""
    is_wide = op.overloadpacket in _SCALING or (
        op.overloadpacket in _SHIFTING and b.device.type != "cpu"
    )
    if not numbers or not is_wide or out.dtype not in (torch.float16, torch.bfloat16):
        return lower(b, op, args, kwargs, out)

    def widen(x: Value) -> Value:
        return b.cast(x if x in numbers else b.cast(x, out.dtype), torch.float32)

    args = pytree.tree_map_only(Value, widen, args)
    return b.cast(lower(b, op, args, kwargs, out.float()), out.dtype)
