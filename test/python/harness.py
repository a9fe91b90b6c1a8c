"""Compares compiled code with eager, and records what really ran."""

import copy

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from torch_xopt.executable import Executable
from torch_xopt.host import Host

EXACT = {"rtol": 0, "atol": 0}


def get_aliasing(values):
    tensors = [x for x in tree_leaves(values) if isinstance(x, torch.Tensor) and x.numel()]
    addresses = [x.untyped_storage().data_ptr() for x in tensors]
    return [addresses.index(address) for address in addresses]


def get_strides(values):
    tensors = [x for x in tree_leaves(values) if isinstance(x, torch.Tensor) and x.numel()]
    return [[s for n, s in zip(x.shape, x.stride(), strict=True) if n > 1] for x in tensors]


class Harness:
    def __init__(self, device):
        self.device = device
        self.backend = "xopt"
        # The report of each compiled graph that ran, in order.
        self.ran = []
        # The bytes of each buffer that the runtime allocated.
        self.allocated = []

    def watch(self, monkeypatch):
        call, allocate = Executable.consume, Host.allocate

        def record(owner, args):
            results = call(owner, args)
            self.ran.append(owner.report)
            return results

        def record_allocation(owner, shape):
            tensor = allocate(owner, shape)
            self.allocated.append(tensor.untyped_storage().nbytes())
            return tensor

        monkeypatch.setattr(Host, "allocate", record_allocation)
        monkeypatch.setattr(Executable, "consume", record)

    def randn(self, *sizes, dtype=torch.float32):
        return torch.randn(sizes).to(self.device, dtype)

    def randint(self, low, high, *sizes, dtype=torch.int64):
        return torch.randint(low, high, sizes).to(self.device, dtype)

    def tensor(self, data, dtype=None):
        return torch.tensor(data, dtype=dtype, device=self.device)

    def compare(self, compiled, function, *args, fallbacks=(), **tolerance):
        """Results, arguments afterwards, strides and aliasing must all be eager's."""
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        self.ran.clear()
        actual, expected = (compiled(*ours), ours), (function(*theirs), theirs)
        actual, expected = tree_map_only(str, hash, (actual, expected))
        torch.testing.assert_close(actual, expected, equal_nan=True, **tolerance)
        assert get_strides(actual) == get_strides(expected)
        assert get_aliasing(actual) == get_aliasing(expected)
        assert len(self.ran) == 1
        assert [x.op for x in self.ran[0].fallbacks] == list(fallbacks), self.ran[0]
        return self.ran[0]

    def check(self, function, *args, dynamic=False, options=None, **expectations):
        """Returns the report of the one graph that ran."""
        torch.compiler.reset()
        compiled = torch.compile(
            function, backend=self.backend, fullgraph=True, dynamic=dynamic, options=options
        )
        return self.compare(compiled, function, *args, **expectations)
