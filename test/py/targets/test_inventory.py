import pytest
from harness import run_passes

import ascir
from ascir.codegen.module import print_python
from ascir.dialects.registry import NPU_OPERATIONS
from ascir.dialects.samples import sample_calls
from ascir.ir.dtypes import DType
from ascir.ir.refusal import Refusal
from ascir.ir.sizes import Bounds
from ascir.targets.catalog import TARGETS, Target, find_target
from ascir.targets.inventory import Quality, Query, Selection, pools
from ascir.tools.cli import main


def ask(operation, target, dtype):
    return Selection(Query.about(sample_calls(operation, dtype)[0], target, Bounds({})))


def test_each_pool_is_sorted_by_name():
    for pool in pools().values():
        assert [entry.name for entry in pool] == sorted(entry.name for entry in pool)


@pytest.mark.parametrize("operation", sorted(kind.name for kind in NPU_OPERATIONS))
def test_a_target_with_nothing_of_its_own_still_runs_every_operation(operation):
    dtype = DType.f32 if operation == "npu.packed_linear" else DType.f16
    selection = ask(operation, Target("future", "npu", frozenset(DType), series="A9"), dtype)
    assert selection.best.quality is Quality.DECOMPOSITION
    assert all(reason for _, reason in selection.refusals())


def test_an_empty_pool_is_a_refusal():
    selection = Selection(Query("npu.unheard_of", {}, [], TARGETS["cpu"], Bounds({})))
    assert selection.best is None
    with pytest.raises(Refusal, match="cpu has nothing better"):
        selection.require(Quality.ATEN)


@pytest.mark.parametrize(
    ("name", "series", "cores"),
    [
        ("Ascend910B3", "A2", 40),
        ("ASCEND910B1", "A2", 48),
        ("910B4-1", "A2", 40),
        ("Ascend910_9382", "A3", 48),
        ("Ascend310P3", "310P", 8),
        ("CUDA", None, None),
    ],
)
def test_soc_names_in_any_case(name, series, cores):
    assert (find_target(name).series, find_target(name).vector_cores) == (series, cores)


def test_a_mistyped_target_gets_the_nearest():
    with pytest.raises(ascir.AscirError, match="did you mean 'ascend910b'"):
        find_target("acsend910b")


@pytest.mark.parametrize("name", TARGETS)
def test_hand_written_npu_operations_lower_everywhere(name):
    text = """
    !x = !torch.tensor<[4, 8], f16>
    !w = !torch.tensor<[8, 8], f16>
    func.func @main(%x: !x, %w: !w) -> !x {
      %a, %b = npu.grouped_matmul([%x, %x], [%w, %w]) : !x, !x
      %c = npu.multi_slice_concat([%a, %b], [], source_indices=[0, 1], offsets=[1, 2],
                                  widths=[3, 5], mask_indices=[-1, -1]) : !x
      func.return %c : !x
    }"""
    source = print_python(run_passes(text, "lower", target=name)[0], TARGETS[name])
    assert ("npu_grouped_matmul" in source) == name.startswith("ascend9")
    assert ("kernel_0" in source) == (name != "ascend310p")


@pytest.mark.parametrize("name", TARGETS)
def test_the_targets_command_explains_every_choice(name, capsys):
    assert main(["targets"]) == main(["targets", name]) == 0
    shown = capsys.readouterr().out
    for operation, pool in pools().items():
        assert operation.removeprefix("aten.") in shown
        asked = (entry for entry in pool if entry.device in (None, TARGETS[name].device))
        assert all(entry.name in shown for entry in asked if operation in NPU_OPERATIONS)
    assert ("no multi-tensor grouped matmul" in shown) != name.startswith("ascend9")


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["tragets"], "did you mean 'targets'?"),
        (["targets", "tpu"], "unknown target 'tpu'"),
        (["check", "absent.mlir"], "absent.mlir: No such file"),
        (["check", "x.mlir", "--targt=cpu"], "did you mean '--target'?"),
    ],
)
def test_the_command_names_a_mistake(argv, message, capsys):
    assert main(argv) == 1
    assert message in capsys.readouterr().err
