"""A short spelling for two programs that differ in one step: one that is taken, and a near miss.

`{a|b}` is `a` in the first and `b` in the second. `f16[4, n]` is a tensor type, and among the
operands it stands for a new input, or after `weight` for a weight. `%x = f16[4]` names an input.
A program returns the results of its last line, unless it says `return %a, %b`.
"""

import re

import pytest
from harness import run_passes

from ascir.rewrite.reuse import current_graphs
from ascir.targets.catalog import find_target
from ascir.text.parser import parse_module
from ascir.text.printer import print_module

_TYPE = r"\b(bool|[uif]\d+|bf16|c64)(\[[^\]]*\])"


def hit_and_miss(text):
    return [re.sub(r"\{([^{}|]*)\|([^{}|]*)\}", side, text) for side in (r"\1", r"\2")]


def program(text):
    arguments, body, types, returned = [], [], {}, []

    def argument(kind, name=None):
        name = name or f"%input{len(arguments)}"
        types[name] = kind.removeprefix("weight ")
        weight = f' {{torch.weight = #torch.literal<"{name[1:]}">}}' * (types[name] != kind)
        arguments.append(f"{name}: {types[name]}{weight}")
        return name

    for line in filter(None, map(str.strip, text.splitlines())):
        if line.startswith("return "):
            returned = line.removeprefix("return ").split(", ")
            continue
        names, value = re.fullmatch(r"(?:(%[^=(]*) = )?(.*)", line).groups()
        if re.fullmatch(f"(weight )?{_TYPE}", value):
            argument(value, names)
            continue
        call, _, results = value.rpartition(" : ")
        call = re.sub(f"(weight )?{_TYPE}", lambda found: argument(found[0]), call)
        kinds = [found[0] for found in re.finditer(_TYPE, results)]
        returned = names.split(", ") if names else [f"%result{n}" for n in range(len(kinds))]
        types.update(zip(returned, kinds, strict=True))
        dialect = "" if call.startswith("npu.") else "torch."
        body.append(f"{', '.join(returned)} = {dialect}{call} : {results}")
    gives = ", ".join(types[name] for name in returned)
    head = f"func.func @main({', '.join(arguments)}) -> ({gives}) {{"
    lines = [head, *body, f"func.return {', '.join(returned)} : {gives}", "}"]
    return re.sub(_TYPE, r"!torch.tensor<\2, \1>", "\n".join(lines))


def pairs(text, target):
    """The hit and then the near miss, each as IR and a target."""
    return zip(map(program, hit_and_miss(text)), hit_and_miss(target), strict=True)


def rewritten(source, name, target):
    """Whether the pass changes the program, and its remarks."""
    module, remarks = run_passes(source, name, target=target)
    return print_module(module) != print_module(parse_module(source)), remarks


def assert_only_the_hit_is_rewritten(name, text, reason, target="ascend910b"):
    """A `reason` of None is for the rules that make no remarks."""
    (hit, hit_target), (miss, miss_target) = pairs(text, target)
    changed, remarks = rewritten(hit, name, hit_target)
    assert changed, remarks
    changed, remarks = rewritten(miss, name, miss_target)
    assert not changed
    assert reason is None or any(reason in remark.message for remark in remarks), remarks


def verdict(source, target, implementation):
    """Why the implementation refuses the program's last operation, or None if it takes it."""
    (graph,) = current_graphs(parse_module(source), find_target(target))
    selection = graph.node(graph.block.last_op.prev_op).implementations()
    verdicts = {candidate.name: None for candidate in selection.candidates()}
    return (verdicts | {entry.name: why for entry, why in selection.refusals()})[implementation]


def assert_only_the_hit_is_taken(implementation, text, reason, target):
    hit, miss = (verdict(*pair, implementation) for pair in pairs(text, target))
    assert hit is None
    assert miss is not None and reason in miss


def each_case(table, target="ascend910b"):
    """Parametrises by `{subject: [(reason, program) or (reason, program, target)]}`."""
    cases = [
        pytest.param(subject, reason, text, *own or [target], id=f"{subject}: {reason}")
        for subject, rows in table.items()
        for reason, text, *own in rows
    ]
    return pytest.mark.parametrize(("subject", "reason", "text", "target"), cases)
