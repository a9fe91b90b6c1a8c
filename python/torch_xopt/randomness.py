"""Random ops as arithmetic on one seed each, so that their numbers need not pass through memory.

PyTorch's generator draws the seeds. The numbers follow `torch.manual_seed`, but are not eager's.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .importer import lowers
from .importer.builder import Builder, Value, get_compute_type

aten = torch.ops.aten
_WORD = 2**32 - 1


@torch.library.custom_op("xopt::random_bits", mutates_args=())
def random_bits(seed: Tensor, sizes: Sequence[int]) -> Tensor:
    """What `xopt.random_bits` gives, for graphs that are left to PyTorch."""
    counter = torch.arange((math.prod(sizes) + 3) // 4, device=seed.device)
    words = [counter & _WORD, counter >> 32, counter * 0, counter * 0]
    keys = [seed, seed >> 32]
    for _ in range(10):
        first, second = words[2] * 0xCD9E8D57, words[0] * 0xD2511F53
        mixed = (
            (first >> 32) ^ words[1] ^ keys[0],
            first,
            (second >> 32) ^ words[3] ^ keys[1],
            second,
        )
        words = [word & _WORD for word in mixed]
        keys = [keys[0] + 0x9E3779B9, keys[1] + 0xBB67AE85]
    return torch.stack(words, 1).flatten()[: math.prod(sizes)].view(sizes).int()


random_bits.register_fake(lambda seed, sizes: seed.new_empty(sizes, dtype=torch.int32))


@lowers(torch.ops.xopt.random_bits.default)
def _lower(b: Builder, out: Tensor, seed: Value, sizes: Sequence[int]) -> Value:
    return b.emit(out.dtype, out.shape, f"xopt.random_bits {seed.name} : {seed.type} to")


def _draw(like: Tensor, count: int, dtype: torch.dtype) -> Sequence[Tensor]:
    """So many tensors that are uniform over the multiples of `dtype`'s half epsilon below 1."""
    digits = 1 - round(math.log2(torch.finfo(dtype).eps))
    seed = torch.randint(-(2**63), 2**63 - 1, [], device=like.device)
    words = random_bits(seed, [1 + (digits > 32), count, *like.shape])
    bits = words[0] if digits < 32 else (words[0].long() << 32) ^ words[1]
    fractions: Tensor = (bits & (2**digits - 1)).to(get_compute_type(dtype)) * 2.0**-digits
    return fractions.unbind()


def _uniform(like: Tensor, low: float = 0, high: float = 1) -> Tensor:
    (fraction,) = _draw(like, 1, like.dtype)
    value = (fraction * (high - low) + low).to(like.dtype)
    # Rounding may reach the bound that is left out.
    return value if (low, high) == (0, 1) else value.masked_fill(value == high, low)


def _normal(like: Tensor, mean: float = 0, std: float = 1) -> Tensor:
    """By Box and Muller's transform."""
    radius, turn = _draw(like, 2, get_compute_type(like.dtype))
    return (-2 * (1 - radius).log()).sqrt() * (turn * math.tau).cos() * std + mean


def _exponential(like: Tensor, rate: float = 1) -> Tensor:
    (fraction,) = _draw(like, 1, get_compute_type(like.dtype))
    # Sampling divides by the result, so it must not be 0.
    return (-(1 - fraction).log() / rate).clamp_min(torch.finfo(like.dtype).tiny)


def _bernoulli(like: Tensor, probability: float = 0.5) -> Tensor:
    if not 0 <= probability <= 1:
        raise ValueError(f"expected a probability from 0 to 1, found {probability}")
    return _draw(like, 1, torch.float32)[0] < probability


def _dropout(x: Tensor, probability: float, is_training: bool | None) -> Any:
    if is_training is False or not x.is_floating_point():
        return NotImplemented
    mask = aten.copy(torch.empty_like(x, dtype=torch.bool), _bernoulli(x, 1 - probability))
    scale = 0 if probability == 1 else 1 / (1 - probability)
    return (x.to(get_compute_type(x.dtype)) * mask * scale).to(x.dtype), mask


def _fill(make: Callable[..., Tensor], distribution: Callable[..., Tensor]) -> Callable[..., Any]:
    """An op that fills what `make` makes of its first argument. A generator is left to PyTorch."""

    def decomposition(first: Any, *parameters: Any, generator: Any = None, **options: Any) -> Any:
        like = make(first, **options)
        if generator is not None or not (like.is_floating_point() or distribution is _bernoulli):
            return NotImplemented
        return aten.copy(like, distribution(like, *parameters))

    return decomposition


FUSED_RANDOM: dict[Any, Callable[..., Any]] = {
    aten.rand.default: _fill(torch.empty, _uniform),
    aten.rand_like.default: _fill(torch.empty_like, _uniform),
    aten.uniform.default: _fill(torch.empty_like, _uniform),
    aten.randn.default: _fill(torch.empty, _normal),
    aten.randn_like.default: _fill(torch.empty_like, _normal),
    aten.normal_functional.default: _fill(torch.empty_like, _normal),
    aten.exponential.default: _fill(torch.empty_like, _exponential),
    aten.bernoulli.p: _fill(torch.empty_like, _bernoulli),
    aten.native_dropout.default: _dropout,
}
