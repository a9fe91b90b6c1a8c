"""Times bf16 attention beside cuDNN and FlashAttention, in CUDA graphs and with a cold cache."""

import argparse
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from timing import DEVICE, capture, describe_machine, measure
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel

import torch_xopt

ON_GPU = DEVICE.type == "cuda"
HEADS, KV_HEADS = (32, 8) if ON_GPU else (4, 1)
PAGE_SIZE = 16
PEERS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "Flash": SDPBackend.FLASH_ATTENTION}


@dataclasses.dataclass
class Case:
    name: str
    # The new tokens and the length of each request.
    requests: list[tuple[int, int]]
    goal: str = ""
    head_size: int = 128

    def count_flops(self) -> float:
        pairs = sum(new * (length - (new - 1) / 2) for new, length in self.requests)
        return 4 * pairs * HEADS * self.head_size

    def count_bytes(self) -> int:
        return 4 * KV_HEADS * self.head_size * sum(length for _, length in self.requests)


CASES = [
    Case("decode 1 x 1k", [(1, 1024)], "4 us"),
    Case("decode 1 x 32k", [(1, 32768)], "47 us"),
    Case("decode 32 x 1k", [(1, 1024)] * 32, "46 us"),
    Case("decode 64 x 4k", [(1, 4096)] * 64, "350 us"),
    Case("prefill 2k", [(2048, 2048)], "520 TFLOP/s"),
    Case("prefill 8k", [(8192, 8192)], "600 TFLOP/s"),
    Case("one long, 31 short", [(1, 16384)] + [(1, 200)] * 31),
    Case("uneven 32", [(1, 100 + 120 * i) for i in range(32)]),
    Case("mixed", [(1, 1500)] * 24 + [(512, 2048), (300, 300)]),
    Case("decode 32 x 1k, size 64", [(1, 1024)] * 32, head_size=64),
    Case("decode 32 x 1k, size 256", [(1, 1024)] * 32, head_size=256),
    Case("prefill 2k, size 64", [(2048, 2048)], head_size=64),
    Case("prefill 2k, size 256", [(2048, 2048)], head_size=256),
]
DRY_CASES = [Case("decode", [(1, 300), (1, 20)], "", 64), Case("prefill", [(40, 40)], "", 64)]


def randn(*sizes: int) -> Tensor:
    return torch.randn(sizes, dtype=torch.bfloat16, device=DEVICE)


class Inputs:
    """One batch, with so many caches that none is still in L2 when its turn comes again."""

    def __init__(self, case: Case) -> None:
        self.case = case
        counts, lengths = zip(*case.requests, strict=True)
        columns = -(-max(lengths) // PAGE_SIZE)
        pages = torch.randperm(len(counts) * columns, device=DEVICE).view(-1, columns)
        self.slots = (pages[..., None] * PAGE_SIZE + torch.arange(PAGE_SIZE).to(pages)).flatten(1)
        copies = min(2**28 // case.count_bytes() + 2, 64) if ON_GPU else 1
        sizes = pages.numel(), PAGE_SIZE, KV_HEADS, case.head_size
        self.caches = [(randn(*sizes), randn(*sizes)) for _ in range(copies)]
        pairs = zip(self.slots, case.requests, strict=True)
        new = torch.cat([row[length - count : length] for row, (count, length) in pairs])
        self.q = randn(len(new), HEADS, case.head_size)
        self.kv = [cache.flatten(0, 1)[new] for cache in self.caches[0]]
        self.starts = [0, *itertools.accumulate(counts)]
        self.places = [
            new,
            pages.int(),
            *(pages.new_tensor(x).int() for x in (self.starts, lengths)),
        ]

    def get_reference(self) -> Tensor:
        """For the first cache, in f32: the last query of each request."""
        rows = []
        for slots, (_, length), end in zip(
            self.slots, self.case.requests, self.starts[1:], strict=True
        ):
            k, v = (x.flatten(0, 1)[slots[:length]].transpose(0, 1).float() for x in self.caches[0])
            q = self.q[end - 1].view(KV_HEADS, -1, self.case.head_size).float()
            rows.append((q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v)
        return torch.stack(rows).view(len(rows), HEADS, -1)

    def get_paged(self) -> list[list[Tensor]]:
        return [[self.q, *self.kv, *cache, *self.places] for cache in self.caches]

    def get_dense(self) -> list[list[Tensor]]:
        """Padded on the left, with a mask if the lengths differ. Empty for a mixed batch."""
        counts, lengths = zip(*self.case.requests, strict=True)
        if len(set(counts)) > 1:
            return []
        positions = torch.arange(-max(lengths), 0).to(DEVICE) + self.slots.new_tensor([lengths]).T
        slots = self.slots.gather(1, positions.clamp_min(0))
        mask = [(positions >= 0)[:, None, None]] if len(set(lengths)) > 1 else []
        q = self.q.unflatten(0, (len(counts), -1)).transpose(1, 2)
        return [
            [q, *(x.flatten(0, 1)[slots].transpose(1, 2).contiguous() for x in cache), *mask]
            for cache in self.caches
        ]


def paged(*tensors: Tensor) -> Any:
    return torch.ops.xopt.unified_attention(*tensors)


def dense(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    is_causal = q.shape[2] > 1
    output = F.scaled_dot_product_attention(q, k, v, mask, is_causal=is_causal, enable_gqa=True)
    return output.transpose(1, 2).flatten(0, 1)


def build(function: Callable[..., Tensor], example: list[Tensor], **options: Any) -> Any:
    graph = make_fx(lambda *tensors: function(*tensors), tracing_mode="fake")(*example)
    return torch_xopt.compile_fx(graph, example, options=options)


def time_call(function: Callable[..., Tensor], calls: list[list[Tensor]], inputs: Inputs) -> float:
    actual = function(*calls[0])[[end - 1 for end in inputs.starts[1:]]]
    torch.testing.assert_close(actual.float(), inputs.get_reference(), rtol=2**-7, atol=2**-8)
    return measure(capture(lambda: [function(*each) for each in calls]), calls=3) / len(calls)


def time_case(case: Case, variants: list[dict[str, Any]]) -> Iterator[tuple[str, float]]:
    inputs = Inputs(case)
    calls = inputs.get_paged()
    for options in variants:
        yield (
            f"xopt paged {options or ''}",
            time_call(build(paged, calls[0], **options), calls, inputs),
        )
    if not (calls := inputs.get_dense()):
        return
    for name, backend in PEERS.items():
        # On a GPU FlashAttention takes no mask, and without a GPU there is no cuDNN.
        if (len(calls[0]) == 3 or name != "Flash") if ON_GPU else name == "Flash":
            with sdpa_kernel(backend):
                yield f"{name} dense", time_call(dense, calls, inputs)
    yield "xopt dense", time_call(build(dense, calls[0]), calls, inputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose name holds this")
    parser.add_argument("--sweep", action="store_true", help="also try other lengths of a split")
    arguments = parser.parse_args()
    has_wgmma = not ON_GPU or torch.cuda.get_device_capability()[0] == 9

    print(f"{describe_machine()}\n{'':48}{'us':>9}{'TB/s':>8}{'TFLOP/s':>9}")
    for case in CASES if ON_GPU else DRY_CASES:
        if arguments.only not in case.name:
            continue
        variants: list[dict[str, Any]] = [{}]
        variants += [{"attention_wgmma": True}] * (has_wgmma and case.head_size <= 128)
        variants += [{"attention_split_keys": n} for n in (64, 256, 512, 1024) if arguments.sweep]
        print(case.name, case.goal and f"(goal: {case.goal})")
        for name, seconds in time_case(case, variants):
            rates = (count / seconds / 1e12 for count in (case.count_bytes(), case.count_flops()))
            print("  {:46}{:9.1f}{:8.2f}{:9.0f}".format(name, seconds * 1e6, *rates), flush=True)


if __name__ == "__main__":
    main()
