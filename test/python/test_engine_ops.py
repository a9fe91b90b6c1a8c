"""vLLM's fused ops, and `torch.ops.xopt`. The references here are written apart from both."""

import types

import pytest
import torch
import torch.nn.functional as F

import torch_xopt  # noqa: F401 (it registers torch.ops.xopt)


def rms_norm(result, input, weight, epsilon):
    normed = F.rms_norm(input.float(), input.shape[-1:], eps=epsilon).to(input.dtype)
    result.copy_(normed if weight is None else normed * weight)


def fused_add_rms_norm(input, residual, weight, epsilon):
    rms_norm(input, residual.add_(input), weight, epsilon)


def rotary_embedding(positions, query, key, head_size, cos_sin_cache, is_neox):
    half = cos_sin_cache.shape[1] // 2
    cos, sin = cos_sin_cache[positions].float().unsqueeze(-2).split(half, -1)
    for tensor in (query, key) if key is not None else (query,):
        heads = tensor.view(*positions.shape, -1, head_size)[..., : 2 * half]
        a, b = (
            (heads[..., :half], heads[..., half:])
            if is_neox
            else (heads[..., ::2], heads[..., 1::2])
        )
        rotated = a * cos - b * sin, b * cos + a * sin
        a[:], b[:] = rotated


def gated(activation):
    def function(out, input):
        gate, up = input.chunk(2, -1)
        out.copy_(activation(gate) * up)

    return function


def reshape_and_cache_flash(key, value, key_cache, value_cache, slots, dtype, k_scale, v_scale):
    for token, slot in enumerate(slots.tolist()):
        if slot >= 0:
            place = divmod(slot, key_cache.shape[1])
            key_cache[place], value_cache[place] = key[token], value[token]


OPS = {
    "rms_norm(Tensor! result, Tensor input, Tensor? weight, float epsilon)": rms_norm,
    "fused_add_rms_norm(Tensor! input, Tensor! residual, Tensor? weight, "
    "float epsilon)": fused_add_rms_norm,
    "rotary_embedding(Tensor positions, Tensor! query, Tensor!? key, int head_size, "
    "Tensor cos_sin_cache, bool is_neox)": rotary_embedding,
    "silu_and_mul(Tensor! result, Tensor input)": gated(F.silu),
    "gelu_and_mul(Tensor! out, Tensor input)": gated(F.gelu),
    "gelu_tanh_and_mul(Tensor! out, Tensor input)": gated(lambda x: F.gelu(x, approximate="tanh")),
    "reshape_and_cache_flash(Tensor key, Tensor value, Tensor! key_cache, Tensor! value_cache, "
    "Tensor slot_mapping, str kv_cache_dtype, "
    "Tensor k_scale, Tensor v_scale)": reshape_and_cache_flash,
}


@pytest.fixture
def define():
    """Defines ops for one test, and returns them by name."""
    libraries = []

    def define_all(namespace, ops=OPS, respell=lambda schema: schema):
        defined = {}
        for schema, function in ops.items():
            name = schema.split("(")[0]
            owner = f"{namespace}_cache_ops" if "cache_flash" in name else namespace
            libraries.append(torch.library.Library(owner, "FRAGMENT"))
            libraries[-1].define(f"{respell(schema)} -> ()")
            libraries[-1].impl(name, function, "CompositeExplicitAutograd")
            libraries[-1].impl(name, lambda *args: None, "Meta")
            defined[name] = getattr(getattr(torch.ops, owner), name)
        return types.SimpleNamespace(**defined)

    yield define_all
    for library in libraries:
        library._destroy()


def make_layer(ops, attend):
    def layer(x, residual, positions, slots, cache, table, norm, qkv, output, gate_up, down, scale):
        ops.fused_add_rms_norm(x, residual, norm, 1e-5)
        q, k, v = F.linear(x, qkv).split([64, 32, 32], -1)
        ops.rotary_embedding(positions, q, k, 16, table, True)
        q, k, v = (part.view(len(x), -1, 16) for part in (q, k, v))
        ops.reshape_and_cache_flash(k, v, cache[0], cache[1], slots, "auto", scale, scale)
        x = F.linear(attend(q, k, v).flatten(1), output)
        ops.fused_add_rms_norm(x, residual, norm, 1e-5)
        hidden = x.new_empty(len(x), 96)
        ops.silu_and_mul(hidden, F.linear(x, gate_up))
        return F.linear(hidden, down)

    return layer


def make_arguments(xopt, tokens):
    weights = [xopt.randn(*sizes) / 8 for sizes in [(128, 64), (64, 64), (192, 64), (64, 96)]]
    activations = xopt.randn(tokens, 64), xopt.randn(tokens, 64)
    places = xopt.randint(0, 32, tokens), xopt.tensor([5, -1, 17, 2, 40, 9, 63][:tokens])
    tables = xopt.randn(2, 16, 4, 2, 16), xopt.randn(32, 16), xopt.randn(64)
    return *activations, *places, *tables, *weights, xopt.tensor(1.0)


def mix(q, k, v):
    return q * torch.cat([k, v], 1)


@torch.library.custom_op("xopt_test::mix", mutates_args=[])
def opaque_mix(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    assert len(q) == 1 or q.stride(0) == k.stride(0) == v.stride(0) == 128
    return mix(q, k, v)


opaque_mix.register_fake(lambda q, k, v: q.new_empty(q.shape))


@pytest.mark.parametrize(("tokens", "dynamic"), [(1, False), (7, True)])
@pytest.mark.parametrize("namespace", ["_C", "renamed"])
def test_a_layer_has_no_copy(xopt, define, both_forms, namespace, tokens, dynamic):
    layer = make_layer(define(namespace), opaque_mix)
    names = ["fused_add_rms_norm", "rotary_embedding", "reshape_and_cache_flash", "mix"]
    names += ["fused_add_rms_norm", "silu_and_mul"]
    owners = {"mix": "xopt_test", "reshape_and_cache_flash": "renamed_cache_ops"}
    fallbacks = [
        f"{owners.get(x, namespace)}.{x}.default" for x in names if namespace != "_C" or x == "mix"
    ]
    report = xopt.check(layer, *make_arguments(xopt, tokens), dynamic=dynamic, fallbacks=fallbacks)
    assert report.copies == []
    if namespace == "renamed":
        assert report.launches == 4


def test_the_plan_does_not_depend_on_the_mode_or_the_form(xopt, define, both_modes, both_forms):
    report = xopt.check(make_layer(define("_C"), lambda q, k, v: q), *make_arguments(xopt, 1))
    assert report.copies == []
    assert any("matvec" in name and "rotary" in name for name in report.launched)
    assert any("matvec" in name and "silu_and_mul" in name for name in report.launched)


def test_the_older_spellings(xopt, define):
    def respell(schema):
        return (
            schema.replace("result", "out")
            .replace("?", "")
            .replace("Tensor k_scale, Tensor", "float k_scale, float")
        )

    ops = define("_C", respell=respell)

    def f(x, *rest):
        normed = torch.empty_like(x)
        ops.rms_norm(normed, x, rest[5], 1e-5)
        return make_layer(ops, mix)(normed, *rest, 1.0)

    assert xopt.check(f, *make_arguments(xopt, 3)[:-1]).copies == []


@pytest.mark.parametrize(
    "arguments",
    [
        "Tensor! result, Tensor! input",
        "Tensor! input, Tensor result",
        "Tensor! result, Tensor input, int n=0",
    ],
)
def test_another_schema_stays_opaque(xopt, define, arguments):
    ops = define("_C", {f"silu_and_mul({arguments})": lambda out, x: out.fill_(7) and None})
    fallbacks = ["_C.silu_and_mul.default"]
    xopt.check(
        lambda out, x: ops.silu_and_mul(out, x), xopt.randn(1), xopt.randn(2), fallbacks=fallbacks
    )


def test_a_quantized_cache_stays_opaque(xopt, define):
    ops = define("_C")

    def f(k, cache, slots, scale):
        ops.reshape_and_cache_flash(k, k, cache[0], cache[1], slots, "fp8", scale, scale)

    arguments = xopt.randn(1, 2, 8), xopt.randn(2, 3, 4, 2, 8), xopt.tensor([5]), xopt.tensor(1.0)
    report = xopt.check(f, *arguments, fallbacks=["_C_cache_ops.reshape_and_cache_flash.default"])
    assert (report.launches, report.fallbacks[0].reason) == (0, "xopt does not quantize to fp8")


def check_public(xopt, name, *args):
    """The op is like its reference in eager, and when compiled."""
    reference = next(function for schema, function in OPS.items() if schema.startswith(f"{name}("))
    op = getattr(torch.ops.xopt, name)
    ours, theirs = ([x.clone() if torch.is_tensor(x) else x for x in args] for _ in range(2))
    op(*ours)
    reference(*theirs)
    torch.testing.assert_close(
        *([x for x in each if torch.is_tensor(x)] for each in (ours, theirs))
    )
    report = xopt.check(lambda *args: op(*args), *args)
    assert report.copies == []
    return report


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_public_norms_and_activations_are_one_kernel(xopt, dtype):
    x, y, w, wide = (
        xopt.randn(*sizes, dtype=dtype) for sizes in [(2, 5, 64), (2, 5, 64), (64,), (2, 5, 128)]
    )
    for weight in (w, None):
        assert check_public(xopt, "rms_norm", y, x, weight, 1e-5).launched == ["rows_rms_norm_0"]
        assert check_public(xopt, "fused_add_rms_norm", x, y, weight, 1e-5).launched == [
            "rows_rms_norm_0"
        ]
    assert check_public(xopt, "silu_and_mul", y, wide).launched == ["map_silu_and_mul_0"]
    assert check_public(xopt, "gelu_and_mul", y, wide).launches == 1
    assert check_public(xopt, "gelu_tanh_and_mul", y, wide).launches == 1


@pytest.mark.parametrize("is_neox", [True, False])
@pytest.mark.parametrize(("tokens", "width", "has_key"), [((37,), 32, True), ((2, 3), 12, False)])
def test_public_rotary(xopt, is_neox, tokens, width, has_key):
    query = xopt.randn(*tokens, 4, 32, dtype=torch.float16)
    key = xopt.randn(*tokens, 64, dtype=torch.float16) if has_key else None
    table = xopt.randn(50, width, dtype=torch.float16)
    report = check_public(
        xopt, "rotary_embedding", xopt.randint(0, 50, *tokens), query, key, 32, table, is_neox
    )
    assert any("rotary_embedding" in name for name in report.launched)


def test_public_cache_writes_skip_negative_slots_and_padding(xopt):
    rows, caches = (
        [xopt.randn(4, 2, 8) for _ in range(2)],
        [xopt.randn(3, 4, 2, 8) for _ in range(2)],
    )
    one = xopt.tensor(1.0)
    slots = xopt.tensor([11, -1, 4])
    assert (
        check_public(
            xopt, "reshape_and_cache_flash", *rows, *caches, slots, "auto", one, one
        ).launches
        == 1
    )


@pytest.mark.parametrize("wrap", [lambda f: f, torch.compile(backend="xopt")])
def test_wrong_sizes_are_named(xopt, wrap):
    with pytest.raises(Exception, match=r"expected weight to have sizes \[8\], found \[1\]"):
        wrap(lambda x, w: torch.ops.xopt.rms_norm(x, x, w, 0.1))(xopt.randn(2, 8), xopt.randn(1))
