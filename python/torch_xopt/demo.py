"""Generates text with a pretrained model, in eager PyTorch and under xopt."""

import argparse
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from . import explain

try:
    import transformers
except ModuleNotFoundError:
    sys.exit("The demo needs transformers: pip install 'transformers>=5.17,<5.40'")

_MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m torch_xopt.demo", description=__doc__)
    parser.add_argument("--model", help=f"a name or a folder (default: {', else '.join(_MODELS)})")
    parser.add_argument("--prompt", default="A compiler is a program that")
    parser.add_argument("--tokens", type=int, help="default: 64 on a GPU, 16 on the emulator")
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--output", type=Path, default=Path("xopt-demo"), help="for the IR and PTX")
    arguments = parser.parse_args()
    if arguments.tokens is None:
        arguments.tokens = 16 if arguments.device == "cpu" else 64
    if arguments.tokens < 2 or not arguments.prompt:
        parser.error("the demo needs a prompt, and at least 2 tokens")
    return arguments


def _load(names: list[str], dtype: torch.dtype) -> tuple[Any, Any]:
    for name in names:
        print(f"Loading {name}", flush=True)
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            return tokenizer, transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
        except OSError as error:
            print(f"Cannot load it: {error}", file=sys.stderr)
    sys.exit("No model could be loaded. Name one with --model.")


def _generate(
    forward: Callable[..., Any], cache: Any, prompt: torch.Tensor, count: int, tokenizer: Any
) -> list[int]:
    """Decodes greedily, and shows each token as it comes."""
    streamer = transformers.TextStreamer(tokenizer)
    streamer.put(prompt)
    tokens, step = [], prompt
    for _ in range(count):
        step = forward(step, past_key_values=cache).logits[:, -1].argmax(-1, keepdim=True)
        tokens.append(int(step))
        streamer.put(step)
    streamer.end()
    return tokens


@torch.no_grad()
def main() -> None:
    arguments = _parse_arguments()
    warnings.filterwarnings("ignore", "`past_key_values` is deprecated")
    tokenizer, model = _load(
        [arguments.model] if arguments.model else _MODELS, getattr(torch, arguments.dtype)
    )
    model.to(arguments.device)
    prompt = tokenizer(arguments.prompt, return_tensors="pt").input_ids.to(arguments.device)

    def new_cache() -> Any:
        return transformers.StaticCache(
            model.config, max_cache_len=prompt.shape[1] + arguments.tokens
        )

    print("\nEager:", flush=True)
    expected = _generate(model.forward, new_cache(), prompt, arguments.tokens, tokenizer)

    print(
        f"\nCompiling prefill and decode for {arguments.device}, which can take a minute",
        flush=True,
    )
    start = time.perf_counter()
    compiled = torch.compile(model.forward, backend="xopt", options={"dump_dir": arguments.output})
    cache = new_cache()
    compiled(prompt, past_key_values=cache)
    print("  prefill is ready", flush=True)
    token = prompt.new_tensor([expected[:1]])
    report = explain(model.forward, token, past_key_values=cache)
    compiled(token, past_key_values=cache)
    print(f"  decode is ready, after {time.perf_counter() - start:.0f} s in all")

    print("\nxopt:", flush=True)
    actual = _generate(compiled, new_cache(), prompt, arguments.tokens, tokenizer)

    ptx = max(arguments.output.glob("*/kernels.ptx"), key=lambda path: path.stat().st_mtime)
    print(f"\nOne decode step:\n{report}\n\nIts PTX: {ptx.resolve()}")
    if actual == expected:
        print(f"All {len(actual)} tokens are eager's.")
    elif arguments.dtype == "float32":
        sys.exit("The tokens differ from eager's.")
    else:
        print("The tokens differ from eager's: in 16 bits, a rounding can tip a close choice.")


if __name__ == "__main__":
    main()
