"""How users teach xopt about their own ops. Each function affects all later compilations."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from . import _torch
from .importer import CAPTURABLE, lower_description, lowers
from .importer.mutations import is_input_update
from .partition import REWRITERS

Function = TypeVar("Function", bound=Callable[..., Any])


def describe(op: Any) -> Callable[[Function], Function]:
    """Decorates a function that does in plain PyTorch what a custom op does, so that it fuses.

    The function takes the op's arguments, and updates those that the op updates.
    """
    overload = _torch.get_overload(op)

    def register(function: Function) -> Function:
        lowers(overload)(lower_description(function))
        return function

    return register


def declare_capturable(op: Any) -> None:
    """Lets CUDA graphs hold an op that runs in PyTorch.

    It must only launch work on the current stream: it reads no tensor on the host, has no Python
    effect, and keeps none of its arguments.
    """
    CAPTURABLE.add(_torch.get_overload(op))


def replace(
    pattern: Callable[..., Any], replacement: Callable[..., Any], inputs: Sequence[Any]
) -> None:
    """Computes `replacement` wherever a graph computes `pattern`.

    Both take the same tensors and update none. `inputs` are examples of those, for tracing.
    """
    for function in (pattern, replacement):
        if any(map(is_input_update, _torch.functionalize(function, inputs).graph.nodes)):
            raise ValueError(f"{function.__name__} updates an argument, which a replacement cannot")
    REWRITERS.append(_torch.build_rewriter(pattern, replacement, inputs))
