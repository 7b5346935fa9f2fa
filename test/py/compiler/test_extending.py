"""The manual's recipes, applied to a copy of the package."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
ROWS = {
    "FUNCTIONS = {\n": '    "exp2": Function(1, T.F32, "tl.exp2({0})", '
    '"__builtin_exp2f({0})", "exp2"),\n',
    "REDUCTIONS = {\n": '    "min": Reduction(math.inf, "minimum", "tl.min", "min", "amin"),\n',
}
MORE_OPERATIONS = """
from xdsl.irdl import traits_def
from ascir.dialects.kernel.formulas import reduce
from ascir.dialects.npu.fused import FusedOp
from ascir.dialects.torch import build
from ascir.ir import SchemaEffects, parse_schema

class AboveLeastOp(FusedOp):
    name, traits = "npu.above_least", traits_def(SchemaEffects())
    SCHEMA = parse_schema("npu::above_least(Tensor x) -> Tensor")
    infer = staticmethod(lambda x: [x])

class UpdateOp(FusedOp):
    name, traits = "npu.update", traits_def(SchemaEffects())
    SCHEMA = parse_schema("npu::update(Tensor(a!) cache, Tensor x) -> Tensor(a!)")
    infer = staticmethod(lambda cache, x: [cache])

@AboveLeastOp.formula
def above_least(x):
    return x - reduce("min", x)

@UpdateOp.decomposition
def add_in_place(cache, x):
    return build.aten("add_.Tensor", cache, x, gives=cache.type)
"""


@pytest.mark.slow
def test_a_vendor_operator_takes_three_files_and_a_primitive_one_row(tmp_path):
    shutil.copytree(ROOT / "ascir", tmp_path / "ascir")
    manual = (ROOT / "docs" / "architecture.md").read_text()
    files = re.findall(r"```python\n# (ascir/\S+)\n(.*?)```", manual, re.S)
    assert len(files) == 4
    for path, text in [*files, ("ascir/dialects/npu/more.py", MORE_OPERATIONS)]:
        (tmp_path / path).write_text(text)
    table = tmp_path / "ascir/dialects/kernel/primitives.py"
    for head, row in ROWS.items():
        table.write_text(table.read_text().replace(head, head + row))
    shutil.copy(Path(__file__).with_name("extended_cases.py"), tmp_path)
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "extended_cases.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT / "test" / "py")},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
