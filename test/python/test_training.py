"""Forward and backward graphs."""

import copy
import weakref

import pytest
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from transformers import GPT2Config, GPT2LMHeadModel

from harness import EXACT
from torch_xopt.host import Host


@pytest.fixture(autouse=True)
def _with_gradients(_fresh_state):
    with torch.enable_grad():
        yield


def differentiate(function, *args):
    """The result, and the gradients for a tangent that does not depend on the seed."""
    result = function(*args)
    tangent = torch.arange(result.numel(), device=result.device).cos().view(result.shape)
    wanted = [x for x in args if isinstance(x, torch.Tensor) and x.requires_grad]
    return result, torch.autograd.grad(result, wanted, tangent.to(result.dtype))


def find_saved(function, *args):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        function(*args)
    return saved


def rotate(x, cos, sin):
    half = x.shape[-1] // 2
    return x * cos + torch.cat([-x[..., half:], x[..., :half]], -1) * sin


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_rotary_embedding_is_one_kernel_each_way(xopt, dtype):
    x = xopt.randn(2, 4, 9, 32, dtype=dtype).requires_grad_()
    args = x, xopt.randn(9, 32, dtype=dtype), xopt.randn(9, 32, dtype=dtype)
    actual = differentiate(torch.compile(rotate, backend="xopt"), *args)
    torch.testing.assert_close(actual, differentiate(rotate, *args), **EXACT)
    assert [(x.launches, x.fallbacks) for x in xopt.ran] == [(1, [])] * 2


def test_cheap_values_are_computed_again(xopt):
    def f(x):
        return x.cos().cos().cos()

    x = xopt.randn(64).requires_grad_()
    compiled = torch.compile(f, backend="xopt")
    assert (len(find_saved(compiled, x)), len(find_saved(f, x))) == (1, 3)
    torch.testing.assert_close(differentiate(compiled, x), differentiate(f, x))


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_backward_is_compiled_when_it_is_first_needed(xopt, compilations, dynamic):
    compiled = torch.compile(lambda x: x.sin().sum(0), backend="xopt", dynamic=dynamic)
    x = xopt.randn(5, 7).requires_grad_()
    results = [compiled(x) for _ in range(2)]
    assert len(compilations) == 1
    for result in results:
        result.sum().backward()
    assert len(compilations) == 2
    torch.testing.assert_close(x.grad, 2 * x.cos())


def test_saved_tensors_survive_other_calls(xopt):
    def f(x, w):
        return functional.linear(functional.linear(x, w).tanh(), w).sin().sum()

    w = (xopt.randn(16, 16) / 4).requires_grad_()
    batches = [xopt.randn(rows, 16) for rows in (3, 3, 3, 9, 2, 9)]

    def run(function):
        losses = [function(x, w) for x in batches]
        return [torch.autograd.grad(losses[i], w, retain_graph=True) for i in (4, 0, 5, 1, 3, 0, 2)]

    torch.testing.assert_close(run(torch.compile(f, backend="xopt")), run(f))
    assert len(xopt.ran) == 13


@pytest.mark.parametrize("uses", ["old", "new"])
def test_a_saved_value_survives_updates_of_its_buffer(xopt, uses):
    def f(x, state):
        old = state.clone()
        state.add_(x.detach() @ x.detach())
        return x * (old if uses == "old" else state.clone())

    def run(function):
        torch.manual_seed(0)
        x, state = xopt.randn(8, 8).requires_grad_(), xopt.randn(8, 8)
        results = [function(x, state) for _ in range(2)]
        return state, [torch.autograd.grad(each.sum(), x) for each in results]

    torch.testing.assert_close(run(torch.compile(f, backend="xopt")), run(f))
    assert len(xopt.ran) == 4


def test_each_saved_tensor_is_freed_after_its_last_use(xopt, monkeypatch):
    if xopt.device.type != "cpu":
        pytest.skip("it looks on at each product, which on a GPU does not reach Python")

    def f(x, w):
        for _ in range(4):
            x = (x @ w).sin()
        return x.sum()

    x, w = xopt.randn(8, 8), xopt.randn(8, 8).requires_grad_()
    # As for a large step, which has no workspace.
    loss = torch.compile(f, backend="xopt", options={"cuda_graphs": False, "matmul_rows": 0})(x, w)
    storages = (each.untyped_storage() for each in loss.grad_fn.saved_tensors)
    saved = [weakref.ref(s) for s in storages if s.data_ptr() not in (x.data_ptr(), w.data_ptr())]
    alive, multiply = [], Host.matmul

    def count(*args):
        alive.append(sum(each() is not None for each in saved))
        multiply(*args)

    monkeypatch.setattr(Host, "matmul", count)
    loss.backward()
    # One goes before each product.
    assert (len(saved), alive) == (7, [6, 5, 4, 3, 2, 1, 0])


def test_checkpointing_draws_the_same_numbers_again(xopt):
    def f(x):
        return checkpoint(lambda x: functional.dropout(x, 0.5) * 3, x, use_reentrant=False)

    x = torch.ones(200, device=xopt.device, requires_grad=True)
    result = torch.compile(f, backend="xopt", fullgraph=True)(x)
    result.sum().backward()
    assert set(result.tolist()) == {0, 6}
    assert torch.equal(x.grad, result)
    assert all(report.launches for report in xopt.ran)


def test_a_small_gpt_follows_eager_s_loss_curve(xopt):
    config = GPT2Config(
        vocab_size=32,
        n_positions=16,
        n_embd=32,
        n_layer=2,
        n_head=2,
        resid_pdrop=0,
        embd_pdrop=0,
        attn_pdrop=0,
        use_cache=False,
    )
    eager = GPT2LMHeadModel(config).to(xopt.device)
    eager.loss_type = "ForCausalLM"
    compiled = copy.deepcopy(eager)
    compiled.compile(backend="xopt", fullgraph=True)
    batches = (xopt.randint(0, 32, 50, 4, 1) + torch.arange(12, device=xopt.device) * 3) % 32

    def train(model):
        optimizer, losses = torch.optim.AdamW(model.parameters(), lr=3e-3), []
        for tokens in batches:
            losses.append(model(tokens, labels=tokens).loss)
            losses[-1].backward()
            optimizer.step()
            optimizer.zero_grad()
        return torch.stack(losses).detach()

    actual, expected = train(compiled), train(eager)
    assert expected[-1] < expected[0] / 3
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=0)
    assert len(xopt.ran) == 100
    assert all(set(report.launched) - {"library matmul"} for report in xopt.ran)
