"""One compiled graph serves an engine's profiling run, prefill and decode, around an opaque op."""

import torch

import torch_xopt


@torch.library.custom_op("example::attention", mutates_args=["cache"])
def attention(x: torch.Tensor, num_prefill_tokens: int, cache: torch.Tensor) -> torch.Tensor:
    if cache.numel() == 0:
        return x * 2
    return torch.cat([x[:num_prefill_tokens] * 3, x[num_prefill_tokens:] * 4])


@attention.register_fake
def _(x: torch.Tensor, num_prefill_tokens: int, cache: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(x)


def layer(x: torch.Tensor, num_prefill_tokens: int, cache: torch.Tensor) -> torch.Tensor:
    x = (x + 1) * 5 - 5
    x = attention(x, num_prefill_tokens, cache)
    return (x + 2) * 5 - 10


torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
compiled = torch.compile(layer, backend="xopt", dynamic=True)
print("profiling:", compiled(torch.ones(3, 8), 3, torch.empty(0))[:, 0].tolist())
print("mixed batch:", compiled(torch.ones(5, 8), 2, torch.zeros(16))[:, 0].tolist())
print(torch_xopt.explain(layer, torch.ones(5, 8), 2, torch.zeros(16)))
