"""A decode step takes five launches a layer, however the model is written."""

import copy
import functools

import pytest
import torch
from styles import Fast, Paged
from transformers import StaticCache

import torch_xopt
from models import build_llama

pytestmark = pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")

LENGTH = 32
STYLES = {"gpt-fast": Fast, "vllm": Paged, "int8": functools.partial(Fast, int8=True)}


def build(device, kind, layers):
    settings = {"head_dim": 16, "pad_token_id": 0}
    if kind in ("gpt2", "gpt_neox"):
        settings = {"num_key_value_heads": 4}
    attention = "eager" if kind == "gemma2" else "sdpa"
    return build_llama(device, torch.float32, layers, attention, kind, **settings)


def prepare(model, style, prompts):
    """The step after the prompts, with its arguments."""
    batch, length = prompts.shape
    positions = torch.arange(length, device=prompts.device)
    token = prompts[:, -1:].clone()
    if style != "transformers":
        model = STYLES[style](model, batch, LENGTH)
        model(prompts[:, :-1], positions[:-1])
        return model, token, positions[-1:].clone()
    cache = StaticCache(model.config, max_cache_len=LENGTH)
    model(prompts[:, :-1], past_key_values=cache)
    return lambda token, cache: model(token, past_key_values=cache).logits[:, -1], token, cache


CASES = [
    ("llama", "transformers", 33),
    ("qwen2", "transformers", 1),
    ("qwen3", "transformers", 1),
    ("qwen3", "transformers", 8),
    ("gemma2", "transformers", 1),
    ("gemma3_text", "transformers", 5),
    ("olmo2", "transformers", 1),
    ("gpt2", "transformers", 1),
    ("gpt_neox", "transformers", 2),
    ("llama", "gpt-fast", 1),
    ("qwen3", "gpt-fast", 4),
    ("qwen3", "vllm", 1),
    ("qwen2", "vllm", 9),
    ("llama", "int8", 1),
    ("qwen3", "int8", 16),
]


@pytest.mark.parametrize(("kind", "style", "batch"), CASES)
def test_a_layer_takes_five_launches_and_no_kernel_of_its_own(xopt, kind, style, batch):
    prompts = xopt.randint(1, 256, batch, 6)
    # Gemma has two kinds of layer.
    shallow, deep = (build(xopt.device, kind, layers) for layers in (3, 5))
    step, *arguments = prepare(shallow, style, prompts)
    expected = copy.deepcopy(step)(*copy.deepcopy(arguments))
    xopt.ran.clear()
    actual = torch.compile(step, backend="xopt", fullgraph=True)(*arguments)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)

    (report,) = xopt.ran
    deeper = torch_xopt.explain(*prepare(deep, style, prompts))
    assert (report.copies, report.fallbacks) == ([], [])
    assert "library matmul" not in report.launched
    assert report.launches <= 5 * 3 + 6
    assert (deeper.launches, deeper.kernels) == (report.launches + 5 * 2, report.kernels)


@pytest.mark.parametrize("style", ["gpt-fast", "vllm"])
def test_the_styles_are_the_same_model(xopt, style):
    model, prompts = build(xopt.device, "qwen3", 2), xopt.randint(1, 256, 2, 6)
    step, *arguments = prepare(model, style, prompts)
    torch.testing.assert_close(step(*arguments), model(prompts).logits[:, -1])


@pytest.mark.parametrize(
    ("kind", "style", "batch"), [("qwen3", "transformers", 1), ("llama", "vllm", 12)]
)
def test_bf16_is_as_close_to_f32_as_eager_and_repeats_exactly(xopt, kind, style, batch):
    model = build(xopt.device, kind, 2).bfloat16()
    prompts = xopt.randint(1, 256, 12 // batch, batch, 9)

    def run(model, wrap=lambda step: step):
        steps = [prepare(model, style, prompt) for prompt in prompts]
        return torch.stack([wrap(step)(*arguments) for step, *arguments in steps])

    compile_step = functools.partial(torch.compile, backend="xopt", fullgraph=True)
    ours, eager = run(model, compile_step), run(model)
    assert torch.equal(run(model, compile_step), ours)
    assert xopt.ran[-1].launches > 5 * 2
    exact = run(model.float())
    assert (ours - exact).norm() < 1.1 * (eager - exact).norm()


@pytest.mark.parametrize(
    ("kind", "style"), [("llama", "transformers"), ("qwen3", "transformers"), ("qwen3", "vllm")]
)
def test_a_prompt_takes_one_launch_between_any_two_library_calls(xopt, kind, style):
    model, prompt = build(xopt.device, kind, 3), xopt.randint(1, 256, 1, 80)
    if style == "vllm":
        step, arguments = Paged(model, 1, 80), (prompt, torch.arange(80, device=xopt.device))
    else:
        step, arguments = lambda prompt: model(prompt, use_cache=True).logits, (prompt,)
    actual = torch.compile(step, backend="xopt", fullgraph=True)(*arguments)
    (report,) = xopt.ran
    torch.testing.assert_close(actual, step(*arguments), rtol=1e-4, atol=1e-4)
    marks = "".join(
        " " if name.startswith(("library", "attention", "matvec")) else "x"
        for name in report.launched
    )
    # The first layer comes with what all layers share.
    later = marks[[name.startswith("attention") for name in report.launched].index(True) :]
    assert set(later.split()) == {"x"}, report
