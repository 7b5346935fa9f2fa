"""This package alone changes the IR. Rules return plans, and other passes yield edits."""

# ruff: noqa: F401
from ascir.rewrite.context import Options, PassContext
from ascir.rewrite.edits import (
    Edit,
    EditPass,
    Erase,
    Insert,
    Move,
    Name,
    Redirect,
    Replace,
    apply_edits,
    call_like,
)
from ascir.rewrite.graph import Node, Value
from ascir.rewrite.launches import launches_of, planned_launches
from ascir.rewrite.passes import Pass, RulePass, option, rule_pass
from ascir.rewrite.reuse import current_graphs
from ascir.rewrite.rules import Miss, Plan, Rule, exact_rule, rule
