"""Runs `torch.ops.xopt.unified_attention` outside compiled code, as a program of its own."""

import functools
from typing import Any

import torch
from torch import Tensor

from . import _torch
from .executable import Executable
from .importer import import_graph
from .library import check_unified_attention
from .options import Options

_NAMES = (
    "query",
    "key",
    "value",
    "key_cache",
    "value_cache",
    "slot_mapping",
    "block_table",
    "query_start_loc",
    "seq_lens",
)

# The sizes after the first, and the strides.
_Layout = tuple[tuple[int, ...], tuple[int, ...]]


@functools.cache
def _compile(
    dtype: torch.dtype, device: torch.device, layouts: tuple[_Layout, ...], settings: Any
) -> Executable:
    """One program serves any number of tokens, requests and pages."""
    mode = _torch.create_fake_mode()
    tokens, pages, requests, columns, row = (_torch.create_symbol(mode, n) for n in range(2, 7))
    counts = [tokens] * 3 + [pages if layouts[-1][0] else 0] * 2
    with mode, torch.device(device):
        inputs = [
            torch.empty_strided((count, *sizes), strides, dtype=dtype)
            for count, (sizes, strides) in zip(counts, layouts, strict=True)
        ]
        inputs += [
            torch.empty(tokens, dtype=torch.int64),
            torch.empty_strided((requests, columns), (row, 1), dtype=torch.int32),
            torch.empty(requests + 1, dtype=torch.int32),
            torch.empty(requests, dtype=torch.int32),
        ]
    graph = _torch.functionalize(
        lambda *tensors: torch.ops.xopt.unified_attention(*tensors, *settings), inputs, "symbolic"
    )
    # It is kept for good, and with graphs it would keep the shared workspace too.
    return Executable(import_graph(graph.graph, _NAMES), Options(cuda_graphs=False))


def _pack_tokens(x: Tensor) -> Tensor:
    """Other strides may depend on the number of tokens, and each would take a compilation."""
    return x if x[:1].is_contiguous() else x.contiguous()


def _unified_attention(*args: Any) -> Any:
    check_unified_attention(*args)
    query, _, _, *caches, slots, table, starts, lengths = args[: len(_NAMES)]
    if caches[0].numel() == 0:
        caches = [query.new_empty(0)] * 2
    floats = [*map(_pack_tokens, args[:3]), *caches]
    layouts = tuple((x.shape[1:], x.stride()) for x in floats)
    program = _compile(query.dtype, query.device, layouts, args[len(_NAMES) :])
    slots, starts, lengths = (x.contiguous() for x in (slots, starts, lengths))
    return program([*floats, slots, _pack_tokens(table), starts, lengths])


torch.library.impl("xopt::unified_attention", "default", torch.compiler.disable(_unified_attention))
