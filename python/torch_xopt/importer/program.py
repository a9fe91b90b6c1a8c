"""What importing a graph gives."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

import torch

from .calls import Call
from .formulas import Formula
from .replay import Recipe

# A value's declaration in the signature, and its attributes.
Declaration = tuple[str, list[str]]


@dataclasses.dataclass(frozen=True)
class Interface:
    """What runs around a program.

    The program takes the graph's inputs, then `constants`, then the `symbol_scalars`, and then
    two words for each of the `numbers`.
    """

    device: torch.device
    constants: list[torch.Tensor]
    scalars: list[Formula]
    symbol_scalars: list[int]
    # Each gives a CPU scalar. Its `inputs` are the graph's inputs and the constants.
    numbers: list[Recipe]
    calls: list[Call]
    # Its `values` are the program's results, and its `inputs` the program's arguments.
    outputs: Recipe
    # The arguments that kernels can take, and the inputs that the graph updates.
    tensors: list[int]
    updated: list[int]
    # For each input that `as_strided` addresses: its number, its name, and its storage offset.
    offsets: list[tuple[int, str, int]]

    def check_offsets(self, args: Sequence[Any]) -> None:
        for index, name, offset in self.offsets:
            if (found := args[index].storage_offset()) != offset:
                raise RuntimeError(
                    f"xopt: argument '{name}' starts at element {found} of its storage, "
                    f"but as_strided was compiled for {offset}"
                )


@dataclasses.dataclass(frozen=True)
class Place:
    """Where an output tensor lies in the `base` that `Interface.outputs` would view."""

    base: Recipe
    type: str
    sizes: list[Formula]
    strides: list[Formula]
    byte_offset: Formula


@dataclasses.dataclass(frozen=True)
class ImportedGraph(Interface):
    # For callers that cannot take views in PyTorch. `None` if kernels cannot take some output.
    places: list[Place] | None
    # By name, the graph's nodes that became calls, and why.
    reasons: dict[str, str]
    arguments: list[Declaration]
    results: list[Declaration]
    body: list[str]

    def get_text(self, unaligned: Collection[int] = ()) -> str:
        def spell(declarations: list[Declaration], marked: Collection[int] = ()) -> str:
            lines = []
            for i, (text, attributes) in enumerate(declarations):
                listed = ", ".join([*attributes, *["xopt.unaligned"] * (i in marked)])
                lines.append(f"\n    {text}" + (f" {{{listed}}}" if listed else ""))
            return f"({','.join(lines)})"

        header = f"func.func @main{spell(self.arguments, unaligned)} -> {spell(self.results)} {{"
        return "\n  ".join([header, *self.body]) + "\n}\n"
