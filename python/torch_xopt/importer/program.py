"""What importing a graph gives."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from .calls import Call
from .replay import Thunk

# A value's declaration in the signature, and its attributes.
Declaration = tuple[str, list[str]]


@dataclasses.dataclass(frozen=True)
class ImportedGraph:
    """The program takes the graph's inputs, then `constants`, then the `symbol_scalars`."""

    device: torch.device
    constants: list[torch.Tensor]
    get_scalars: Callable[[Sequence[Any]], Sequence[Any]]
    symbol_scalars: list[int]
    calls: list[Call]
    # Takes the program's results followed by its arguments.
    get_outputs: Thunk
    # The arguments that kernels can take, and the inputs that the graph updates.
    tensors: list[int]
    updated: list[int]
    # For each input that `as_strided` addresses: its name, and where in its storage it began.
    offsets: dict[int, tuple[str, int]]
    arguments: list[Declaration]
    results: list[Declaration]
    body: list[str]

    def check_offsets(self, args: Sequence[Any]) -> None:
        for index, (name, offset) in self.offsets.items():
            if (found := args[index].storage_offset()) != offset:
                raise RuntimeError(
                    f"xopt: argument '{name}' starts at element {found} of its storage, "
                    f"but as_strided was compiled for {offset}"
                )

    def get_text(self, unaligned: Collection[int] = ()) -> str:
        def spell(declarations: list[Declaration], marked: Collection[int] = ()) -> str:
            lines = []
            for i, (text, attributes) in enumerate(declarations):
                listed = ", ".join([*attributes, *["xopt.unaligned"] * (i in marked)])
                lines.append(f"\n    {text}" + (f" {{{listed}}}" if listed else ""))
            return f"({','.join(lines)})"

        header = f"func.func @main{spell(self.arguments, unaligned)} -> {spell(self.results)} {{"
        return "\n  ".join([header, *self.body]) + "\n}\n"
