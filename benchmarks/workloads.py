"""Models with random weights, and the steps that the decode benchmark times."""

import argparse
import copy
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch
from styles import Fast, Paged, attend_in_pytorch
from timing import DEVICE
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, StaticCache

_FIELDS = (
    "num_hidden_layers",
    "hidden_size",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "intermediate_size",
    "vocab_size",
)
MODELS = {
    "tiny": ("llama", 2, 64, 4, 2, 16, 128, 256),
    "qwen3-0.6b": ("qwen3", 28, 1024, 16, 8, 128, 3072, 151936),
    "llama-1b": ("llama", 16, 2048, 32, 8, 64, 8192, 128256),
    "llama-8b": ("llama", 32, 4096, 32, 8, 128, 14336, 128256),
    # No rule was made with these two in mind.
    "qwen2-1.5b": ("qwen2", 28, 1536, 12, 2, 128, 8960, 151936),
    "smollm2-360m": ("llama", 32, 960, 15, 5, 64, 2560, 49152),
}
STYLES = ("transformers", "gpt-fast", "int8", "vllm")
# The cache has room for so many steps after the context.
STEPS = 32


def build(name: str) -> Any:
    kind, *sizes = MODELS[name]
    config = AutoConfig.for_model(str(kind), **dict(zip(_FIELDS, sizes, strict=True)))
    with DEVICE:
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


@dataclasses.dataclass(frozen=True)
class Case:
    """A step of `length` tokens for each of `batch` sequences, which ends at `context`."""

    model: str
    style: str = "transformers"
    batch: int = 1
    context: int = 1024
    length: int = 1

    @classmethod
    def parse(cls, text: str) -> Self:
        model, *rest = text.split(",")
        case = cls(model, *rest[:1], *map(int, rest[1:]))  # type: ignore[arg-type]
        if model not in MODELS or case.style not in STYLES:
            known = f"a model of {', '.join(MODELS)} and a style of {', '.join(STYLES)}"
            raise argparse.ArgumentTypeError(f"expected {known}, found {text!r}")
        return case

    def __str__(self) -> str:
        return ",".join(map(str, dataclasses.astuple(self)))

    def count_bytes(self, model: Any) -> int:
        """What a step must read: every weight but the embedding table, and the live cache."""
        config = model.config
        table = model.get_input_embeddings().weight
        weights = sum(x.nbytes for x in model.parameters() if x is not table)
        rows = 2 * config.num_hidden_layers * config.num_key_value_heads * self.batch * self.context
        return int(weights // (2 if self.style == "int8" else 1) + rows * config.head_dim * 2)


class Workload(NamedTuple):
    """`forward(*args, **kwargs)` is the step, and `rewind` undoes what steps did to the cache."""

    forward: Callable[..., Any]
    args: tuple[Tensor, ...]
    kwargs: dict[str, Any]
    rewind: Callable[[], object]

    @classmethod
    def of(cls, case: Case, model: Any, dtype: torch.dtype = torch.bfloat16) -> Self:
        """The cache holds the same random keys and values each time."""
        generator = torch.Generator(DEVICE).manual_seed(0)
        sizes, start = (case.batch, case.length), case.context - case.length
        tokens = torch.randint(model.config.vocab_size, sizes, generator=generator, device=DEVICE)

        def convert(module: Any) -> Any:
            return module if dtype == model.dtype else copy.deepcopy(module).to(dtype)

        def fill(*caches: Tensor) -> None:
            for cache in caches:
                drawn = torch.empty_like(cache, dtype=torch.bfloat16).normal_(generator=generator)
                cache.copy_(drawn)

        if case.style != "transformers":
            torch.manual_seed(0)
            style = Paged if case.style == "vllm" else Fast
            module = convert(style(model, case.batch, case.context + STEPS, case.style == "int8"))
            if case.style == "vllm" and dtype != model.dtype:
                module.attend = attend_in_pytorch
            for layer in module.layers:
                fill(layer.key_cache, layer.value_cache)
            positions = torch.arange(start, case.context, device=DEVICE)
            return cls(module.forward, (tokens, positions), {}, lambda: None)

        config: Any = model.config
        cache: Any = StaticCache(config, max_cache_len=case.context + STEPS)
        cache.early_initialization(
            case.batch, config.num_key_value_heads, config.head_dim, dtype, DEVICE
        )
        for layer in cache.layers:
            fill(layer.keys, layer.values)
        counters = [layer.cumulative_length for layer in cache.layers]

        def rewind() -> None:
            for counter in counters:
                counter.fill_(start)

        rewind()
        return cls(
            convert(model).forward,
            (tokens,),
            {"past_key_values": cache, "logits_to_keep": 1},
            rewind,
        )
