"""A compiled graph."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from . import _runtime, toolchain
from .host import ALIGNMENT, Host
from .importer import Frame, ImportedGraph, Interface, compile_formulas, to_words
from .messages import warn_once
from .options import Options
from .report import Report


class ArgumentError(RuntimeError):
    """An argument is not what `source` was compiled for. Nothing has run."""

    def __init__(self, message: str, source: object = None) -> None:
        super().__init__(message)
        self.source = source


class Statistics(NamedTuple):
    """What the calls so far did. docs/serving.md describes each count."""

    calls: int = 0
    graphs_recorded: int = 0
    graphs_replayed: int = 0
    nodes_patched: int = 0


class Executable:
    def __init__(
        self, graph: Interface, options: Options, bundle: toolchain.Bundle | None = None
    ) -> None:
        """Without a `bundle`, `graph` is compiled."""
        self.graph = graph
        self._options = options
        self._get_scalars = compile_formulas(graph.scalars)
        self._get_outputs = graph.outputs.compile()
        self._get_numbers = [number.compile() for number in graph.numbers]
        self._returned = {x.detail for x in graph.outputs.walk() if x.kind == "inputs"}
        # Each program allows more unaligned arguments than the one before it.
        self._programs: list[_runtime.Program] = []
        self._unaligned: set[int] = set()
        self._plan = json.loads(self._load(bundle).plan)
        if graph.device.type == "cpu":
            warn_once("CPU tensors run on the GPU emulator, which is for checking and is slow")
        for fallback in self.report.fallbacks:
            warn_once(f"runs in PyTorch: {fallback}")

    @property
    def report(self) -> Report:
        """Of the entry that the latest aligned call took."""
        entry = _runtime.get_statistics(self._programs[0])[-1]
        return Report.of([(self._plan, self.graph.calls)], entry)

    @property
    def statistics(self) -> Statistics:
        counts = [_runtime.get_statistics(program)[:-1] for program in self._programs]
        return Statistics(*map(sum, zip(*counts, strict=True)))

    def _load(self, bundle: toolchain.Bundle | None) -> toolchain.Bundle:
        device = self.graph.device
        if bundle is None:
            assert isinstance(self.graph, ImportedGraph)
            text = self.graph.get_text(self._unaligned)
            bundle = toolchain.compile_bundle(text, toolchain.Target.of(device), self._options)
        self._programs.append(
            _runtime.load(*bundle, device.index or 0, self._options.cuda_graphs, torch.Tensor)
        )
        return bundle

    def _run(self, host: Host, arguments: list[Any]) -> tuple[Any, ...]:
        for program in self._programs:
            outcome = _runtime.run(program, host, arguments)
            if isinstance(outcome, str):
                raise ArgumentError(outcome, self)
            if outcome is not None:
                return outcome
        unaligned = {i for i in self.graph.tensors if arguments[i].data_ptr() % ALIGNMENT}
        if not isinstance(self.graph, ImportedGraph):
            name = self._plan["arguments"][min(unaligned)]["name"]
            raise ArgumentError(f"xopt: argument '{name}' is not aligned to 16 bytes", self)
        self._unaligned |= unaligned
        self._load(None)
        return self._run(host, arguments)

    def __call__(self, args: Sequence[Any]) -> Any:
        return self.consume([*args])

    def consume(self, arguments: list[Any]) -> Any:
        """Takes the list over, so that an argument can be freed after its last use."""
        graph = self.graph
        graph.check_offsets(arguments)
        scalars = self._get_scalars(arguments)
        arguments += [*graph.constants, *[scalars[i] for i in graph.symbol_scalars]]
        for get_number in self._get_numbers:
            arguments += to_words(get_number(Frame((), scalars, arguments)))
        returned = {i: arguments[i] for i in self._returned}
        # PyTorch's cuBLAS handle and stream are those of its current device.
        with torch.accelerator.device_index(graph.device.index):
            results = self._run(Host(graph.device, graph.calls, scalars), arguments)
        arguments.clear()
        return self._get_outputs(Frame(results, scalars, returned))
