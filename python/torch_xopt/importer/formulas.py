"""Expressions of a call's sizes, as data that can be saved and that C++ can evaluate too.

A formula is an integer, or a list of an operator and its operands. The operands of a source are
the number of an input and then perhaps a dimension.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
import torch

from .. import _torch

Formula = int | list[Any]

_SOURCES = {
    "input": "inputs[{:d}]",
    "size": "inputs[{:d}].size({:d})",
    "stride": "inputs[{:d}].stride({:d})",
    "offset": "inputs[{:d}].storage_offset()",
}
_OPERATORS: dict[Any, str] = {
    sympy.Add: "+",
    sympy.Mul: "*",
    _torch.FloorDiv: "//",
    _torch.Mod: "%",
    _torch.PythonMod: "%",
    sympy.Eq: "==",
    sympy.Ne: "!=",
    sympy.Lt: "<",
    sympy.Le: "<=",
    sympy.Gt: ">",
    sympy.Ge: ">=",
    sympy.And: "and",
    sympy.Or: "or",
    _torch.Max: "max",
    _torch.Min: "min",
}


def to_formula(expr: sympy.Basic, sources: Mapping[sympy.Basic, Formula]) -> Formula:
    if expr in sources:
        return sources[expr]
    if expr.is_Integer:
        return int(expr)
    if isinstance(expr, _torch.PowByNatural | sympy.Pow) and expr.args[1] in range(1, 9):
        return ["*", *[to_formula(expr.args[0], sources)] * int(expr.args[1])]
    for kind, name in _OPERATORS.items():
        if isinstance(expr, kind):
            return [name, *(to_formula(part, sources) for part in expr.args)]
    symbols = sorted(expr.free_symbols, key=str)
    function = f"lambda {', '.join(map(str, symbols))}: {_torch.to_python(expr)}"
    return ["python", function, *(sources[symbol] for symbol in symbols)]


def is_portable(formula: Formula) -> bool:
    """Whether it holds no Python code."""
    return isinstance(formula, int) or (
        formula[0] != "python" and all(map(is_portable, formula[1:]))
    )


def _spell(formula: Formula) -> str:
    if isinstance(formula, int):
        return str(formula)
    name, *operands = formula
    if name in _SOURCES:
        return _SOURCES[name].format(*operands)
    if name == "python":
        return f"({operands[0]})({', '.join(map(_spell, operands[1:]))})"
    if name not in _OPERATORS.values():
        raise ValueError(f"unknown operator {name!r}")
    if name in ("max", "min"):
        return f"{name}({', '.join(map(_spell, operands))})"
    return "(" + f" {name} ".join(map(_spell, operands)) + ")"


def compile_formulas(formulas: Sequence[Formula]) -> Callable[[Sequence[Any]], list[Any]]:
    text = f"lambda inputs: [{', '.join(map(_spell, formulas))}]"
    function: Callable[[Sequence[Any]], list[Any]] = eval(text, {"math": math, "torch": torch})
    return function
