from typing import Any, NewType

import torch

from .host import Host

Program = NewType("Program", object)

class MisalignedError(RuntimeError): ...

def load(bundle: bytes, gpu: int, tensor_type: type[torch.Tensor], /) -> Program: ...
def run(program: Program, host: Host, arguments: list[Any], /) -> tuple[Any, ...]: ...
