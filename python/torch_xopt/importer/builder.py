"""Writes MLIR text."""

import ctypes
import dataclasses
import math
import os
from collections.abc import Iterable, Sequence

import torch

from .. import _torch
from .symbols import Size, Symbols, get_row_major_strides, get_static, is_broadcast, is_same

ELEMENT_TYPES = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.bool: "i1",
    torch.uint8: "ui8",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
}
_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}
_INFINITY_BITS = {
    torch.float64: 0x7FF << 52,
    torch.float32: 0x7F800000,
    torch.float16: 0x7C00,
    torch.bfloat16: 0x7F80,
}

Sizes = Sequence[Size]
Scalar = bool | int | float | torch.SymInt


class UnsupportedError(Exception):
    """The op has to run in PyTorch. The message tells the user why."""


@dataclasses.dataclass(frozen=True, eq=False)
class Object:
    """An SSA value that only PyTorch can read."""

    name: str
    why: str
    type = "!xopt.object"


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    """An SSA tensor."""

    name: str
    type: str
    dtype: torch.dtype
    sizes: tuple[Size, ...]


def get_compute_type(dtype: torch.dtype) -> torch.dtype:
    """The floating-point type in which eager computes on `dtype`."""
    return dtype if dtype == torch.float64 else torch.float32


def quote(text: str) -> str:
    plain = set(range(0x20, 0x7F)) - set(b'"\\')
    return '"' + "".join(chr(c) if c in plain else f"\\{c:02X}" for c in os.fsencode(text)) + '"'


def join_names(values: Iterable[Value | Object]) -> str:
    return ", ".join(value.name for value in values)


def join_types(values: Iterable[Value | Object]) -> str:
    return ", ".join(value.type for value in values)


def spell_float(value: float, dtype: torch.dtype) -> str:
    # PyTorch rounds to 16 bits by way of 32.
    single = value if dtype == torch.float64 else ctypes.c_float(value).value
    if math.isfinite(single):
        digits, e, exponent = repr(value if dtype == torch.float32 else single).partition("e")
        return digits + ("" if "." in digits else ".0") + e + exponent
    sign = 1 << (8 * dtype.itemsize - 1)
    return hex(sign - 1 if math.isnan(value) else _INFINITY_BITS[dtype] | (sign * (value < 0)))


class Builder:
    def __init__(self, device: torch.device, fake_mode: _torch.FakeTensorMode) -> None:
        self.device = device
        self.fake_mode = fake_mode
        self.symbols = Symbols()
        self.lines: list[str] = []
        self.location = ""
        # If set, why no tensor may be given to kernels.
        self.veto: str | None = None
        # The new values of the tensors that the op being lowered updates.
        self.updates: dict[Value, Value] = {}
        self._count = 0

    # Values.

    def get_obstacle(self, value: object) -> str | None:
        """Why kernels cannot take `value`, if they cannot."""
        if self.veto:
            return self.veto
        if not isinstance(value, torch.Tensor):
            return "it uses a Python value that depends on data"
        if value.dtype not in ELEMENT_TYPES:
            return f"{value.dtype} is not supported"
        # The reason is part of the IR, which all ranks should share.
        if value.device.type != self.device.type:
            return f"a tensor is on {value.device.type}, not {self.device.type}"
        if value.device != self.device:
            return f"a tensor is on {value.device}, not {self.device}"
        if value.layout != torch.strided or value.is_neg():
            return "a tensor is not plainly strided"
        if not all(
            map(self.symbols.is_known, (*value.shape, *value.stride(), value.storage_offset()))
        ):
            return "a size depends on data"
        return None

    def declare(self, dtype: torch.dtype, sizes: Sizes) -> Value:
        static = [get_static(size) for size in sizes]
        shape = "".join("?x" if size is None else f"{size}x" for size in static)
        named = [size for size, known in zip(sizes, static, strict=True) if known is None]
        encoding = f", #xopt.sizes<{self.spell(named)}>" if named else ""
        text = f"tensor<{shape}{ELEMENT_TYPES[dtype]}{encoding}>"
        return Value(self._get_name(), text, dtype, tuple(sizes))

    def declare_object(self, why: str) -> Object:
        return Object(self._get_name(), why)

    def _get_name(self) -> str:
        self._count += 1
        return f"%{self._count - 1}"

    def make_fake(self, value: Value) -> torch.Tensor:
        """A row-major stand-in. A view of it has the view's positions as its offsets."""
        with self.fake_mode:
            return torch.empty_strided(
                value.sizes,
                get_row_major_strides(value.sizes),
                dtype=value.dtype,
                device=self.device,
            )

    def update(self, old: Value, new: Value) -> None:
        self.updates[old] = self.operand(new, old.dtype, old.sizes)

    # Text.

    def spell(self, sizes: Sizes) -> str:
        return ", ".join(map(self.symbols.spell, sizes))

    def spell_position(self, strides: Sizes, offset: Size = 0) -> str:
        terms = [(f"d{dim} * ", stride) for dim, stride in enumerate(strides)] + [("", offset)]
        spelled = [dim + self.symbols.spell(n) for dim, n in terms if get_static(n) != 0]
        return " + ".join(spelled) or "0"

    def write(self, line: str) -> None:
        self.lines.append(line + self.location)

    def emit(self, dtype: torch.dtype, sizes: Sizes, text: str) -> Value:
        """Writes an op whose text ends with its result's type, which `text` leaves out."""
        result = self.declare(dtype, sizes)
        self.write(f"{result.name} = {text} {result.type}")
        return result

    # Ops.

    def apply(self, op: str, *operands: Value) -> Value:
        """An elementwise op whose result has the operands' type."""
        return self.emit(operands[0].dtype, operands[0].sizes, f"{op} {join_names(operands)} :")

    def apply_number(self, op: str, lhs: Value, rhs: Scalar) -> Value:
        return self.apply(op, lhs, self.constant(rhs, lhs.dtype, lhs.sizes))

    def bitcast(self, value: Value, dtype: torch.dtype | None = None) -> Value:
        """To integers of the same width, unless a `dtype` is given."""
        to = dtype or _INTEGERS[value.dtype.itemsize]
        return self.emit(to, value.sizes, f"arith.bitcast {value.name} : {value.type} to")

    def compare(self, op: str, lhs: Value, rhs: Value) -> Value:
        result = self.declare(torch.bool, lhs.sizes)
        self.write(f"{result.name} = {op}, {lhs.name}, {rhs.name} : {lhs.type}")
        return result

    def select(self, condition: Value, lhs: Value, rhs: Value) -> Value:
        if lhs.dtype == torch.uint8:
            signless = self.select(
                condition, self.cast(lhs, torch.int8), self.cast(rhs, torch.int8)
            )
            return self.cast(signless, torch.uint8)
        text = f"arith.select {join_names([condition, lhs, rhs])} : {condition.type},"
        return self.emit(lhs.dtype, lhs.sizes, text)

    def iota(self, sizes: Sizes, steps: Sizes, start: Size = 0) -> Value:
        return self.emit(torch.int64, sizes, f"xopt.iota <{self.spell_position(steps, start)}> :")

    def constant(self, value: Scalar, dtype: torch.dtype, sizes: Sizes) -> Value:
        if isinstance(value, torch.SymInt):
            return self.cast(self.iota(sizes, [], value), dtype)
        if dtype.is_floating_point:
            text = spell_float(float(value), dtype)
        elif dtype == torch.bool:
            text = str(int(bool(value)))
        elif torch.iinfo(dtype).min <= value <= torch.iinfo(dtype).max:
            text = str(int(value))
        else:
            raise UnsupportedError(f"{value} does not fit {dtype}")
        return self.emit(dtype, sizes, f"xopt.splat {text} : {ELEMENT_TYPES[dtype]} to")

    def view(self, source: Value, sizes: Sizes, strides: Sizes, offset: Size = 0) -> Value:
        needed = [
            0 if get_static(size) == 1 else stride
            for size, stride in zip(sizes, strides, strict=False)
        ]
        return self.view_at(source, sizes, self.spell_position(needed, offset))

    def view_at(self, source: Value, sizes: Sizes, position: str) -> Value:
        return self.emit(
            source.dtype, sizes, f"xopt.view {source.name} at <{position}> : {source.type} to"
        )

    def scatter(self, updates: Value, dest: Value, position: str) -> Value:
        text = f"xopt.scatter {updates.name} into {dest.name} at <{position}> : {updates.type} into"
        return self.emit(dest.dtype, dest.sizes, text)

    def reshape(self, source: Value, sizes: Sizes) -> Value:
        if is_same(source.sizes, sizes):
            return source
        return self.view(source, sizes, get_row_major_strides(sizes))

    def expand(self, source: Value, sizes: Sizes) -> Value:
        """Broadcasts, and renames sizes that only a guard makes equal."""
        if is_same(source.sizes, sizes):
            return source
        added = len(sizes) - len(source.sizes)
        triples = zip(source.sizes, sizes[added:], get_row_major_strides(source.sizes), strict=True)
        strides = [0 if is_broadcast(size, to) else stride for size, to, stride in triples]
        return self.view(source, sizes, [0] * added + strides)

    def cast(self, value: Value, dtype: torch.dtype) -> Value:
        def convert(op: str, to: torch.dtype) -> Value:
            return self.emit(to, value.sizes, f"{op} {value.name} : {value.type} to")

        source = value.dtype
        if source == dtype:
            return value
        if {source, dtype} == {torch.int8, torch.uint8}:
            return convert("tensor.bitcast", dtype)
        if source == torch.uint8:
            value = self.cast(value, torch.int8)
            return self.cast(convert("arith.extui", torch.int32), dtype)
        if dtype == torch.uint8:
            return self.cast(self.cast(value, torch.int8), dtype)
        if dtype == torch.bool:
            op = "arith.cmpf une" if source.is_floating_point else "arith.cmpi ne"
            return self.compare(op, value, self.constant(0, source, value.sizes))
        if source.is_floating_point and not dtype.is_floating_point:
            return self.cast(convert("arith.fptosi", torch.int64), dtype)
        if dtype.is_floating_point and not source.is_floating_point:
            op = "arith.uitofp" if source == torch.bool else "arith.sitofp"
            return self.cast(convert(op, get_compute_type(dtype)), dtype)
        if dtype.is_floating_point and torch.float32 not in (source, dtype):
            return self.cast(self.cast(value, torch.float32), dtype)
        if dtype.is_floating_point:
            return convert(
                "arith.extf" if dtype.itemsize > source.itemsize else "arith.truncf", dtype
            )
        if source == torch.bool:
            return convert("arith.extui", dtype)
        return convert("arith.extsi" if dtype.itemsize > source.itemsize else "arith.trunci", dtype)

    def operand(self, value: Value | Scalar, dtype: torch.dtype, sizes: Sizes) -> Value:
        """A tensor or a scalar, converted and broadcast."""
        if isinstance(value, Value):
            return self.expand(self.cast(value, dtype), sizes)
        return self.constant(value, dtype, sizes)
