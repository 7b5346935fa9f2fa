"""Cache writes, the lengths in use, the layers' counters, and paged caches."""

import copy
import re

import pytest
import torch
import torch.nn.functional as F
from harness import Backend, assert_close, export, refusals, without_fallbacks
from torch import nn

import ascir
from ascir.runtime import host_reads
from ascir.runtime.simulation.operators import simulated_torch_npu
from ascir.runtime.vendor_module import STAND_INS
from benchmarks.launches import count_launches
from examples import paged_cache

B, HEADS, CAPACITY, D = 3, 2, 24, 64


def by_index_copy(cache, rows, places):
    cache.index_copy_(2, places[0], rows)


def by_position(cache, rows, places):
    cache[:, :, places[0]] = rows


def by_sequence(cache, rows, places):
    cache[torch.arange(rows.shape[0])[:, None], :, places] = rows.transpose(1, 2)


def by_token(cache, rows, places):
    cache.transpose(1, 2)[torch.arange(rows.shape[0])[:, None], places] = rows.transpose(1, 2)


WRITES = [by_index_copy, by_position, by_sequence, by_token]


class Cached(nn.Module):
    def __init__(self, write, dtype=torch.float16, window=CAPACITY):
        super().__init__()
        self.write, self.window = write, window
        self.register_buffer("keys", torch.randn(B, HEADS, CAPACITY, D).to(dtype))
        self.register_buffer("values", torch.randn(B, HEADS, CAPACITY, D).to(dtype))

    def forward(self, x, places, padding):
        q, k, v = x.transpose(1, 2).split([2 * HEADS, HEADS, HEADS], 1)
        keys, values = self.keys[: x.shape[0]], self.values[: x.shape[0]]
        self.write(keys, k * 2 + 1, places)
        self.write(values, v, places)
        distance = places[:, None, :, None] - torch.arange(CAPACITY)
        mask = (distance >= 0) & (distance < self.window) & padding[:, None, None]
        return F.scaled_dot_product_attention(q, keys, values, mask, enable_gqa=True)


def step(start, tokens=1, batch=B, dtype=torch.float16):
    places = (torch.arange(tokens) + start).repeat(batch, 1)
    padding = torch.arange(CAPACITY) >= torch.arange(batch)[:, None] * 2
    return torch.randn(batch, tokens, 4 * HEADS, D).to(dtype), places, padding


def both(backend, model, *example, **options):
    program = export(copy.deepcopy(model), *example, dynamic=options.pop("dynamic", None))
    return backend.compile(program, **options), model


def assert_same_step(backend, compiled, model, *inputs):
    with torch.no_grad():
        assert_close(compiled(*backend.place(inputs)), model(*inputs))
    assert_close(list(compiled.state_dict().values()), list(model.state_dict().values()))


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("tokens", [1, 5])
def test_keys_and_values_are_written_by_one_kernel(backend, write, tokens):
    compiled, model = both(backend, Cached(write, window=7), *step(0, tokens))
    assert compiled.report.applied["cache_write"] == 1, compiled.report
    assert "aten.index_" not in compiled.source
    assert compiled.source.count("= read_on_host(") == 1
    for start in (0, 5, 11, CAPACITY - tokens):
        assert_same_step(backend, compiled, model, *step(start, tokens))


@pytest.mark.parametrize("write", [by_index_copy, by_position])
def test_the_batch_and_the_tokens_may_be_dynamic(backend, write):
    batch, tokens = torch.export.Dim("batch", max=B), torch.export.Dim("tokens", max=CAPACITY)
    dynamic = ({0: batch, 1: tokens}, {0: batch, 1: tokens}, {0: batch})
    model = Cached(write)
    model.keys, model.values = (torch.cat([x, x]) for x in (model.keys, model.values))
    compiled, model = both(backend, model, *step(0, 4, 2), dynamic=dynamic)
    assert compiled.report.applied["cache_write"] == 1, compiled.report
    for start, count, rows in ((0, 9, 3), (9, 1, 3), (10, 2, 1)):
        assert_same_step(backend, compiled, model, *step(start, count, rows))


@pytest.mark.parametrize("write", [by_position, by_sequence])
def test_a_negative_index_counts_from_the_end(backend, write):
    compiled, model = both(backend, Cached(write), *step(0, 2))
    assert_same_step(backend, compiled, model, *step(-CAPACITY, 2))
    assert_same_step(backend, compiled, model, *step(-2, 2))


@pytest.mark.parametrize(
    ("write", "start"),
    [
        (by_index_copy, -1),
        (by_index_copy, CAPACITY),
        (by_position, -CAPACITY - 1),
        (by_sequence, 2**40),
    ],
)
def test_a_bad_index_raises_and_writes_nothing(backend, write, start):
    compiled, model = both(backend, Cached(write), *step(0))
    with pytest.raises(IndexError, match="out of range"):
        compiled(*backend.place(step(start)))
    assert_close(compiled.state_dict(), model.state_dict(), exact=True)


def test_in_the_caller_s_capture_a_bad_index_stops_the_step(ascend, monkeypatch):
    compiled, model = both(ascend, Cached(by_index_copy), *step(0))
    monkeypatch.setattr(host_reads, "is_capturing", lambda device: True)
    with pytest.raises(IndexError, match="out of range"):
        compiled(*ascend.place(step(CAPACITY + 3)))
    assert_close(compiled.state_dict(), model.state_dict(), exact=True)
    assert_same_step(ascend, compiled, model, *step(4))
    assert not compiled._modules[""].artifact.compiled.capture.refusals


def test_only_the_indices_in_use_are_checked(backend):
    compiled, model = both(backend, Cached(by_position), *step(0))
    x, places, padding = step(4)
    places[1:] = CAPACITY + 5
    assert_same_step(backend, compiled, model, x, places, padding)


def test_work_follows_the_tokens_in_use(backend):
    """Eager reads the rest of the cache, and so would give NaN here."""
    model = Cached(by_sequence)
    clean = copy.deepcopy(model)
    model.keys[:, :, 8:] = model.values[:, :, 8:] = torch.nan
    compiled, _ = both(backend, model, *step(0))
    inputs = step(7)
    assert_close(compiled(*backend.place(inputs)), clean(*inputs))


def test_the_vendor_gets_each_sequence_s_length(monkeypatch):
    compiled, _ = both(Backend("ascend910b"), Cached(by_sequence), *step(0))
    module, seen = compiled._modules[""].scope["torch_npu"], []
    attend = module.npu_fused_infer_attention_score

    def watched(*args, **kwargs):
        seen.append(kwargs["actual_seq_lengths_kv"])
        return attend(*args, **kwargs)

    monkeypatch.setattr(module, "npu_fused_infer_attention_score", watched)
    x, _, padding = step(0)
    compiled(x, torch.tensor([[9], [1], [20]]), padding)
    assert seen == [[10, 1, 21]]  # The second has only padding so far.


class MaskedByItsOwnResult(Cached):
    def forward(self, x, places, padding):
        hidden = super().forward(x, places, padding)
        mask = padding[:, None, None] | hidden.isnan().any()
        return F.scaled_dot_product_attention(hidden, self.keys, self.values, mask, enable_gqa=True)


def test_a_mask_that_comes_after_the_read_gets_the_whole_cache(backend):
    compiled, model = both(backend, MaskedByItsOwnResult(by_position), *step(0))
    assert any("its mask is not known" in text for text in refusals(compiled, "attention"))
    assert compiled.source.count("= read_on_host(") == 1
    assert_same_step(backend, compiled, model, *step(4))


def test_f32_on_ascend_says_that_it_reads_the_whole_cache(ascend):
    inputs = step(3, dtype=torch.float32)
    compiled, model = both(ascend, Cached(by_position, torch.float32), *inputs)
    assert any("all of the cache is read" in text for text in refusals(compiled, "attention"))
    assert_same_step(ascend, compiled, model, *inputs)


def _write_both(keys, values, x, places):
    keys[places] = x * 2 + 1
    values[places] = x
    return keys.sum(0) + values.sum(0)


def test_caches_that_are_inputs_may_come_to_overlap(backend, tmp_path):
    keys, values, x, places = (
        torch.randn(8, D),
        torch.randn(8, D),
        torch.randn(2, D),
        torch.tensor([5, 1]),
    )
    compiled = backend.check(_write_both, keys, values, x, places, applied={"cache_write": 1})
    halves = torch.randn(8, 2, D)
    backend.compare(compiled, _write_both, halves[:, 0], halves[:, 1], x, places)
    compiled.save(tmp_path / "saved")
    loaded = ascir.load(
        tmp_path / "saved", simulate=backend.device == "cpu" and backend.target != "cpu"
    )
    for program in (compiled, loaded):
        with pytest.warns(UserWarning, match="overlaps a cache"):
            backend.compare(program, _write_both, keys, keys, x, places)


def _write_then_add(keys, values, x, places):
    keys[places] = x * 2
    values[places] = x
    return keys + values


@pytest.mark.filterwarnings("ignore:Use of index_put_ on expanded")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("row_stride", [0, D], ids=["expanded", "windows"])
def test_a_cache_that_is_an_input_may_overlap_itself(backend, dtype, row_stride):
    keys, values, x = (torch.randn(rows, 2, D).to(dtype) for rows in (16, 16, 1))
    rest = values, x, torch.tensor([5])
    compiled = backend.check(_write_then_add, keys, *rest, applied={"cache_write": 1})
    keys = keys.as_strided(keys.shape, (row_stride, D, 1))
    with pytest.warns(UserWarning, match="overlaps a cache"):
        backend.compare(compiled, _write_then_add, keys, *rest)


def test_a_cache_that_is_a_buffer_may_overlap_itself(backend):
    class Step(nn.Module):
        def __init__(self):
            super().__init__()
            self.keys = nn.Buffer(torch.randn(17 * D).as_strided((16, 2, D), (D, D, 1)))

        def forward(self, *rest):
            return _write_then_add(self.keys, *rest)

    args = torch.randn(16, 2, D), torch.randn(1, 2, D), torch.tensor([5])
    with pytest.warns(UserWarning, match="a buffer overlaps a cache"):
        backend.check(Step(), *args, applied={"cache_write": 1})


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_a_nested_tensor_is_refused_as_a_cache(backend):
    keys, values, x = (torch.randn(rows, 2, D) for rows in (16, 16, 1))
    rest = values, x, torch.tensor([5])
    compiled = backend.check(_write_then_add, keys, *rest, applied={"cache_write": 1})
    with pytest.raises(ascir.AscirError, match="must be a dense tensor"):
        compiled(torch.nested.nested_tensor(list(keys)), *rest)


def _reads_between(keys, values, x, places):
    keys[places] = x * 2 + 1
    total = keys.sum()
    values[places] = x + 1
    return total


def _writes_the_first(keys, values, x, places):
    keys[places] = x * 2 + 1
    values[places] = keys[:2]


def _other_places(keys, values, x, places):
    keys[places] = x * 2 + 1
    values[places + 1] = x + 1


def _one_tensor(keys, values, x, places):
    keys[places] = x * 2 + 1
    keys[1:][places] = x + 1


@pytest.mark.parametrize("program", [_reads_between, _writes_the_first, _other_places, _one_tensor])
def test_writes_that_cannot_go_together(backend, program):
    inputs = torch.randn(8, D), torch.randn(8, D), torch.randn(2, D), torch.tensor([2, 1])
    compiled = backend.check(program, *inputs)
    assert compiled.report.applied["cache_write"] and "two tensors" not in str(
        compiled.report.remarks
    )


class Counted(nn.Module):
    """Each layer has a cache and a counter of its own."""

    def __init__(self, layers, extra=lambda counter: 0):
        super().__init__()
        self.layers, self.extra = layers, extra
        for n in range(layers):
            self.register_buffer(f"cache{n}", torch.zeros(CAPACITY, D))
            self.register_buffer(f"length{n}", torch.tensor(n))

    def forward(self, x):
        seen = []
        for n in range(self.layers):
            cache, length = getattr(self, f"cache{n}"), getattr(self, f"length{n}")
            places = torch.arange(x.shape[0]) + length
            length.add_(x.shape[0])
            cache.index_copy_(0, places, x * 2 + 1)
            seen.append(self.extra(length))
            x = x[:, :CAPACITY] @ cache
        return x, seen


@pytest.mark.parametrize(
    "extra", [lambda c: 0, lambda c: c * 2, lambda c: c + 1, lambda c: c, lambda c: c[None]]
)
def test_counters_keep_their_own_values(backend, extra):
    compiled, model = both(
        backend, Counted(3, extra), torch.randn(2, D), dynamic=({0: torch.export.Dim("n")},)
    )
    for count in (2, 1, 4):
        assert_same_step(backend, compiled, model, torch.randn(count, D) / 8)


def test_counters_add_no_launch_to_a_layer():
    x = torch.randn(2, D)
    few, more = (both(Backend("ascend910b"), Counted(n), x)[0] for n in (2, 3))
    added = count_launches(lambda: more(x)) - count_launches(lambda: few(x))
    assert added == {"triton kernel": 1, "aten::mm": 1}


def test_a_repeat_of_a_cache_that_outlives_a_write_is_left_alone(backend):
    def program(cache, x, places):
        before = cache[:, None].expand(8, 2, D).reshape(16, D)
        view = cache.reshape(-1)
        cache[places] = x + 1
        return before + 1, view * 2

    backend.check(program, torch.randn(8, D), torch.randn(2, D), torch.tensor([2, 1]))


def test_a_write_stays_below_a_reshape_that_copies_the_cache(backend):
    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("cache", torch.randn(B, HEADS, CAPACITY, D))
            self.register_buffer("weight", torch.randn(D, D) / 8)

        def forward(self, x, places):
            query = F.rms_norm(x @ self.weight, (D,)) @ self.weight
            before = self.cache.transpose(1, 2).reshape(B, CAPACITY, -1)
            self.cache.index_copy_(2, places, x * 2)
            return query, before + 1

    given = torch.randn(B, HEADS, 1, D), torch.tensor([3])
    backend.check(Layer(), *given, applied={"cache_write": 1})


def test_the_paged_example(capsys):
    paged_cache.main()
    assert "20 steps as in eager" in capsys.readouterr().out


def gather_by_index(cache, table):
    return cache[table].flatten(1, 2).transpose(1, 2)


def gather_by_select(cache, table):
    return cache.index_select(0, table.flatten()).view(len(table), -1, HEADS, D).permute(0, 2, 1, 3)


def gather_and_repeat(cache, table):
    return gather_by_index(cache, table)[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)


def gather_by_head(cache, table):
    return cache.view(len(cache), HEADS, -1, D)[table].transpose(1, 2).flatten(2, 3)


def gather_in_another_order(cache, table):
    return cache[table].transpose(1, 2).flatten(1, 2).transpose(1, 2)


def paged(gather):
    def attend(keys, values, x, slots, table, lengths):
        q, k, v = x.split([2 * HEADS, HEADS, HEADS], 1)
        keys.view(-1, HEADS, D)[slots] = k
        values.view(-1, HEADS, D)[slots] = v
        mask = torch.arange(table.shape[1] * keys.shape[1]) < lengths[:, None, None, None]
        k, v = gather(keys, table), gather(values, table)
        return F.scaled_dot_product_attention(q[:, :, None], k, v, mask, enable_gqa=True)

    return attend


def paged_inputs(block=16, table=((3, 0), (5, 1), (2, 2))):
    caches = (torch.randn(8, block, HEADS, D).half() for _ in range(2))
    x, slots = torch.randn(B, 4 * HEADS, D).half(), torch.tensor([3, -1, 40])
    return *caches, x, slots, torch.tensor(table), torch.tensor([block + 4, 0, 9])


@pytest.mark.parametrize(
    "gather", [gather_by_index, gather_by_select, gather_and_repeat, gather_by_head]
)
def test_a_paged_cache_is_read_where_it_is(backend, gather):
    compiled = backend.check(paged(gather), *paged_inputs())
    if backend.target not in ("cpu", "cuda"):
        assert "npu_scatter_pa_kv_cache(" in compiled.source and "block_table=" in compiled.source
        assert not re.search(r"aten\.index(\.|_select)", without_fallbacks(compiled.source))


@pytest.mark.parametrize(
    ("gather", "block", "reason"),
    [(gather_by_index, 12, "a block holds 12 tokens"), (gather_in_another_order, 16, "")],
)
def test_other_gathers_are_copied(ascend, gather, block, reason):
    compiled = ascend.check(paged(gather), *paged_inputs(block))
    assert "block_table=" not in compiled.source
    assert reason in " ".join(refusals(compiled, "attention"))


def test_a_block_table_is_checked(ascend):
    compiled = ascend.check(paged(gather_by_index), *paged_inputs(table=((3, -1), (5, -8), (2, 2))))
    with pytest.raises(IndexError, match="index 8 is out of range"):
        compiled(*ascend.place(paged_inputs(table=((3, 0), (5, 8), (2, 2)))))


def test_a_table_for_index_select_takes_no_negative_entry(backend):
    compiled = backend.check(paged(gather_by_select), *paged_inputs())
    with pytest.raises(IndexError, match="out of range"):
        compiled(*backend.place(paged_inputs(table=((3, -1), (5, 1), (2, 2)))))


@pytest.mark.parametrize("has_gaps", [False, True])
@pytest.mark.parametrize("slots", [(3, 128 + 8, -2), (-129, 2**32 + 3, 128)])
def test_in_a_replay_a_bad_slot_writes_nothing(ascend, monkeypatch, slots, has_gaps):
    compiled = ascend.compile(export(paged(gather_by_index), *paged_inputs()))
    _, _, x, _, *rest = paged_inputs()
    before = torch.randn(8, 16, 2, HEADS, D).half().unbind(2)
    before = before if has_gaps else [cache.contiguous() for cache in before]
    caches, slots = ascend.place(before), torch.tensor(slots)
    monkeypatch.setattr(host_reads, "is_capturing", lambda device: True)
    with (checks := host_reads.DeferredChecks()).collecting():
        compiled(*caches, *ascend.place((x, slots, *rest)))
    with pytest.raises(IndexError, match="out of range"):
        checks.check()
    is_good = (slots >= -128) & (slots < 128)
    for cache, rows in zip(before, x[is_good, 2 * HEADS :].split(HEADS, 1), strict=True):
        cache[slots[is_good] // 16, slots[is_good] % 16] = rows
    assert_close(caches, before, exact=True)


def test_paged_caches_with_gaps_are_written_in_place(ascend):
    compiled = ascend.check(paged(gather_by_index), *paged_inputs())
    wide = torch.randn(8, 16, 2, HEADS, D).half()
    ascend.compare(
        compiled, paged(gather_by_index), wide[:, :, 0], wide[:, :, 1], *paged_inputs()[2:]
    )


def test_the_vendor_writes_no_pages_of_f32(ascend):
    given = [x.float() if x.is_floating_point() else x for x in paged_inputs()]
    assert "npu_scatter_pa_kv_cache" not in ascend.check(paged(gather_by_index), *given).source


def test_the_simulator_counts_the_blocks_for_several_queries_as_cann_8_5_does():
    def attend(blocks):
        cache = torch.zeros(blocks, 128, 96).half()
        return simulated_torch_npu("A2").npu_fused_infer_attention_score(
            *(torch.zeros(2, 4, 1, 96).half(), cache, cache),
            atten_mask=torch.zeros(2, 1, 4, 128, dtype=torch.bool),
            actual_seq_lengths_kv=[128],
            block_table=torch.zeros(2, 1, dtype=torch.int32),
            block_size=128,
            input_layout="BSND",
        )

    assert not attend(2)[0].any()
    with pytest.raises(ascir.AscirError, match="fewer blocks than the sequences use"):
        attend(1)


def test_an_older_torch_npu_writes_the_pages_with_aten(monkeypatch, capsys):
    name = "npu_scatter_pa_kv_cache"
    monkeypatch.setitem(STAND_INS, name, ("an_argument_to_come", STAND_INS[name][1]))
    with pytest.warns(UserWarning, match=f"{name} takes no .* ATen calls run in its place"):
        paged_cache.main()
    assert "as in eager" in capsys.readouterr().out
