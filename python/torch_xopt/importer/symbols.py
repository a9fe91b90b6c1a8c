"""PyTorch's symbolic sizes, as the dialect's expressions and as Python."""

import math
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .. import _torch
from .formulas import Formula, to_formula

Size = int | torch.SymInt
Symbolic = torch.SymInt | torch.SymFloat | torch.SymBool


def get_expr(value: Size | Symbolic) -> sympy.Expr:
    return value.node.expr if isinstance(value, Symbolic) else sympy.Integer(value)


def get_static(size: Size) -> int | None:
    if isinstance(size, int):
        return size
    expr = get_expr(size)
    return int(expr) if expr.is_Integer else None


def is_same(a: Sequence[Size], b: Sequence[Size]) -> bool:
    """Unlike `==`, this adds no guard."""
    return [*map(get_expr, a)] == [*map(get_expr, b)]


def is_broadcast(size: Size, to: Size) -> bool:
    """Guards the answer, since not every op's tracing has: a symbolic size may be 1."""
    if statically_known_true(size == 1):
        return True
    if size == to:
        return False
    if size == 1:
        return True
    found, expected = map(_torch.get_hint, (size, to))
    raise RuntimeError(f"xopt: cannot broadcast a size of {found} to {expected}")


def get_row_major_strides(sizes: Sequence[Size]) -> list[Size]:
    return [math.prod(sizes[dim + 1 :]) for dim in range(len(sizes))]


def get_strides(tensor: torch.Tensor) -> list[Size]:
    """Its strides, with the row-major one wherever a stride selects nothing."""
    static = [*map(get_static, tensor.shape)]
    # PyTorch keeps a size of 0 out of strides, and then `max` hides how they follow from sizes.
    plain_sizes = (
        {_torch.Max(1, size): size for size in map(get_expr, tensor.shape)}
        if None in static
        else {}
    )
    strides = [_torch.substitute(stride, plain_sizes) for stride in tensor.stride()]
    triples = zip(static, strides, get_row_major_strides(tensor.shape), strict=True)
    return [plain if size == 1 or 0 in static else stride for size, stride, plain in triples]


class Symbols:
    """Numbers the symbols, and knows where each gets its value.

    The runtime reads sizes and strides off tensors. Whatever else the IR needs, or cannot spell,
    Python computes and passes as an `index` argument.
    """

    def __init__(self) -> None:
        self._sources: dict[sympy.Expr, Formula] = {}
        self._read_by_runtime: set[sympy.Expr] = set()
        self._numbers: dict[sympy.Expr, int] = {}
        self._scalars: dict[sympy.Expr, int] = {}

    def add_input(self, index: int, value: Any) -> None:
        found: list[tuple[Any, Formula]] = [(value, ["input", index])]
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            found = [(size, ["size", index, dim]) for dim, size in enumerate(value.shape)]
            found += [(stride, ["stride", index, dim]) for dim, stride in enumerate(value.stride())]
            found.append((value.storage_offset(), ["offset", index]))
        for size, source in found:
            if isinstance(size, Symbolic) and get_expr(size).free_symbols:
                self._sources.setdefault(get_expr(size), source)

    def add_buffer(self, tensor: torch.Tensor) -> None:
        """Notes an argument that the runtime checks."""
        exprs = map(get_expr, [*tensor.shape, *get_strides(tensor)])
        self._read_by_runtime |= {expr for expr in exprs if expr.is_Symbol}

    def is_known(self, value: Size | Symbolic) -> bool:
        """Whether the arguments' shapes determine `value`."""
        if not isinstance(value, Symbolic):
            return True
        expr = get_expr(value)
        return expr in self._sources or expr.free_symbols <= self._sources.keys()

    def spell(self, size: Size) -> str:
        return self._spell_parts(size) or self._get_symbol(get_expr(size))

    def is_sum(self, total: Size, parts: Sequence[Size]) -> bool:
        """Whether the IR can tell that `parts` add up to `total`."""
        return all(map(self._spell_parts, (total, *parts))) and is_same([total], [sum(parts)])

    def _spell_parts(self, size: Size) -> str | None:
        """Fails for an expression with a part that may be negative, as no symbol may."""
        if isinstance(size, int):
            return str(size)

        def is_natural(part: sympy.Expr) -> bool:
            env: Any = size.node.shape_env
            return bool(part.is_nonnegative or env.bound_sympy(part).lower >= 0)

        def spell(part: sympy.Expr) -> str:
            if part.is_Integer:
                return str(part)
            if part.is_Add or part.is_Mul:
                return "(" + (" + " if part.is_Add else " * ").join(map(spell, part.args)) + ")"
            if isinstance(part, _torch.PowByNatural | sympy.Pow) and part.args[1].is_Integer:
                return "(" + " * ".join([spell(part.args[0])] * int(part.args[1])) + ")"
            divides = isinstance(part, _torch.FloorDiv | _torch.Mod | _torch.PythonMod)
            if divides and part.args[1].is_Integer and part.args[1] > 0:
                name = "floordiv" if isinstance(part, _torch.FloorDiv) else "mod"
                return f"({spell(part.args[0])} {name} {part.args[1]})"
            if not is_natural(part) or not part.free_symbols <= self._sources.keys():
                raise ArithmeticError
            return self._get_symbol(part)

        try:
            return spell(get_expr(size))
        except ArithmeticError:
            return None

    def _get_symbol(self, expr: sympy.Expr) -> str:
        return f"s{self._numbers.setdefault(expr, len(self._numbers))}"

    def reserve(self) -> int:
        """The number of a new symbol, whose value the caller passes."""
        symbol = sympy.Dummy()
        self._read_by_runtime.add(symbol)
        return self._numbers.setdefault(symbol, len(self._numbers))

    def request(self, expr: sympy.Expr) -> int:
        """Returns where `expr` stands among the scalars that Python computes for each call."""
        return self._scalars.setdefault(expr, len(self._scalars))

    def get_requested(self, index: int) -> sympy.Expr:
        return [*self._scalars][index]

    def get_passed(self) -> dict[int, int]:
        """For each symbol that is passed as an argument, its scalar."""
        return {
            number: self.request(expr)
            for expr, number in self._numbers.items()
            if expr not in self._read_by_runtime
        }

    def to_formula(self, expr: sympy.Expr) -> Formula:
        return to_formula(expr, self._sources)

    def get_scalars(self) -> list[Formula]:
        return [*map(self.to_formula, self._scalars)]
