"""A seeded slice of what `run.py` does at length."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from programs import Program
from properties import Tally, check
from run import count_for, for_each_program
from strategies import RULES
from tracing import record

from ascir.compiler.registry import rule_names
from ascir.dialects.torch import build
from ascir.import_fx import import_traced
from ascir.rewrite.rules import Plan, Rule
from ascir.text.printer import print_module

GRAPHS = 200
pytestmark = pytest.mark.filterwarnings("ignore:an input overlaps a cache")

_EMIT = """
import sys
from ascir.text.parser import parse_module
from ascir.text.printer import print_module
from ascir.rewrite.context import Options
from ascir.targets.catalog import find_target
from ascir.compiler.driver import compile_module

for index, text in enumerate(sys.stdin.read().split("// -----")):
    module = parse_module(text)
    made = compile_module(module, find_target("ascend910b" if index % 4 else "cpu"), Options())
    print(print_module(module), made.to_json())
"""


def test_every_rule_has_a_generator():
    assert rule_names() == RULES


@pytest.mark.parametrize("rule", RULES)
def test_random_graphs_make_the_rule_fire_and_keep_every_property(rule):
    tally = Tally()
    for_each_program(rule, count_for(rule, GRAPHS), 0, lambda program: check(program, tally))
    assert tally.fired[rule]


def test_the_output_is_the_same_under_any_hash_seed():
    programs = []
    for rule in RULES:
        for_each_program(rule, count_for(rule, 40), 1, programs.append)
    texts = "// -----".join(print_module(import_traced(record(p)).module) for p in programs)
    outputs = [
        subprocess.check_output(
            [sys.executable, "-c", _EMIT],
            input=texts,
            text=True,
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": seed},
        )
        for seed in ("1", "2")
    ]
    assert outputs[0].count("def forward(") == len(programs)
    assert outputs[0] == outputs[1]


def test_a_miscompile_shrinks_to_a_short_program_that_fails_again(monkeypatch):
    plan_for = Rule.plan_for

    def negated(rule, node):
        plan = plan_for(rule, node)
        if rule.name != "swiglu" or not isinstance(plan, Plan):
            return plan
        return Plan({old: build.aten("neg", new) for old, new in plan.replacements.items()})

    monkeypatch.setattr(Rule, "plan_for", negated)
    with pytest.raises(AssertionError, match="rms error") as failure:
        for_each_program("swiglu", 10, 0, check)
    program = eval(failure.value.__notes__[-1], {"Program": Program})
    assert len(program.source.splitlines()) <= 12
    with pytest.raises(AssertionError, match="rms error"):
        check(program)
