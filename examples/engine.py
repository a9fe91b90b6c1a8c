"""A serving engine for Llama models: continuous batching over a paged cache.

Each step packs whatever is due into one batch: a token for each request that is decoding, and
chunks of prompts for the rest of the budget. One compiled function serves every such mix.
"""

import argparse
import collections
import dataclasses
import itertools
import sys
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor

import torch_xopt  # noqa: F401 (it registers torch.ops.xopt)

ops = torch.ops.xopt

PAGE_SIZE = 16
PROMPTS = [
    "A compiler is a program that",
    "The three largest planets of the solar system, from the largest to the smallest, are",
    "def fibonacci(n):",
    "Once",
]


class Llama(torch.nn.Module):
    """A transformers Llama's weights, applied to the tokens of many requests at once."""

    def __init__(self, source: Any, pages: int) -> None:
        super().__init__()
        config, self.model, self.head = source.config, source.model, source.lm_head
        self.head_size, self.epsilon = config.head_dim, config.rms_norm_eps
        like = self.head.weight
        positions = torch.arange(pages * PAGE_SIZE, device=like.device)
        tables = self.model.rotary_emb(like, positions[None])
        self.cos_sin = torch.cat([x[0, :, : self.head_size // 2] for x in tables], -1)
        sizes = pages, PAGE_SIZE, config.num_key_value_heads, self.head_size
        self.caches = [(like.new_empty(sizes), like.new_empty(sizes)) for _ in self.model.layers]

    def forward(self, tokens: Tensor, positions: Tensor, *places: Tensor) -> Tensor:
        """`places` says where keys go and lie. Returns each request's likeliest next token."""
        x = self.model.embed_tokens(tokens)
        residual = torch.zeros_like(x)
        for layer, cache in zip(self.model.layers, self.caches, strict=True):
            attention, mlp = layer.self_attn, layer.mlp
            ops.fused_add_rms_norm(x, residual, layer.input_layernorm.weight, self.epsilon)
            q, k, v = (
                project(x).unflatten(1, (-1, self.head_size))
                for project in (attention.q_proj, attention.k_proj, attention.v_proj)
            )
            ops.rotary_embedding(positions, q, k, self.head_size, self.cos_sin, True)
            x = attention.o_proj(ops.unified_attention(q, k, v, *cache, *places).flatten(1))
            ops.fused_add_rms_norm(x, residual, layer.post_attention_layernorm.weight, self.epsilon)
            x = mlp.down_proj(F.silu(mlp.gate_proj(x)) * mlp.up_proj(x))
        ops.fused_add_rms_norm(x, residual, self.model.norm.weight, self.epsilon)
        _, _, starts, _ = places
        return self.head(x[starts[1:] - 1]).argmax(-1)  # type: ignore[no-any-return]


@dataclasses.dataclass(eq=False)
class Request:
    tokens: list[int]
    # How long it may grow.
    limit: int
    pages: list[int] = dataclasses.field(default_factory=list)
    # How many of its tokens are in the cache.
    cached: int = 0

    def count_pages(self) -> int:
        return -(-self.limit // PAGE_SIZE)


class Engine:
    def __init__(self, source: Any, pages: int, budget: int, stop: int | None) -> None:
        self._forward = torch.compile(Llama(source, pages), backend="xopt", fullgraph=True)
        self._device, self._budget, self._stop = source.device, budget, stop
        self._pages = pages
        self._free = list(range(pages))
        self._waiting: collections.deque[Request] = collections.deque()
        self._running: list[Request] = []

    def add(self, request: Request) -> None:
        if not request.tokens or request.count_pages() > self._pages:
            raise ValueError(f"a request takes from 1 to {self._pages * PAGE_SIZE} tokens")
        self._waiting.append(request)

    def _schedule(self) -> list[tuple[Request, range]]:
        """Each request that runs in this step, with the positions of its new tokens."""
        # A request gets all its pages at once, so that none ever has to be evicted.
        while self._waiting and self._waiting[0].count_pages() <= len(self._free):
            request = self._waiting.popleft()
            request.pages = [self._free.pop() for _ in range(request.count_pages())]
            self._running.append(request)
        batch, budget = [], self._budget
        for request in self._running:
            if new := range(request.cached, len(request.tokens))[:budget]:
                batch.append((request, new))
                budget -= len(new)
        return batch

    def _pack(self, batch: list[tuple[Request, range]]) -> list[Tensor]:
        rows = [(request, i) for request, new in batch for i in new]
        per_token = [
            [request.tokens[i] for request, i in rows],
            [i for _, i in rows],
            [request.pages[i // PAGE_SIZE] * PAGE_SIZE + i % PAGE_SIZE for request, i in rows],
        ]
        per_request: list[Any] = [
            [request.pages + [0] * (self._pages - len(request.pages)) for request, _ in batch],
            [0, *itertools.accumulate(len(new) for _, new in batch)],
            [new.stop for _, new in batch],
        ]
        tensors = [torch.tensor(x, device=self._device) for x in per_token]
        tensors += [torch.tensor(x, dtype=torch.int32, device=self._device) for x in per_request]
        for tensor in tensors:
            torch._dynamo.maybe_mark_dynamic(tensor, 0)
        return tensors

    @torch.no_grad()
    def run(self) -> Iterator[Request]:
        """Yields each request when it is complete."""
        while batch := self._schedule():
            choices = self._forward(*self._pack(batch)).tolist()
            for (request, new), choice in zip(batch, choices, strict=True):
                request.cached = new.stop
                if request.cached < len(request.tokens):
                    continue
                request.tokens.append(choice)
                if choice == self._stop or len(request.tokens) >= request.limit:
                    self._running.remove(request)
                    self._free += request.pages
                    yield request


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", nargs="*", default=PROMPTS)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=12, help="to generate for each prompt")
    parser.add_argument("--pages", type=int, default=64, help=f"of {PAGE_SIZE} tokens each")
    parser.add_argument("--budget", type=int, default=16, help="tokens in one step")
    parser.add_argument("--check", action="store_true", help="compare with transformers")
    arguments = parser.parse_args()
    if min(arguments.tokens, arguments.pages, arguments.budget) < 1:
        parser.error("--tokens, --pages and --budget must be positive")

    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(arguments.model)
    source: Any = transformers.LlamaForCausalLM.from_pretrained(
        arguments.model, dtype=torch.float32
    )
    source.to("cuda" if torch.cuda.is_available() else "cpu")
    stop = tokenizer.eos_token_id
    engine = Engine(source, arguments.pages, arguments.budget, stop)
    for prompt in arguments.prompts:
        tokens = tokenizer.encode(prompt)
        engine.add(Request(tokens, len(tokens) + arguments.tokens))

    for request in engine.run():
        print(repr(tokenizer.decode(request.tokens)), flush=True)
        if arguments.check:
            prompt = request.tokens[: request.limit - arguments.tokens]
            alone = source.generate(
                torch.tensor([prompt], device=source.device),
                max_length=request.limit,
                do_sample=False,
                eos_token_id=stop,
            )
            if alone[0].tolist() != request.tokens:
                sys.exit(f"Alone, it gives {tokenizer.decode(alone[0])!r}")
    if arguments.check:
        print("Each request got what it gives alone.")


if __name__ == "__main__":
    main()
