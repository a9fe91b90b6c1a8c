"""`torch_xopt.compile`: what is traced when, and what is checked."""

import cProfile
import dataclasses
import types

import pytest
import torch
import torch.nn.functional as F
import transformers

import torch_xopt
from models import build_llama, new_cache
from paged import Batch, Model
from test_fallbacks import layer, misbehave
from torch_xopt import ArgumentError, StateError

pytestmark = pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")


def test_one_trace_serves_profiling_prefill_and_decode(xopt, compilations):
    def ones(rows):
        return torch.ones(rows, 16, device=xopt.device)

    compiled = torch_xopt.compile(layer)
    assert torch.equal(compiled(ones(8), 8, xopt.tensor([], torch.int64)), ones(8) * 50)
    cache = torch.zeros(3, 2, device=xopt.device)
    for rows, prefill in [(5, 5), (1, 0), (2, 1), (4, 0), (100, 30)]:
        expected = torch.cat([ones(prefill) * 75, ones(rows - prefill) * 100])
        assert torch.equal(compiled(ones(rows), prefill, cache), expected)
    assert (cache == 5).all()
    assert (compiled.traces, len(compilations), compiled.report.launches) == (1, 1, 2)


def build_mlp(xopt):
    layers = torch.nn.RMSNorm(32), torch.nn.Linear(32, 48), torch.nn.SiLU(), torch.nn.Linear(48, 32)
    return torch.nn.Sequential(*layers).to(xopt.device)


@pytest.mark.parametrize("first", [0, 1, 6])
def test_every_size_after_warm_up_compiles_nothing(xopt, compilations, first):
    mlp = build_mlp(xopt)

    def f(x, scale):
        return (x + mlp(x)) * scale[:, None], x[..., :16].sum(0)

    compiled = torch_xopt.compile(f)
    for rows in (first, 1, 2, 7, 0, 64, 65, 1, 3, 300):
        arguments = xopt.randn(rows, 32), xopt.randn(rows)
        torch.testing.assert_close(compiled(*arguments), f(*arguments))
        assert ("library matmul" in compiled.report.launched) == (rows not in range(1, 65))
    assert (compiled.traces, len(compilations)) == (1, 1)


def test_no_buckets_leave_the_dynamic_entry(xopt):
    mlp, x = build_mlp(xopt), xopt.randn(2, 32)
    compiled = torch_xopt.compile(mlp, buckets=[])
    torch.testing.assert_close(compiled(x), mlp(x))
    assert "library matmul" in compiled.report.launched


def test_lazy_buckets_are_compiled_on_first_use(xopt, compilations):
    mlp = build_mlp(xopt)
    compiled = torch_xopt.compile(mlp, buckets=[4, 16], lazy_buckets=True)
    for rows, total in [(30, 1), (9, 2), (3, 3), (4, 3), (16, 3)]:
        x = xopt.randn(rows, 32)
        torch.testing.assert_close(compiled(x), mlp(x))
        assert len(compilations) == total
        assert ("library matmul" in compiled.report.launched) == (rows > 16)


@pytest.mark.parametrize("how", ["by name", "on the tensor"])
def test_batch_and_length_both_vary(xopt, how):
    mlp, first = build_mlp(xopt), xopt.randn(3, 5, 32)
    compiled = torch_xopt.compile(mlp, dynamic={"input": [0, 1]} if how == "by name" else None)
    if how == "on the tensor":
        torch._dynamo.mark_dynamic(first, [0, 1])
    for x in (
        first,
        *(xopt.randn(*sizes, 32) for sizes in [(1, 1), (2, 2), (1, 3), (9, 1), (300, 2)]),
    ):
        torch.testing.assert_close(compiled(x), mlp(x))
        assert ("library matmul" in compiled.report.launched) == (x[..., 0].numel() > 64)
    assert compiled.traces == 1


@pytest.mark.parametrize("tokens", [3, 5])
def test_a_bucket_writes_no_padding(xopt, tokens):
    weight = xopt.randn(16, 16)

    def f(x, slots, cache):
        cache[slots] = F.linear(x, weight)

    compiled, cache = torch_xopt.compile(f), xopt.randn(20, 16)
    compiled(xopt.randn(8, 16), xopt.tensor(range(8)), cache)
    x, slots, before = xopt.randn(tokens, 16), xopt.tensor(range(9, 9 + tokens)), cache.clone()
    compiled(x, slots, cache)
    assert (cache != before).any(1).nonzero().flatten().tolist() == slots.tolist()
    torch.testing.assert_close(cache[slots], F.linear(x, weight))


def test_a_paged_layer_is_traced_once(xopt):
    def f(q, k, v, keys, values, slots, table, starts, lengths):
        return torch.ops.xopt.unified_attention(
            q, k, v, keys, values, slots, table, starts, lengths
        )

    marks = {name: [0] for name in ("q", "keys", "values", "starts", "lengths")} | {"table": [0, 1]}
    compiled = torch_xopt.compile(f, dynamic=marks)
    for requests in ([(9, 9), (1, 30)], [(1, 400)], [(1, 3), (1, 9), (2, 2)]):
        batch = Batch(xopt, Model(), requests)
        batch.check(compiled(*batch.arguments))
    assert compiled.traces == 1


def test_each_branch_on_a_size_has_its_trace(xopt):
    compiled = torch_xopt.compile(lambda x: x + 1 if x.shape[0] > 1 else x - 1)
    for rows, expected in [(8, 1), (1, -1), (5, 1), (0, -1), (1, -1)]:
        assert compiled(torch.zeros(rows, device=xopt.device)).tolist() == [expected] * rows
    assert compiled.traces == 2


@pytest.mark.parametrize("order", [(8, 1), (1, 8)])
def test_squeeze_and_broadcasting_notice_a_size_of_1(xopt, order):
    def f(x, bias):
        return (x + bias).squeeze()

    compiled = torch_xopt.compile(f)
    for rows in order:
        arguments = xopt.randn(rows, 4), xopt.randn(1, 4)
        torch.testing.assert_close(compiled(*arguments), f(*arguments))


SENSITIVE = {
    "differences": lambda x: x[1:] - x[:-1],
    "the first row": lambda x: x + x[:1],
    "the last row": lambda x: (x * 2)[-1:] + 1,
    "a copy of a row": lambda x: x[:1].copy_(x.flip(0)[:1]),
    "a row that is clamped": lambda x: x + x[:2][-1:],
    "the maximum": lambda x: x.amax(0),
    "softmax": lambda x: (x @ x.T).softmax(-1) @ x,
    "pieces": lambda x: x.split(2)[0] + len(x),
    "a fixed partner": lambda x: x + x.new_ones(3, 4),
    "a fixed condition": lambda x: torch.where(x.new_ones(3, 4) > 0, x, 0),
    "fixed indices": lambda x: x.new_zeros(5, 4).index_put((torch.arange(3, device=x.device),), x),
}


@pytest.mark.parametrize("first", [0, 1, 3])
@pytest.mark.parametrize("name", SENSITIVE)
def test_sizes_0_and_1_give_what_eager_gives(xopt, name, first):
    compiled = torch_xopt.compile(SENSITIVE[name], buckets=[])
    for rows in (first, 3, 0, 1, 2):
        x = xopt.randn(rows, 4)
        try:
            expected = SENSITIVE[name](x.clone())
        except (IndexError, RuntimeError):
            with pytest.raises((IndexError, RuntimeError)):
                compiled(x)
        else:
            torch.testing.assert_close(compiled(x), expected)


def test_an_optional_argument_and_other_python_values(xopt):
    def f(x, bias=None, *, factor=1.0, mode="add"):
        x = x * factor
        return x if bias is None else x + bias if mode == "add" else x - bias

    compiled, x, bias = torch_xopt.compile(f), xopt.randn(3), xopt.randn(3)
    calls = [{"bias": None}, {"bias": bias}, {"bias": None}, {"bias": bias, "mode": "sub"}]
    for kwargs in [*calls, {"factor": 0.0}, {"factor": -0.0}, {"factor": 2.5}, {}]:
        actual, expected = compiled(x, **kwargs), f(x, **kwargs)
        assert torch.equal(actual, expected)
        assert torch.equal(actual.signbit(), expected.signbit())
    assert compiled.traces == 7


def test_code_that_asks_whether_a_number_is_an_int_gets_one(xopt):
    def f(x, keep):
        return x[:, slice(-keep, None) if isinstance(keep, int) else keep] * 2

    compiled, x = torch_xopt.compile(f), xopt.randn(2, 5)
    for keep in (1, 3):
        assert torch.equal(compiled(x, keep), f(x, keep))


@dataclasses.dataclass(slots=True)
class Options:
    scale: float
    total: torch.Tensor


def test_nested_arguments_and_results(xopt):
    def f(pair, named, options):
        options.total += 1
        y = pair[0] * options.scale + named["b"][0]
        return {"y": [y, y[:, 1:]], "same": pair[1], "rows": y.shape[0], "options": options}, "text"

    compiled, total = torch_xopt.compile(f), xopt.tensor(0)
    for rows, scale in [(3, 2.0), (5, 2.0), (5, 3.0)]:
        x, b, options = xopt.randn(rows, 4), xopt.randn(rows, 4), Options(scale, total)
        result, text = compiled((x, b), {"b": [x]}, options)
        torch.testing.assert_close(result["y"], [y := x * scale + x, y[:, 1:]])
        assert result["y"][1].data_ptr() == result["y"][0].data_ptr() + 4
        assert (result["same"] is b, result["options"] is options) == (True, True)
        assert (result["rows"], text) == (rows, "text")
    assert (total.item(), compiled.traces) == (3, 2)
    # The two uses of `x` were one input.
    torch.testing.assert_close(compiled((x, b), {"b": [b]}, options)[0]["y"][0], x * scale + b)


def test_expanded_strided_and_misaligned_arguments(xopt):
    def f(x, y):
        return y.add_(x).sum(1)

    compiled = torch_xopt.compile(f)
    for x in (
        xopt.randn(6, 8),
        xopt.randn(8).expand(6, 8),
        xopt.randn(8, 6).T,
        xopt.randn(6, 16)[:, ::2],
    ):
        for start in (0, 1, 0):
            memory = xopt.randn(49)
            y = memory[start : start + 48].view(6, 8)
            expected = y + x
            torch.testing.assert_close((compiled(x, y), y), (expected.sum(1), expected))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (torch.Tensor.half, "expected torch.float32, found torch.float16"),
        (lambda x: x[0], "expected rank 2, found rank 1"),
        (lambda x: x[:, :3], r"expected sizes \[any, 4\], found sizes \[5, 3\]"),
        (lambda x: x.to("meta"), "expected (cpu|cuda:0), found meta"),
    ],
)
def test_a_wrong_argument_is_named(xopt, change, message):
    compiled, x = torch_xopt.compile(lambda batch: batch["x"] + 1), xopt.randn(5, 4)
    compiled({"x": x})
    with pytest.raises(ArgumentError, match=rf"argument 'batch\['x'\]': {message}"):
        compiled({"x": change(x)})
    assert torch.equal(compiled({"x": x}), x + 1)


def test_a_cache_that_python_looks_at_is_checked(xopt):
    def f(x, cache):
        return layer(x, 0, cache) if cache.numel() else x * 0

    compiled, x = torch_xopt.compile(f), torch.ones(2, 4, device=xopt.device)
    assert (compiled(x, xopt.tensor([], torch.int64)) == 0).all()
    assert (compiled(x, xopt.randn(3, 2)) == 100).all()


def test_an_opaque_op_is_held_to_its_fake(xopt):
    compiled = torch_xopt.compile(lambda x, other: x + misbehave(other, "transposed"))
    compiled(xopt.randn(3, 2, 4), xopt.randn(2, 4))
    with pytest.raises(RuntimeError, match=r"misbehave.*\(2, 5\).*promised.*\(2, 4\)"):
        compiled(xopt.randn(3, 2, 4), xopt.randn(2, 5))


FACTOR = 2
CALLS = []


def test_weights_and_settings_are_read_at_each_call(xopt, monkeypatch):
    mlp, x = build_mlp(xopt), xopt.randn(2, 32)

    def f(x):
        return mlp(x) * FACTOR

    def replace_weight():
        mlp[1].weight = torch.nn.Parameter(xopt.randn(48, 32) / 6)

    compiled = torch_xopt.compile(f)
    for change, traces in [
        (lambda: None, 1),
        (lambda: mlp[1].bias.add_(1), 1),
        (replace_weight, 1),
        (lambda: setattr(mlp[0], "eps", 0.5), 2),
        (lambda: monkeypatch.setitem(globals(), "FACTOR", 3), 3),
        (lambda: mlp.append(torch.nn.ReLU()), 4),
        (lambda: mlp.__setitem__(2, torch.nn.Tanh()), 5),
    ]:
        change()
        torch.testing.assert_close(compiled(x), f(x))
        assert compiled.traces == traces


class Counter:
    instances = 0

    def __init__(self):
        self.steps = 0

    def count(self, x):
        self.steps += 1
        return x + self.steps

    def count_in_class(self, x):
        type(self).instances += 1
        return x + 1

    def keep(self, x):
        self.last = x * 2
        return x + 1


def log(x):
    CALLS.append(1)
    return x + 1


def make_counter():
    total = 0

    def count(x):
        nonlocal total
        total += 1
        return x * total

    return count


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (Counter().count, "steps"),
        (Counter().count_in_class, "Counter.instances"),
        (Counter().keep, "last"),
        (lambda x: log(x), r"CALLS\[1\]"),
        (make_counter(), "total"),
    ],
)
def test_changing_python_state_is_refused_by_name(xopt, function, name):
    with pytest.raises(StateError, match=f"Python state '{name}'"):
        torch_xopt.compile(function)(xopt.randn(2))
    assert (CALLS, Counter.instances) == ([], 0)
    assert vars(getattr(function, "__self__", Counter())) == {"steps": 0}


def test_state_that_is_set_once_runs_once_in_pytorch(xopt, caplog):
    state = types.SimpleNamespace(total=None)

    def f(x):
        if state.total is None:
            state.total = torch.zeros_like(x)
        return state.total.add_(x) * 1

    compiled, x = torch_xopt.compile(f), xopt.tensor([1.0])
    assert [compiled(x).item() for _ in range(4)] == [1, 2, 3, 4]
    assert len(xopt.ran) == 3
    assert "'state.total', but only once" in caplog.text


def test_a_llama_decodes_with_five_launches_a_layer(xopt):
    model, tokens = build_llama(xopt.device), xopt.randint(0, 256, 1, 12)
    compiled = torch_xopt.compile(model, dynamic={"input_ids": [1]})
    caches = new_cache(model), new_cache(model)
    for step in (x.clone() for x in tokens.split([7, 1, 1, 2, 1], 1)):
        actual, expected = (
            f(step, past_key_values=x) for f, x in zip((compiled, model), caches, strict=True)
        )
        torch.testing.assert_close(actual.logits, expected.logits)
        assert actual.past_key_values is caches[0]
    report = compiled.report
    # transformers branches on whether there is more than one query.
    assert (compiled.traces, report.fallbacks, report.copies) == (2, [], [])
    assert report.launches <= 5 * 2 + 4


def test_mistral_s_python_counter_is_refused(xopt):
    model = build_llama(xopt.device, kind="mistral", sliding_window=4)
    cache, token = new_cache(model), xopt.randint(0, 256, 1, 1)
    with pytest.raises(StateError, match=r"'past_key_values\.layers\[0\]\.cumulative_length"):
        torch_xopt.compile(model)(token, past_key_values=cache)
    assert cache.get_seq_length() == 0


def test_a_cache_that_grows_is_refused(xopt):
    model = build_llama(xopt.device)
    with pytest.raises(StateError, match=r"'past_key_values\.layers\[0\]\.keys'"):
        torch_xopt.compile(model)(
            xopt.randint(0, 256, 1, 3),
            past_key_values=transformers.DynamicCache(config=model.config),
        )


def test_a_list_argument_that_changes_is_refused(xopt):
    with pytest.raises(StateError, match=r"'seen\[0\]'"):
        torch_xopt.compile(lambda x, seen: seen.append(x + 1))(xopt.randn(2), [])


def test_autocast_gets_a_trace_of_its_own(xopt):
    linear, x = torch.nn.Linear(8, 8).to(xopt.device), xopt.randn(2, 8)
    compiled = torch_xopt.compile(linear)
    for enabled in (False, True, False):
        with torch.autocast(xopt.device.type, torch.bfloat16, enabled):
            torch.testing.assert_close(compiled(x), linear(x))
    assert compiled.traces == 2


def test_tracing_again_for_the_same_call_adds_nothing(xopt):
    compiled = torch_xopt.compile(lambda x: x + 1)
    with cProfile.Profile():
        for rows in (2, 3):
            compiled.trace(xopt.randn(rows))
    assert compiled.traces == 1


def test_compiled_functions_nest(xopt):
    inner, x = torch_xopt.compile(lambda x: x * 2), xopt.randn(3)
    for outer in (torch_xopt.compile, lambda f: torch.compile(f, backend="xopt", fullgraph=True)):
        assert torch.equal(outer(lambda x: inner(x) + 1)(x), x * 2 + 1)
    assert (inner.traces, [x.launches for x in xopt.ran]) == (0, [1, 1])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"buckets": [4, 0]}, r"positive sizes, found \[4, 0\]"),
        ({"dynamic": {"y": [0]}}, "names 'y', which is not an argument"),
        ({"dynamic": {"x": [1]}}, r"\[1\] for 'x', whose rank is 1"),
    ],
)
def test_bad_settings_are_named(xopt, settings, message):
    with pytest.raises(ValueError, match=message):
        torch_xopt.compile(lambda x: x + 1, **settings)(xopt.randn(3))
