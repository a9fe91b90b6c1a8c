"""Executors for lightning-thunder. Importing this module registers "xopt" and "xopt_cat"."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import torch
from thunder.core import devices, dtypes, prims, utils
from thunder.core.codeutils import SigInfo
from thunder.core.proxies import Proxy, TensorProxy, unvariableify
from thunder.core.rematerialization import rematerialize
from thunder.core.symbol import BoundSymbol
from thunder.core.trace import TraceCtx, TraceProvenance, from_trace
from thunder.core.transform_common import dce
from thunder.executors import passes, torchex
from thunder.executors.data_dependent_partition import fuse_bound_symbols
from thunder.executors.utils import Region
from thunder.extend import FusionExecutor, register_executor

from . import _torch
from .compiled import compile
from .importer import ImportedGraph
from .options import Options
from .partition import partition

_Tags = prims.OpTags
# Thunder orders such ops itself, and a region would hide them from it.
_EFFECTS = {_Tags.IN_PLACE, _Tags.DONT_DCE, _Tags.RANDOM_OP, _Tags.DEVICE_SYNC_OP}
_SUMS = {_Tags.MATMUL_OP, _Tags.REDUCTION_OP}
_MOVES = {prims.PrimIDs.CAT, prims.PrimIDs.PAD, prims.PrimIDs.SLICE}


def _walk(symbols: Sequence[BoundSymbol]) -> Iterator[BoundSymbol]:
    for symbol in symbols:
        yield symbol
        yield from _walk(symbol.subsymbols)


def _has_tag(symbol: BoundSymbol, tags: set[Any]) -> bool:
    return any(tags.intersection(part.sym.tags or ()) for part in _walk([symbol]))


def _is_fixed_tensor(proxy: Proxy) -> bool:
    return type(proxy) is TensorProxy and all(type(size) is int for size in proxy._shape)


def _describe(argument: Any) -> Hashable:
    if isinstance(argument, TensorProxy):
        return argument.shape, argument.dtype, argument.device
    return repr(argument)


def _to_function(
    symbols: Sequence[BoundSymbol], inputs: Sequence[Proxy], outputs: Sequence[Proxy]
) -> Callable[..., Any]:
    """The symbols as plain PyTorch."""
    trace = TraceCtx()
    trace.args, trace.kwargs = tuple(inputs), {}
    results = [x for symbol in _walk(symbols) for x in symbol.flat_proxy_outs]
    trace.names = {x.name for x in (*inputs, *results)}
    trace.bound_symbols = [*symbols, prims.python_return.bind(tuple(outputs), output=None)]
    trace._siginfo = SigInfo.from_name_and_args("region", inputs)
    lowered = passes.transform_for_execution(trace, [torchex.ex])
    function: Callable[..., Any] = lowered.python_callable(include_decorators=False)
    return function


def _import(symbol: BoundSymbol) -> ImportedGraph:
    inputs = list({x.name: x for x in symbol.flat_proxy_args}.values())
    with _torch.FakeTensorMode():
        fakes = [
            torch.empty(
                x.shape,
                dtype=dtypes.to_torch_dtype(x.dtype),
                device=devices.to_torch_device(x.device),
            )
            for x in inputs
        ]
    function = _to_function([symbol], inputs, symbol.flat_proxy_outs)
    return partition(_torch.functionalize(function, fakes), (), Options())


class Executor(FusionExecutor):  # type: ignore[misc]
    """Takes the ops that xopt has kernels for. `options` are as for the backend.

    With `only_moves`, it takes no product or reduction, and only the regions that hold a `cat`,
    a `pad` or a `slice`.
    """

    def __init__(
        self, name: str, *, only_moves: bool = False, options: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(name)
        Options.parse(options)
        self._only_moves, self._options = only_moves, options
        self._imports: dict[Hashable, ImportedGraph] = {}

    def _get_import(self, symbol: BoundSymbol) -> ImportedGraph:
        key = symbol.sym.id, tuple(symbol.kwargs), *map(_describe, symbol.flat_args)
        if key not in self._imports:
            self._imports[key] = _import(symbol)
        return self._imports[key]

    def can_execute(self, symbol: BoundSymbol) -> bool:
        return (
            bool(symbol.flat_proxy_outs)
            and all(map(_is_fixed_tensor, (*symbol.flat_proxy_args, *symbol.flat_proxy_outs)))
            and not _has_tag(symbol, _EFFECTS | _SUMS if self._only_moves else _EFFECTS)
            and torchex.ex.can_execute(symbol)
            and not self._get_import(symbol).calls
        )

    def can_fuse(self, symbol: BoundSymbol) -> bool:
        return self.can_execute(symbol)

    def _wants(self, group: Sequence[BoundSymbol]) -> bool:
        """Views alone need no kernel."""
        return (
            all(map(self.can_fuse, group))
            and any(self._get_import(symbol).results for symbol in group)
            and (not self._only_moves or any(x.sym.id in _MOVES for x in _walk(group)))
        )

    def fuse(self, region: Region, number: int) -> BoundSymbol:
        inputs, outputs = ([*map(unvariableify, x)] for x in (region.inputs, region.outputs))
        function = _to_function(region.bound_symbols, inputs, outputs)
        compiled = compile(function, buckets=(), dynamic={}, options=self._options)
        return self.register_temporary_operation(
            f"{self.name}{number}",
            compiled,
            inputs=inputs,
            outputs=outputs,
            bsyms=region.bound_symbols,
        )

    def fusion_pass(self, trace: TraceCtx) -> TraceCtx:
        def should_join(*nodes: Any) -> bool:
            return all(self.can_fuse(node.group_bsyms[0]) for node in nodes)

        uses, numbers = utils.producers_and_consumers(trace), itertools.count()
        fused = from_trace(trace)
        for group in fuse_bound_symbols(trace, should_join):
            fused.bound_symbols += (
                [self.fuse(Region(*uses, group), next(numbers))] if self._wants(group) else group
            )
        fused = passes.update_fusion_call_ctx(dce(rematerialize(fused)))
        fused.set_provenance(TraceProvenance(f"Fusion by {self.name}"))
        return fused


xopt_ex = register_executor(Executor("xopt"))
xopt_cat_ex = register_executor(Executor("xopt_cat", only_moves=True))
