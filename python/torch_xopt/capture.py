"""Records what PyTorch launches as a CUDA graph, beside threads that keep using the GPU."""

import threading
import weakref
from collections.abc import Callable

import torch

from . import _runtime

_lock = threading.Lock()
# By the stream that replays them: the graphs that live, and the stream that captured them. Their
# replays cannot overlap, so they share memory.
_groups: dict[torch.cuda.Stream, tuple[weakref.WeakSet[torch.cuda.CUDAGraph], int]] = {}


def capture(run: Callable[[], None]) -> torch.cuda.CUDAGraph:
    """`torch.cuda.graph` would wait for the whole device, and `torch.cuda.Stream`s are shared."""
    with _lock:
        current = torch.cuda.current_stream()
        if current not in _groups:
            _groups[current] = weakref.WeakSet(), _runtime.create_capture_stream()
        graphs, stream = _groups[current]
        graph, sibling = torch.cuda.CUDAGraph(keep_graph=True), next(iter(graphs), None)
        with torch.cuda.stream(torch.cuda.ExternalStream(stream)):
            graph.capture_begin(sibling.pool() if sibling else None, "thread_local")
            try:
                run()
            finally:
                graph.capture_end()
        graphs.add(graph)
        return graph
