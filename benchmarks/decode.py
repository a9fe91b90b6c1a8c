"""Times a decode step of unchanged transformers models with random weights, at batch 1 in bf16."""

import argparse
import warnings
from collections.abc import Callable
from typing import Any

import torch
from timing import DEVICE, describe_machine, measure, measure_bandwidth
from transformers import AutoConfig, AutoModelForCausalLM, StaticCache

import torch_xopt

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
}
RUNNERS: dict[str, Callable[[Any], Any]] = {
    "eager": lambda forward: forward,
    "inductor": lambda forward: torch.compile(forward, mode="reduce-overhead", fullgraph=True),
    "xopt": lambda forward: torch.compile(forward, backend="xopt", fullgraph=True),
    "xopt-direct": torch_xopt.compile,
}
WARM_UP, ROUNDS, CALLS = 4, 5, 12


def build(name: str) -> Any:
    kind, *sizes = MODELS[name]
    config = AutoConfig.for_model(str(kind), **dict(zip(_FIELDS, sizes, strict=True)))
    with DEVICE:
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def count_bytes(model: Any, context: int) -> int:
    """What a step must read: every weight but the embedding table, and the live cache."""
    config = model.config
    weights = sum(x.nbytes for x in model.parameters()) - model.get_input_embeddings().weight.nbytes
    entries = 2 * config.num_hidden_layers * config.num_key_value_heads * context
    return int(weights + entries * config.head_dim * model.dtype.itemsize)


def time_decode(model: Any, runner: str, tokens: torch.Tensor) -> tuple[float, torch.Tensor]:
    """Returns the seconds a step takes, and the first step's logits."""
    torch.compiler.reset()
    cache = StaticCache(model.config, max_cache_len=tokens.shape[1] + WARM_UP + ROUNDS * CALLS)
    model(tokens[:, :-1], past_key_values=cache, logits_to_keep=1)
    forward, token = RUNNERS[runner](model.forward), tokens[:, -1:].clone()

    def step() -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        return forward(token, past_key_values=cache).logits

    logits = step().float()
    for _ in range(WARM_UP):
        step()
    return measure(step, CALLS, ROUNDS), logits


@torch.no_grad()
def main() -> None:
    on_gpu = DEVICE.type == "cuda"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models",
        nargs="+",
        choices=MODELS,
        default=["qwen3-0.6b", "llama-1b"] if on_gpu else ["tiny"],
    )
    parser.add_argument("--runners", nargs="+", choices=RUNNERS, default=list(RUNNERS))
    parser.add_argument("--context", type=int, default=1024 if on_gpu else 16)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "`past_key_values` is deprecated")

    bandwidth = measure_bandwidth()
    print(f"{describe_machine()}\nMeasured bandwidth: {bandwidth / 1e12:.2f} TB/s")
    print(f"{'model':12}{'runner':15}{'ms a step':>10}{'x floor':>9}  logits vs first runner")
    for name in arguments.models:
        torch.manual_seed(0)
        model = build(name)
        tokens = torch.randint(model.config.vocab_size, (1, arguments.context), device=DEVICE)
        floor = count_bytes(model, arguments.context) / bandwidth
        print(f"{name:12}{'floor':15}{floor * 1e3:10.3f}")
        reference = None
        for runner in arguments.runners:
            seconds, logits = time_decode(model, runner, tokens)
            reference = logits if reference is None else reference
            error = (logits - reference).norm() / reference.norm()
            print(
                f"{name:12}{runner:15}{seconds * 1e3:10.3f}{seconds / floor:9.2f}  {error:.1e}",
                flush=True,
            )


if __name__ == "__main__":
    main()
