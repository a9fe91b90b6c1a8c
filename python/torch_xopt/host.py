"""What the runtime asks of PyTorch during a call."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from . import _torch
from .capture import capture
from .importer import ELEMENT_TYPES, Call, Frame
from .messages import warn_once

Shape = tuple[str, tuple[int, ...], tuple[int, ...]]

ALIGNMENT = 16
_DTYPES = {name: dtype for dtype, name in ELEMENT_TYPES.items()}
# The capturable ops that were seen to draw random numbers, which a graph would repeat.
_random_ops: set[str] = set()


class Host:
    def __init__(self, device: torch.device, calls: Sequence[Call], scalars: Sequence[Any]) -> None:
        self._device = device
        self._calls = calls
        self._scalars = scalars

    def allocate(self, shape: Shape) -> torch.Tensor:
        element, sizes, strides = shape
        return torch.empty_strided(sizes, strides, dtype=_DTYPES[element], device=self._device)

    def reserve(self, count: int) -> torch.Tensor:
        return self.allocate(("i8", (count,), (1,)))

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

    def call_into(self, index: int, tensors: Sequence[torch.Tensor]) -> None:
        """The last tensors take the results."""
        call, state = self._calls[index], self._get_random_state()
        self._call_into(call, tensors)
        if not torch.equal(state, self._get_random_state()):
            _random_ops.add(call.name)

    def record(self, index: int, tensors: Sequence[torch.Tensor]) -> object:
        """A CUDA graph of `call_into`, or on the emulator a function. `None` declines."""
        call = self._calls[index]
        if call.name in _random_ops:
            warn_once(f"{call.name} draws random numbers, so it runs between CUDA graphs")
            return None
        run = functools.partial(self._call_into, call, tensors)
        if self._device.type == "cpu":
            return run
        # Other allocators leave nodes in the graph that a child graph may not have.
        if (allocator := torch.cuda.get_allocator_backend()) != "native":
            warn_once(f"{call.name} runs between CUDA graphs, since the allocator is {allocator}")
            return None
        return capture(run)

    def _get_random_state(self) -> torch.Tensor:
        is_gpu = self._device.type == "cuda"
        if is_gpu and torch.cuda.is_current_stream_capturing():
            return torch.empty(0)
        return torch.cuda.get_rng_state(self._device) if is_gpu else torch.get_rng_state()

    def _call_into(self, call: Call, tensors: Sequence[torch.Tensor]) -> None:
        results = call.run(Frame(tensors, self._scalars))
        for result, dest in zip(results, tensors[len(tensors) - len(results) :], strict=True):
            dest.copy_(self._check(call.name, result, dest.dtype, tuple(dest.shape)))

    def _check(
        self, op: str, result: Any, dtype: torch.dtype, sizes: tuple[int, ...]
    ) -> torch.Tensor:
        promised = (dtype, sizes, self._device)
        is_tensor = isinstance(result, torch.Tensor)
        found = (result.dtype, tuple(result.shape), result.device) if is_tensor else type(result)
        if found != promised:
            raise RuntimeError(f"xopt: {op} returned {found}, but its fake promised {promised}")
        return result  # type: ignore[no-any-return]

    def _conform(self, op: str, result: Any, shape: Shape, others: list[Any]) -> torch.Tensor:
        """Gives a result what kernels assume: its promised layout, in memory of its own."""
        element, sizes, strides = shape
        tensor = self._check(op, result, _DTYPES[element], sizes)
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
