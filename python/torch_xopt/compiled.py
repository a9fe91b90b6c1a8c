"""`torch_xopt.compile`: a function that is traced once, and then called without tracing."""

import bisect
import dataclasses
import threading
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any

import torch

from . import _torch, saved, tracing
from .dispatch import NO_FIT, Dispatcher, Route
from .executable import ArgumentError, Executable
from .importer import compile_formulas
from .messages import warn_once
from .options import Options
from .toolchain import Target

DEFAULT_BUCKETS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256)
_MOST_TRACES = 64


def _find_mismatch(trace: tracing.Trace, values: Sequence[Any]) -> str | None:
    """A difference that is the caller's mistake rather than a reason to trace again."""
    for (name, kind, sizes), value in zip(trace.inputs, values, strict=False):
        if kind is None:
            continue
        fits = len(sizes) == value.ndim and all(
            size in (None, found) for size, found in zip(sizes, value.shape, strict=True)
        )
        spelled = f"[{', '.join('any' if size is None else str(size) for size in sizes)}]"
        for expected, found in [
            *zip(kind, (value.dtype, value.device), strict=True),
            (f"rank {len(sizes)}", f"rank {value.ndim}"),
            (f"sizes {spelled}", f"sizes {spelled if fits else list(value.shape)}"),
        ]:
            if expected != found:
                return f"xopt: argument '{name}': expected {expected}, found {found}"
    return None


def _is_same(a: tracing.Trace, b: tracing.Trace) -> bool:
    first, second = ((x.signature, x.conditions, x.graph.get_text()) for x in (a, b))
    return first == second


class Compiled(Dispatcher):
    """What `torch_xopt.compile` returns."""

    def __init__(
        self,
        function: Callable[..., Any],
        marks: tracing.Marks | None,
        options: Options,
        *,
        is_lazy: bool,
    ) -> None:
        super().__init__()
        self._function, self._marks, self._options = function, marks, options
        self._is_lazy = is_lazy
        self._traces: list[tuple[tracing.Trace, Route]] = []
        self._lock = threading.RLock()

    @property
    def traces(self) -> int:
        return len(self._traces)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or tracing.is_tracing():
            return self._function(*args, **kwargs)
        result, _ = self._dispatch(args, kwargs)
        return self._call_slowly(args, kwargs) if result is NO_FIT else result

    def _call_slowly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with self._lock:
            # Another thread may have traced in the meantime.
            if (result := self._dispatch(args, kwargs)[0]) is not NO_FIT:
                return result
            self._refuse_mistake(args, kwargs)
            try:
                self.trace(*args, **kwargs)
            except tracing.InitializationError as error:
                cause = str(error).removeprefix("xopt: ")
                warn_once(f"{cause}, but only once, so that call runs in PyTorch")
                with torch.no_grad():
                    return self._function(*args, **kwargs)
            return self._dispatch_or_refuse(args, kwargs)

    def _refuse_mistake(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        mismatches = [
            _find_mismatch(trace, values)
            for trace, route in self._traces
            if (values := route.gather(args, kwargs)) is not None
        ]
        if mismatches and all(mismatches):
            raise ArgumentError(str(mismatches[0]))

    def trace(self, /, *args: Any, **kwargs: Any) -> None:
        """Traces for a call with these arguments, without running or compiling anything."""
        with self._lock:
            if self.traces == _MOST_TRACES:
                raise RuntimeError(
                    f"xopt: the function was traced {_MOST_TRACES} times. Its Python code depends "
                    "on a size, a number or some state that keeps changing"
                )
            varied: dict[str, set[int]] = {}
            for each in (x for earlier, _ in self._traces for x in earlier.inputs):
                dims = {dim for dim, size in enumerate(each.sizes) if size is None}
                varied[each.name] = varied.get(each.name, set()) | dims
            trace = tracing.trace(self._function, args, kwargs, self._marks, varied, self._options)
            if any(_is_same(trace, earlier) for earlier, _ in self._traces):
                return
            route = Route(
                trace.signature,
                trace.roots,
                trace.conditions,
                len(trace.inputs),
                trace.leaves,
                trace.structure,
                _Buckets(trace, self._options, is_lazy=self._is_lazy).get_executable,
            )
            self._traces.append((trace, route))
            self._routes.append(route)

    def save(
        self,
        path: str | PathLike[str],
        target: str | None = None,
        multiprocessors: int | None = None,
    ) -> None:
        """Writes every trace so far, for the tensors' device or for a `target` such as `sm_90a`."""
        if not self._traces:
            raise RuntimeError("xopt: there is nothing to save: call the function, or its `trace`")
        traces = [trace for trace, _ in self._traces]
        chosen = Target(target, multiprocessors) if target else Target.of(traces[0].graph.device)
        saved.save(path, traces, chosen, self._options)


class _Buckets:
    """Compiles a trace when it is first needed: for all buckets, or for those used so far."""

    def __init__(self, trace: tracing.Trace, options: Options, *, is_lazy: bool) -> None:
        self._graph, self._options = trace.graph, options
        self._get_sizes = compile_formulas(trace.bucketed) if is_lazy else None
        self._buckets = set() if is_lazy else set(options.buckets)
        self._executable: Executable | None = None
        self._lock = threading.Lock()

    def get_executable(self, inputs: Sequence[Any]) -> Executable:
        wanted = self._buckets
        if self._get_sizes:
            known = sorted(self._options.buckets)
            found = (known[bisect.bisect_left(known, n) :][:1] for n in self._get_sizes(inputs))
            wanted = wanted.union(*found)
        with self._lock:
            if not self._executable or not wanted <= self._buckets:
                wanted = wanted | self._buckets
                options = dataclasses.replace(self._options, buckets=sorted(wanted))
                self._executable, self._buckets = Executable(self._graph, options), wanted
            return self._executable


def compile(
    function: Callable[..., Any] | torch.export.ExportedProgram,
    *,
    buckets: Sequence[int] = DEFAULT_BUCKETS,
    dynamic: tracing.Marks | None = None,
    lazy_buckets: bool = False,
    cuda_graphs: bool = True,
    options: Mapping[str, Any] | None = None,
) -> Compiled:
    """Compiles a function or a module for inference. docs/serving.md describes the arguments."""
    parsed = Options.parse({"buckets": buckets, "cuda_graphs": cuda_graphs, **(options or {})})
    if not isinstance(function, torch.export.ExportedProgram):
        if not callable(function):
            raise TypeError(f"expected a function or an ExportedProgram, found {type(function)}")
        return Compiled(function, dynamic, parsed, is_lazy=lazy_buckets)

    args, kwargs = _torch.get_marked_examples(function)
    compiled = Compiled(function.module(), dynamic or {}, parsed, is_lazy=lazy_buckets)
    compiled.trace(*args, **kwargs)
    return compiled
