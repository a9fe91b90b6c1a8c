"""Batches for `unified_attention`, and what they should give in float64."""

import dataclasses
import itertools

import torch


def assert_attends(actual, exact, magnitude):
    """`magnitude` is attention over the absolute values, which bounds each sum's terms.

    In 16 bits, the result is rounded once and each weight once. In f32 what is left is the error
    of the scores, which the exponential turns into a relative error of the weights.
    """
    unit = max(torch.finfo(actual.dtype).eps / 2, 2**-19)
    error = (actual.double() - exact).abs()
    assert actual.shape == exact.shape
    assert (error <= unit * (exact.abs() + magnitude) + 1e-7).all(), error.max()


def attend(q, k, v, scale=None, window=None, softcap=None):
    """One request. Returns its output, and the magnitude of that."""
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1).double() for x in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q.double(), k)
    scores *= q.shape[-1] ** -0.5 if scale is None else scale
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    age = (torch.arange(len(k) - len(q), len(k))[:, None] - torch.arange(len(k))).to(q.device)
    weights = scores.masked_fill((age < 0) | (age >= (window or len(k))), -torch.inf).softmax(-1)
    return torch.stack([torch.einsum("hqk,khd->qhd", weights, x) for x in (v, v.abs())])


@dataclasses.dataclass
class Model:
    dtype: torch.dtype = torch.float32
    kv_heads: int = 2
    group: int = 2
    head_size: int = 16
    page_size: int = 16
    scale: float | None = None
    window: int | None = None
    softcap: float | None = None

    @property
    def settings(self):
        return self.scale, self.window, self.softcap


class Batch:
    """`requests` has the number of new tokens and the length of each.

    Whatever the op has no reason to read is NaN, or page -1. `padding` tokens belong to no request.
    """

    def __init__(self, xopt, model, requests, padding=0):
        def randn(tokens, heads):
            return xopt.randn(tokens, heads, model.head_size, dtype=model.dtype)

        size = model.page_size
        columns = max([-(-length // size) for _, length in requests], default=0) + 1
        pages = torch.randperm(len(requests) * columns + 1)[1:].view(-1, columns).to(xopt.device)
        self.table = torch.full_like(pages, -1, dtype=torch.int32)
        self.starts = xopt.tensor([0, *itertools.accumulate(n for n, _ in requests)], torch.int32)
        self.lengths = xopt.tensor([length for _, length in requests], torch.int32)
        tokens = int(self.starts[-1]) + padding
        self.q = randn(tokens, model.kv_heads * model.group)
        self.k, self.v = randn(tokens, model.kv_heads), randn(tokens, model.kv_heads)
        self.caches = self.k.new_full((2, pages.numel() + 1, size, *self.k.shape[1:]), torch.nan)
        self.new_caches = self.caches.clone()
        self.slots = torch.full((tokens,), -1, device=xopt.device)
        self.expected = self.q.new_zeros(2, *self.q.shape, dtype=torch.float64)

        for index, (count, length) in enumerate(requests):
            if count == 0 or length == 0:
                continue
            rows, old = slice(self.starts[index], self.starts[index + 1]), length - count
            kv = torch.stack(
                [torch.cat([randn(old, model.kv_heads), new[rows]]) for new in (self.k, self.v)]
            )
            slots = (pages[index, :, None] * size + xopt.tensor(range(size))).flatten()[:length]
            first = max(old + 1 - (model.window or length), 0)
            live = slice(first // size, -(-length // size))
            self.table[index, live] = pages[index, live].int()
            self.slots[rows] = slots[old:]
            self.caches.flatten(1, 2)[:, slots[first:old]] = kv[:, first:old]
            self.new_caches.flatten(1, 2)[:, slots[first:]] = kv[:, first:]
            self.expected[:, rows] = attend(self.q[rows], *kv, *model.settings)

    @property
    def arguments(self):
        indices = self.slots, self.table, self.starts, self.lengths
        return [self.q, self.k, self.v, *self.caches, *indices]

    def check(self, output):
        assert_attends(output, *self.expected)
        torch.testing.assert_close(self.caches, self.new_caches, rtol=0, atol=0, equal_nan=True)
