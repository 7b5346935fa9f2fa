"""What the plug-in for vLLM does to a decoder, with a stand-in for vLLM's models."""

import gc
import weakref
from unittest import mock

import ascend_operators
import pytest
import torch
from harness import assert_close
from models.served import CALLS, Decoder, Native, OnAscend, step

from ascir import AscirError
from ascir.backend import compiler_with
from ascir.compiler import driver
from ascir.vllm.decoder import CompiledDecoder
from ascir.vllm.options import split_options
from benchmarks.launches import count_launches

SIMULATED = {"target": "ascend910b", "simulate": True}
ops = torch.ops


@pytest.fixture(autouse=True)
def inference():
    ascend_operators.register()
    with torch.inference_mode():
        yield


class Served:
    """A decoder after its warm-up, with the programs and the warnings so far."""

    def __init__(self, forward, *warm_up, options=()):
        self.programs, self.warnings = [], []
        options = {**dict(options), "on_compile": self.programs.append}
        compiler = compiler_with(options, self.warnings.append)
        self.eager, self.run = forward, CompiledDecoder(forward, "it", compiler, lambda _: None)
        self.run(*warm_up)

    def check(self, *inputs):
        """Assert that a request gives eager's result from what has been compiled."""
        before = len(self.programs), torch._dynamo.utils.counters["stats"].copy()
        assert_close(self.run(*inputs), self.eager(*inputs))
        assert (len(self.programs), torch._dynamo.utils.counters["stats"]) == before
        assert not self.warnings


def rows(tokens):
    return torch.randn(tokens, 8), torch.arange(tokens)


@pytest.mark.parametrize(
    ("options", "kind", "turned"), [({}, Native, 16), ({}, OnAscend, 32), (SIMULATED, OnAscend, 16)]
)
def test_every_number_of_tokens_compiles_at_the_start(options, kind, turned):
    served = Served(Decoder(5, kind, turned=turned).forward, *step(8), options=options)
    assert len(served.programs) == 6  # The first, a middle and the last piece, for one and many.
    for tokens in (1, 2, 3, 8, 11):
        served.check(*step(tokens))


def test_a_deleted_model_frees_its_weights():
    model = Decoder(2)
    model.forward = Served(model.forward, *step(4)).run
    weights = [*map(weakref.ref, model.parameters())]
    del model
    gc.collect()
    assert all(weight() is None for weight in weights)


def test_hidden_effects_keep_their_order_and_compiling_has_none():
    CALLS.clear()
    Served(Decoder(2).forward, *step(4))
    assert [(f"{what} layer {n}", 4) for n in (0, 1) for what in ("write", "attend")] == CALLS


@pytest.mark.parametrize("kind", [Native, OnAscend])
def test_a_layer_of_qwen3_takes_9_launches(kind):
    with torch.inference_mode(False):
        model = Decoder(3, kind, heads=32, depth=128).bfloat16()
    served = Served(model.forward, *step(2), options={**SIMULATED, "size_hints": 256})
    for middle in served.programs[1::3]:
        assert middle.report.launches_after == 8
        assert "read_on_host" not in middle.source
        assert "_rms_norm_rotary[" in middle.source
    for tokens in (1, 2):
        inputs = step(tokens)
        launches = count_launches(lambda inputs=inputs: served.run(*inputs))
        assert launches.pop("served::write_cache") == launches["served::attention"] == 3
        # The ids' cast, the lookup of cos and sin, and the last norm.
        assert launches.total() == 3 * 9 + 3, launches


def test_a_second_start_takes_its_code_from_the_cache():
    Served(Decoder(qk_norm=False).forward, *step(4))
    with mock.patch.object(driver, "compile_module") as compile_module:
        Served(Decoder(qk_norm=False).forward, *step(4)).check(*step(3))
    compile_module.assert_not_called()


def test_weights_may_sleep_and_be_reloaded():
    model, inputs = Decoder(2), step(3)
    served = Served(model.forward, *step(4))
    first = served.run(*inputs)
    for name, weight in Decoder(2).state_dict().items():
        own = model.state_dict()[name]
        own.untyped_storage().resize_(0).resize_(weight.nbytes)
        own.copy_(weight)
    model.layers[0].qkv = Decoder(1).layers[0].qkv
    served.check(*inputs)
    assert not torch.allclose(served.run(*inputs), first)


def test_the_number_of_threads_may_change_after_the_warm_up(request):
    served, threads = Served(lambda x, positions: x.sin() * 2, *rows(4)), torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    torch.set_num_threads(threads + 1)
    served.check(*rows(3))


def test_a_branch_on_the_number_of_tokens_compiles_both_ways():
    def forward(x, positions):
        return x.sin() + 1 if len(x) > 5 else x.cos() * 2 if len(x) > 1 else x.exp() - 3

    served = Served(forward, *rows(8))  # As many tokens as channels.
    assert len(served.programs) == 3
    for tokens in range(1, 9):
        served.check(*rows(tokens))


def test_positions_may_have_three_axes_and_come_through_keywords():
    def forward(x, **given):
        return x * given["positions"].sum(0)[:, None] + 1

    def request(tokens):
        return {"x": rows(tokens)[0], "positions": buffer[:, :tokens]}

    buffer, warnings = torch.randint(9, (3, 7)), []
    run = CompiledDecoder(forward, "it", compiler_with({}, warnings.append), lambda _: None)
    for given in map(request, (6, 1, 3)):
        assert_close(run(**given), forward(**given))
    assert not warnings


def test_a_step_unlike_the_warm_up_runs_in_eager_with_a_warning():
    served = Served(lambda x, positions: x @ x.t() + 1, *rows(4))
    x, positions = rows(3)
    assert_close(served.run(x.double(), positions), served.eager(x.double(), positions))
    with torch.autocast("cpu"):
        assert_close(served.run(x, positions), served.eager(x, positions))
    assert len(served.programs) == 2
    assert ["leaves such steps to eager" in x for x in served.warnings] == [True, True]


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (lambda x, positions: x if x.sum() > 0 else -x, "Data-dependent branching"),
        (lambda x, positions: sum(x[n] for n in range(len(x))), "need more than 8 graphs"),
        (lambda x, places: x + 1, "not given the positions"),
    ],
)
def test_a_model_that_cannot_compile_is_refused_at_the_start(forward, reason):
    with pytest.raises(AscirError, match=f"{reason}.*serve it without --load-format ascir"):
        Served(forward, *rows(12))


@torch.library.custom_op("served::bump", mutates_args=("x",))
def bump(x: torch.Tensor) -> None:
    x += 1


@torch.library.custom_op("served::halves", mutates_args=())
def halves(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return x / 2, x / 4


halves.register_fake(lambda x: (x / 2, x / 4))


def _table_is_written(x, positions, table):
    first = table[positions] * x
    table.mul_(-1)
    second = table[positions] * halves(x)[0]
    table.mul_(-1)
    return first + second


def _rows_are_written(x, positions, table):
    bump((first := table[positions])[:, :4])
    return first * x + table[positions].relu_() + table[positions]


def _inputs_are_one_tensor_at_first(x, positions, table):
    y = x.contiguous()
    for _ in range(3):
        halves(x)
        x, y = x * 2 + y, y - x
    return x, y


def _autocast_spans_operators(x, positions, table):
    with torch.autocast("cpu"):
        return halves(halves(x @ table[:8])[0].float() @ table[:8])[1] @ table[:8]


def _numbers_differ_only_in_kind(x, positions, table):
    return [halves(positions * factor)[0] for factor in (0.0, -0.0, 1, 1.0)]


@pytest.mark.parametrize(
    "forward",
    [
        _table_is_written,
        _rows_are_written,
        _inputs_are_one_tensor_at_first,
        _autocast_spans_operators,
        _numbers_differ_only_in_kind,
    ],
)
def test_near_misses_give_eagers_result(forward):
    table = torch.randn(20, 8)
    served = Served(forward, *rows(4), table)
    for tokens in (1, 3):
        served.check(*rows(tokens), table)


_GAIN, _TABLE = torch.rand(16) + 0.5, torch.randn(9, 4)
_OPERATORS = {
    "gemm": lambda x, y, at: ops.vllm.unquantized_gemm(x, _GAIN.diag(), bias=_GAIN),
    "muls_add": lambda x, y, at: ops.vllm.muls_add(x, y, 0.3),
    "rms_norm": lambda x, y, at: ops.npu.npu_rms_norm(x, _GAIN, epsilon=0.1),
    "add_rms_norm": lambda x, y, at: ops.npu.npu_add_rms_norm(x, y, _GAIN),
    "with a bias": lambda x, y, at: ops._C_ascend.npu_add_rms_norm_bias(x, y, _GAIN, -_GAIN, 0.1),
    "gemma": lambda x, y, at: ops._C_ascend.npu_gemma_rms_norm(x, _GAIN),
    "swiglu": lambda x, y, at: ops.npu.npu_swiglu.default(x),
    "neighbours": lambda x, y, at: ops.vllm.npu_rotary_embedding(at, x, y, _TABLE, 8, 4, False),
}


@pytest.mark.parametrize("name", _OPERATORS)
def test_an_operator_of_vllm_ascend_is_read_as_what_it_computes(name):
    call = _OPERATORS[name]
    inputs = torch.randn(3, 16), torch.randn(3, 16), torch.tensor([8, 0, 5])
    served = Served(lambda x, y, positions: call(x, y, positions), *inputs)
    served.check(*inputs)
    assert all(x.startswith("aten::") for x in count_launches(lambda: served.run(*inputs)))


def test_rope_with_an_argument_that_is_not_read_stays_vllms():
    def forward(x, positions):
        return ops.vllm.npu_rotary_embedding(positions, x, x, _TABLE, 8, 4, True, positions)

    served = Served(forward, *rows(4))
    served.check(*(inputs := rows(3)))
    assert count_launches(lambda: served.run(*inputs)) == {"vllm::npu_rotary_embedding": 1}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"freeze": True}, "may reload the weights"),
        ({"tensor_parallel": 2}, "--tensor-parallel-size"),
        ({"fastmath": True}, "did you mean 'fast_math'"),
        ({"load_format": "ascir"}, "one of vLLM's formats"),
        ([1], "takes a JSON object"),
    ],
)
def test_bad_options(given, message):
    with pytest.raises(AscirError, match=message):
        split_options(given)


def test_other_options_are_for_the_loader_of_the_weights():
    given = {"kernels": False, "load_format": "pt", "num_threads": 2}
    assert split_options(given) == ({"kernels": False}, "pt", {"num_threads": 2})


def without_guards(guards):
    return [False] * len(guards)


def test_the_backend_takes_one_token_from_a_caller_that_drops_the_guards():
    programs, inputs = [], rows(4)[0]
    options = {"on_compile": programs.append, "guard_filter_fn": without_guards}
    run = torch.compile(lambda x: x.sin() + x.shape[0], backend="ascir", options=options)
    torch._dynamo.mark_dynamic(inputs, 0)
    for x in (inputs, *(rows(tokens)[0] for tokens in (1, 3, 1))):
        assert_close(run(x), x.sin() + len(x))
    assert len(programs) == 2


def test_the_backend_takes_weights_of_vllms_class_as_plain():
    model, inputs, programs = Decoder(2), step(4), []
    run = torch.compile(model, backend="ascir", options={"on_compile": programs.append})
    assert_close(run(*inputs), model(*inputs))
    assert "auto_functionalized" not in programs[0].source
    assert programs[0].report.applied["rope"] == 4


def test_the_backend_does_not_copy_a_slice_that_it_returns():
    run = torch.compile(lambda x: (x * 2 + 1)[:, :4], backend="ascir")
    assert run(rows(3)[0]).stride() == (8, 1)


def test_a_kernel_writes_a_reshaped_result_as_eager_lays_it_out():
    def heads_last(x):
        return torch.cat([x.sin(), x.cos()], -1).transpose(0, 1).reshape(5, -1).view(5, 3, 16)

    run, x = torch.compile(heads_last, backend="ascir", options=SIMULATED), torch.randn(3, 5, 8)
    assert_close(run(x), heads_last(x))
    assert run(x).is_contiguous()
    assert count_launches(lambda: run(x)) == {"triton kernel": 1}


def test_a_kernel_reads_the_parts_of_an_input_in_place_when_another_part_is_returned():
    def forward(qkv):
        q, k, v = (x.view(5, -1, 8) for x in qkv.split([64, 16, 16], -1))
        return q.sin() * 2 + 1, k.cos() * 3 + 1, v.reshape(5, -1)

    run, x = torch.compile(forward, backend="ascir", options=SIMULATED), torch.randn(5, 96)
    assert_close(run(x), forward(x))
    assert count_launches(lambda: run(x)) == {"triton kernel": 1}


def test_one_row_times_a_parameter_goes_to_the_library():
    layer, x, programs = torch.nn.Linear(512, 512), torch.randn(1, 1, 512), []
    run = torch.compile(layer, backend="ascir", options={"on_compile": programs.append})
    assert_close(run(x), layer(x))
    assert "library_linear(" in programs[0].source
