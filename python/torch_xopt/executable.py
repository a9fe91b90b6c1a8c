"""A compiled graph."""

import functools
import json
import logging
import os
from collections.abc import Sequence
from typing import Any

import torch

from . import _runtime, toolchain
from .host import ALIGNMENT, Host
from .importer import Frame, ImportedGraph
from .options import Options
from .report import Report

_log = logging.getLogger("torch_xopt")


@functools.cache
def _warn_once(message: str) -> None:
    _log.warning("xopt: %s", message)


class Executable:
    def __init__(self, graph: ImportedGraph, options: Options) -> None:
        self._graph = graph
        self._options = options
        # Each program allows more unaligned arguments than the one before it.
        self._programs: list[_runtime.Program] = []
        self._unaligned: set[int] = set()
        self.report = self._compile()
        if graph.device.type == "cpu":
            _warn_once("CPU tensors run on the GPU emulator, which is for checking and is slow")
        for fallback in self.report.fallbacks:
            _warn_once(f"runs in PyTorch: {fallback}")

    def _compile(self) -> Report:
        device = self._graph.device
        text = self._graph.get_text(self._unaligned)
        with toolchain.compile_bundle(text, device, self._options) as bundle:
            self._programs.append(
                _runtime.load(os.fsencode(bundle), device.index or 0, torch.Tensor)
            )
            return Report.of([json.loads((bundle / "plan.json").read_bytes())])

    def _run(self, host: Host, arguments: list[Any]) -> tuple[Any, ...]:
        for program in self._programs:
            try:
                return _runtime.run(program, host, arguments)
            except _runtime.MisalignedError:
                continue
        self._unaligned |= {i for i in self._graph.tensors if arguments[i].data_ptr() % ALIGNMENT}
        self._compile()
        return _runtime.run(self._programs[-1], host, arguments)

    def __call__(self, args: Sequence[Any]) -> Any:
        graph = self._graph
        graph.check_offsets(args)
        scalars = graph.get_scalars(args)
        arguments = [*args, *graph.constants, *[scalars[i] for i in graph.symbol_scalars]]
        results = self._run(Host(graph.device, graph.calls, scalars), arguments)
        return graph.get_outputs(Frame([*results, *arguments], scalars))
