from typing import Any, NewType

import torch

from .host import Host

Program = NewType("Program", object)

def load(
    plan: bytes, kernels: bytes, gpu: int, records_graphs: bool, tensor_type: type[torch.Tensor], /
) -> Program: ...
def run(program: Program, host: Host, arguments: list[Any], /) -> tuple[Any, ...] | str | None:
    """If nothing ran: why an argument does not fit, or `None` if it is not aligned."""

def get_statistics(program: Program, /) -> tuple[int, int, int, int, int]: ...
def pack_archive(*parts: bytes) -> bytes: ...
def read_archive(path: bytes, /) -> tuple[bytes, ...]: ...
def create_capture_stream() -> int: ...
