import copy
import os
import random

import pytest
import torch

import torch_xopt
from paged import Batch, Model, assert_attends, attend

unified_attention = torch.ops.xopt.unified_attention
BF16, F16 = torch.bfloat16, torch.float16
# A prompt, a decode step, a request of no tokens, a chunk, and one with rows but no length.
MIXED = [(21, 21), (1, 9), (0, 0), (2, 40), (2, 0)]


def compile_op(model, **options):
    def attention(*tensors):
        return unified_attention(*tensors, *model.settings)

    return torch.compile(attention, backend="xopt", fullgraph=True, dynamic=False, options=options)


def assert_ran_alone(xopt):
    """One kernel stores the keys and values, and one attends."""
    report = xopt.ran[-1]
    assert (report.fallbacks, report.copies) == ([], [])
    assert [name.split("_")[0] for name in report.launched] == ["map", "attention"]


def run(xopt, model, requests, padding=0, function=None):
    batch = Batch(xopt, model, requests, padding)
    if function:
        batch.check(function(*batch.arguments))
    else:
        batch.check(unified_attention(*batch.arguments, *model.settings))
    assert_ran_alone(xopt)


def draw_requests(rng):
    def draw():
        count = rng.choice([0, 1, 1, 1, 2, 5, rng.randint(1, 150)])
        return count, count + rng.choice([0, 0, rng.randint(0, 70), rng.randint(0, 1400)])

    return [draw() for _ in range(rng.randint(1, 4))]


@pytest.mark.parametrize("seed", range(int(os.environ.get("XOPT_ATTENTION_SEEDS", "9"))))
def test_random_models_and_batches(xopt, seed):
    rng = random.Random(seed)
    model = Model(
        dtype=[torch.float32, F16, BF16][seed % 3],
        kv_heads=rng.choice([1, 2, 3]),
        group=rng.choice([1, 2, 3, 4, 7, 20]),
        head_size=8 * rng.randint(1, 32),
        page_size=rng.choice([1, 3, 16, 16, 48, 256]),
        scale=rng.choice([None, 0.05, -0.1]),
        window=rng.choice([None, 1, rng.randint(2, 400)]),
        softcap=rng.choice([None, 1.5, 30.0]),
    )
    for _ in range(3):
        run(xopt, model, draw_requests(rng), padding=rng.choice([0, 3]))


@pytest.mark.parametrize(
    "model",
    [
        Model(BF16, head_size=128, group=4),
        Model(F16, head_size=64, group=3, page_size=8, window=150, softcap=5.0),
        Model(BF16, kv_heads=1, head_size=64, page_size=256),
    ],
)
def test_wgmma(xopt, model, tmp_path):
    if xopt.device.type == "cuda" and torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("it needs sm_90a")
    requests = [(150, 150), (1, 600), (9, 1300), (3, 0), (40, 700)]
    run(xopt, model, requests, 2, compile_op(model, attention_wgmma=True, dump_dir=tmp_path))
    (ptx,) = tmp_path.glob("*/kernels.ptx")
    assert "wgmma.mma_async" in ptx.read_text()


@pytest.mark.parametrize("window", [None, 5])
def test_nan_in_unused_slots_stays_there(xopt, window):
    for count in (1, 15):
        requests = [(min(count, length), length) for length in (1, 15, 16, 17)]
        run(xopt, Model(BF16, window=window), requests)


@pytest.mark.parametrize(
    ("requests", "padding"), [(MIXED, 3), ([], 0), ([], 2), ([(0, 0)], 0), ([(0, 7), (30, 0)], 0)]
)
def test_empty_requests_and_batches(xopt, requests, padding):
    run(xopt, Model(), requests, padding)


def test_more_requests_than_threads(xopt):
    run(xopt, Model(kv_heads=1), [(i % 3, i % 5 + 2) for i in range(300)] + [(1, 900)])


def test_a_long_request_is_split_the_same_way_each_time(xopt):
    model = Model(kv_heads=1)
    batch = Batch(xopt, model, [(1, 3), (1, 9000), (1, 40)])
    first, second = (unified_attention(*batch.arguments) for _ in range(2))
    batch.check(first)
    assert torch.equal(first, second)


def test_offsets_past_2_to_the_31(xopt):
    # Memory that is never touched is never mapped.
    cache = torch.empty(140000, 16, 8, 128, dtype=BF16, device=xopt.device)
    caches = cache, torch.empty_like(cache)
    q, k, v = (xopt.randn(40, 8, 128, dtype=BF16) for _ in range(3))
    table = xopt.tensor([[131071, 139999, 131072]], torch.int32)
    slots = (table.long().mT * 16 + xopt.tensor(range(16))).flatten()[:40]
    for rows in (slice(0, 39), slice(39, 40)):
        starts, lengths = (
            xopt.tensor(x, torch.int32) for x in ([0, rows.stop - rows.start], [rows.stop])
        )
        new = q[rows], k[rows], v[rows]
        actual = unified_attention(*new, *caches, slots[rows].clone(), table, starts, lengths)
        assert_attends(actual, *attend(q, k, v)[:, rows])
    assert torch.equal(cache.flatten(0, 1)[slots], k)


@pytest.mark.parametrize("empty", [(0,), (0, 16, 2, 16)])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_the_profiling_run_attends_within_the_new_tokens(xopt, empty, is_compiled):
    batch = Batch(xopt, Model(), [(40, 40), (1, 1), (0, 0), (3, 3)], padding=1)
    arguments = batch.arguments
    arguments[3:5] = (batch.slots.new_empty(empty) for _ in range(2))
    function = compile_op(Model()) if is_compiled else unified_attention
    assert_attends(function(*arguments), *batch.expected)
    assert xopt.ran[-1].launched == ["attention_0"]


@pytest.mark.parametrize("cache_dim", [0, 1])
def test_views_of_one_projection_and_one_cache(xopt, both_forms, both_modes, cache_dim):
    batch = Batch(xopt, Model(), MIXED)

    def layer(qkv, cache, *indices):
        q, k, v = qkv.split([4, 2, 2], 1)
        return unified_attention(q, k, v, *cache.unbind(cache_dim), *indices)

    for function in (layer, torch.compile(layer, backend=xopt.backend, fullgraph=True)):
        each = copy.deepcopy(batch)
        cache = torch.stack(list(each.caches), cache_dim)
        output = function(torch.cat(each.arguments[:3], 1), cache, *each.arguments[5:])
        each.caches = cache.movedim(cache_dim, 0)
        each.check(output)
        assert (xopt.ran[-1].fallbacks, xopt.ran[-1].copies) == ([], [])
        assert xopt.ran[-1].launches <= 3


def test_other_strides_and_unaligned_tensors(xopt):
    batch = Batch(xopt, Model(), MIXED)
    batch.caches = batch.caches.transpose(2, 3).contiguous().transpose(2, 3)
    batch.q = batch.q.transpose(0, 1).contiguous().transpose(0, 1)
    batch.lengths = torch.cat([batch.lengths[:1], batch.lengths])[1:]
    batch.check(unified_attention(*batch.arguments))

    batch = Batch(xopt, Model(), MIXED)
    shifted = batch.caches.new_empty(batch.caches.numel() + 1)[1:].view_as(batch.caches)
    batch.caches = shifted.copy_(batch.caches)
    batch.check(unified_attention(*batch.arguments))


def test_one_dynamic_trace_serves_every_mix(xopt, cache_folder):
    compiled = torch.compile(lambda *x: unified_attention(*x), backend="xopt", dynamic=True)
    for requests in ([(1, 300), (1, 20), (5, 5)] * 2, MIXED, [(70, 70), (2, 90)]):
        run(xopt, Model(), requests, function=compiled)
    assert len(list(cache_folder.iterdir())) == 1


def test_the_cache_write_joins_the_product_before_it(xopt):
    def layer(x, wq, wk, wv, *rest):
        return unified_attention(*((x @ w.T).view(2, -1, 16) for w in (wq, wk, wv)), *rest)

    weights = [xopt.randn(n, 64) for n in (64, 32, 32)]
    rest = Batch(xopt, Model(), [(1, 5), (1, 9)]).arguments[3:]
    report = torch_xopt.explain(layer, xopt.randn(2, 64), *weights, *[x.clone() for x in rest])
    assert [name.split("_")[0] for name in report.launched] == ["matmul", "attention"]


@pytest.mark.parametrize(
    ("name", "index", "value", "cause"),
    [
        ("slots", 0, 10**6, "index out of range"),
        ("table", (3, 1), 10**6, "block_table names no page"),
        ("table", (3, 2), -1, "block_table names no page"),
        ("lengths", 1, 65, "seq_lens must"),
        ("lengths", 1, -1, "seq_lens must"),
        ("lengths", 0, 20, "seq_lens must"),
        ("starts", 0, -1, "query_start_loc must"),
        ("starts", 2, 3, "query_start_loc must"),
        ("starts", 5, 27, "query_start_loc must"),
    ],
)
def test_an_index_out_of_range_is_an_error(xopt, emulator_only, name, index, value, cause):
    batch = Batch(xopt, Model(), MIXED)
    getattr(batch, name)[index] = value
    with pytest.raises(RuntimeError, match=cause):
        unified_attention(*batch.arguments)
    run(xopt, Model(), MIXED)


@pytest.mark.parametrize(
    ("argument", "change", "message"),
    [
        (0, lambda x: x[0], "query to have rank 3, found 2"),
        (0, lambda x: x[:, :3], "3 heads to be a multiple of 2 kv heads"),
        (0, torch.Tensor.double, "float16 or bfloat16, found torch.float64"),
        (1, torch.Tensor.half, "key to be torch.float32, found torch.float16"),
        (2, lambda x: x[1:], r"value to have sizes \[26, 2, 16\], found \[25, 2, 16\]"),
        (3, lambda x: x[..., :8], r"key_cache .* \[21, 16, 2, 16\], found \[21, 16, 2, 8\]"),
        (4, lambda x: x[:0], r"value_cache .* \[21, 16, 2, 16\], found \[0, 16, 2, 16\]"),
        (5, torch.Tensor.int, "slot_mapping to be torch.int64, found torch.int32"),
        (7, lambda x: x[1:], r"query_start_loc to have sizes \[6\], found \[5\]"),
        (8, torch.Tensor.long, "seq_lens to be torch.int32, found torch.int64"),
        (10, lambda _: 0, "window to be positive or None, found 0"),
        (11, lambda _: -1.0, "softcap to be positive or None, found -1.0"),
    ],
)
def test_a_mismatch_names_both_values(xopt, argument, change, message):
    arguments = [*Batch(xopt, Model(), MIXED).arguments, None, None, None]
    arguments[argument] = change(arguments[argument])
    with pytest.raises(ValueError, match=message):
        unified_attention(*arguments)
    with pytest.raises(Exception, match=message):
        torch.compile(lambda *x: unified_attention(*x), backend="xopt", fullgraph=True)(*arguments)
