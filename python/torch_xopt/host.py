"""What the runtime asks of PyTorch during a call."""

from collections.abc import Sequence
from typing import Any

import torch

from . import _torch
from .importer import ELEMENT_TYPES, Call, Frame

Shape = tuple[str, tuple[int, ...], tuple[int, ...]]

ALIGNMENT = 16
_DTYPES = {name: dtype for dtype, name in ELEMENT_TYPES.items()}


class Host:
    def __init__(self, device: torch.device, calls: Sequence[Call], scalars: Sequence[Any]) -> None:
        self._device = device
        self._calls = calls
        self._scalars = scalars

    def allocate(self, shape: Shape) -> torch.Tensor:
        element, sizes, strides = shape
        return torch.empty_strided(sizes, strides, dtype=_DTYPES[element], device=self._device)

    def view(self, whole: torch.Tensor, byte_offset: int, shape: Shape) -> torch.Tensor:
        element, sizes, strides = shape
        part = torch.empty(0, dtype=_DTYPES[element], device=self._device)
        start = (int(whole.storage_offset()) * whole.itemsize + byte_offset) // part.itemsize
        return part.set_(whole.untyped_storage(), start, sizes, strides)

    def matmul(self, lhs: torch.Tensor, rhs: torch.Tensor, out: torch.Tensor) -> None:
        torch.matmul(lhs.to(out.dtype), rhs.to(out.dtype), out=out)

    def blas_handle(self) -> int:
        return int(torch.cuda.current_blas_handle())

    def call(
        self, index: int, operands: Sequence[Any], shapes: Sequence[Shape | None]
    ) -> list[Any]:
        call = self._calls[index]
        results = call.run(Frame(operands, self._scalars))
        for i, shape in enumerate(shapes):
            if shape is not None:
                results[i] = self._conform(call.name, results[i], shape, [*operands, *results[:i]])
        return results

    def _conform(self, op: str, result: Any, shape: Shape, others: list[Any]) -> torch.Tensor:
        """Gives a result what kernels assume: its promised layout, in memory of its own."""
        element, sizes, strides = shape
        promised = (_DTYPES[element], sizes, self._device)
        is_tensor = isinstance(result, torch.Tensor)
        found = (result.dtype, tuple(result.shape), result.device) if is_tensor else type(result)
        if found != promised:
            raise RuntimeError(f"xopt: {op} returned {found}, but its fake promised {promised}")
        tensor: torch.Tensor = result
        if (
            all(n == 1 or a == b for n, a, b in zip(sizes, strides, tensor.stride(), strict=True))
            and tensor.data_ptr() % ALIGNMENT == 0
            and not tensor.is_neg()
            and not any(
                isinstance(other, torch.Tensor) and _torch.shares_memory(tensor, other)
                for other in others
            )
        ):
            return tensor
        return self.allocate(shape).copy_(tensor)
