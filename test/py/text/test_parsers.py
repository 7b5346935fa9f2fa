"""Any text is read or refused, quickly; `bad_text` says how to run more cases."""

import contextlib
import re

import pytest
from bad_text import (
    SCRAPS,
    VALUES,
    alarm,
    cases,
    emitted,
    follow,
    mutant,
    odd_call,
    outcome,
    randoms,
    valid_programs,
)
from hypothesis import example, given
from hypothesis import strategies as st

from ascir import AscirError
from ascir.compiler.registry import all_passes, make_pass, options_of
from ascir.dialects.torch.schemas import aten_table
from ascir.ir import sizes
from ascir.ir.dtypes import DType
from ascir.ir.function import main_function
from ascir.ir.literals import Device, quote, same, to_text
from ascir.ir.schema import parse_schema
from ascir.rewrite.context import PassContext
from ascir.targets.catalog import find_target
from ascir.text.lexer import MAX_BRACKETS
from ascir.text.parser import parse_module
from ascir.text.printer import print_module
from ascir.tools.programs import parsed
from ascir.verification.profile_csv import read_profile

ANY_TEXT = st.text(st.characters(exclude_categories=()), max_size=8)
TARGETS = ("ascend910b", "cpu", "fx")


def constant(literal):
    return f"func.func @f() {{\n %r = torch.constant({literal}) : !torch.object\n func.return\n}}"


def value_of(literal):
    return main_function(parse_module(constant(literal))).body.block.first_op.literal("value")


def program(shape="[n, 8]", call="torch.aten.relu(%x)", attributes=""):
    return f"""!x = !torch.tensor<{shape}, f32>
func.func @main(%x: !x) -> !x attributes {{{attributes}}} {{
  %y = {call} : !x
  %z = torch.aten.add.Tensor(%y, %x) : !x
  func.return %z : !x
}}"""


def custom(schema, arguments="%x"):
    attribute = f"torch.schema = #torch.literal<{quote(schema)}>"
    name = schema.partition("(")[0].replace("::", ".")
    return program(call=f"torch.{name}({arguments}) attributes {{{attribute}}}")


def soup(*words):
    return st.lists(st.sampled_from(words) | ANY_TEXT, max_size=10).map("".join)


# Fuzzing


@pytest.mark.parametrize(
    "make", [lambda random: mutant(valid_programs(), random), odd_call], ids=["mutants", "calls"]
)
def test_ir_is_refused_or_compiles(make):
    stages = []

    @cases(300)
    @given(randoms.map(make), st.sampled_from(TARGETS))
    def run(text, target):
        stages.append(follow(text, target))

    run()
    assert min(stages.count("refused"), stages.count("emitted")) > len(stages) / 20


def folded(function, left, right):
    return left if right == 0 else sizes.apply(function, left, right)


SIZES = st.recursive(
    st.integers(-9, 9) | (st.sampled_from(["n", "m", "none", "size"]) | ANY_TEXT).map(sizes.symbol),
    lambda size: (
        st.lists(size, max_size=3).map(sizes.total)
        | st.lists(size, max_size=2).map(sizes.product)
        | st.builds(folded, st.sampled_from([*sizes.FUNCTIONS]), size, size)
    ),
    max_leaves=8,
)
LITERALS = st.recursive(
    st.one_of(
        *(st.none(), st.booleans(), st.integers(-(2**200), 2**200), st.floats()),
        *(st.complex_numbers(), ANY_TEXT, st.sampled_from(DType), ANY_TEXT.map(Device), SIZES),
    ),
    lambda literal: st.lists(literal, max_size=3).map(tuple),
    max_leaves=5,
)


@cases(150)
@given(LITERALS)
def test_a_literal_reads_back_as_it_was(literal):
    assert same(value_of(to_text(literal)), literal)


@cases(100)
@given(soup(*VALUES, *SCRAPS, *sizes.FUNCTIONS, "+", "size(", "complex(", "0x", "1e9", "."))
def test_any_literal(text):
    follow(constant(text), "cpu")


@cases(60)
@given(st.lists(SIZES.map(to_text) | soup(*VALUES, *"+-*(),"), max_size=3), randoms)
def test_any_type(shape, random):
    follow(program(f"[{', '.join(shape)}]"), random.choice(TARGETS))


@cases(150)
@given(randoms, soup(*SCRAPS, "Tensor", "float", " x", "(a!)", "?", "...", " -> ", "'", "1e999"))
def test_any_schema(random, scrap):
    line = random.choice([*aten_table().values()])
    start = random.randrange(len(line))
    with alarm(), contextlib.suppress(ValueError):  # The dialect makes a located error of it.
        parse_schema(line[:start] + scrap + line[start + random.randrange(4) :])
    follow(custom(f"demo::op(Tensor x, float y={scrap}, Tensor z) -> Tensor", "%x, z=%x"), "cpu")


@cases(150)
@given(randoms, soup(*VALUES, *"=,{}' ", "9" * 30, "aten.", "softmax", "1_0", "٣"))
def test_any_pass_option(random, value):
    name = random.choice([name for name, kind in all_passes().items() if options_of(kind)])
    option = random.choice([*options_of(all_passes()[name])])
    if given_pass := outcome(make_pass, name, f"{option}={random.choice([value, *VALUES[:7]])}"):
        module = parse_module(random.choice(valid_programs()))
        outcome(given_pass.run, PassContext(find_target("ascend910b")), module)


@cases(200)
@example(cells=["٣"], encoding="utf-8", tail=b"")
@example(cells=["9" * 5000], encoding="utf-8", tail=b"")
@given(
    st.lists(soup(*',;\t"\n\r\0', "1", "1,000", "9" * 5000, "٣", "²", "Add", "N/A"), max_size=4),
    st.sampled_from(["utf-8", "utf-16", "utf-16-be", "gbk"]),
    st.binary(max_size=2),
)
def test_any_profile(tmp_path_factory, cells, encoding, tail):
    text = f"Step Id,Device_id,Name,Type\n{','.join(cells)}\n{cells[0] if cells else 1},0,a,Add\n"
    path = tmp_path_factory.getbasetemp() / "kernel_details.csv"
    path.write_bytes(text.encode(encoding, "replace") + tail)
    profile = outcome(read_profile, path)
    assert profile is None or all(launches.total() for launches in profile.values())


# Limits


def doubling(first, step, times=30):
    for _ in range(times):
        first = step.format(first)
    return first


def branches(depth):
    call = "torch.aten.relu(%x{})"
    for level in reversed(range(depth)):
        inner = f"%r{level} = {call.format(level)} : !x\n torch.yield([%r{level}])"
        region = f"^bb0(%x{level}: !x):\n {inner}".replace("{", "{{").replace("}", "}}")
        call = f"torch.higher_order.wrap([region, %x{{}}]) {{{{\n{region}\n}}}}"
    return program(call=call.format(""))


def aliases(step, count):
    lines = (f"#a{n + 1} = {step.format(f'#a{n}')}\n" for n in range(count))
    return f"#a0 = 1\n{''.join(lines)}{program(attributes=f'note = #a{count}')}"


def summed(stem, count):
    return f"({' + '.join(f'{stem}{n}' for n in range(count))})"


REFUSED = {
    "unclosed string": (constant('"' + "a" * 100_000), "before closing string"),
    "unclosed at the start": ('"' + "a" * 100, "before closing string"),
    "windows path": (constant('"the folder of all the models is C:\\users"'), "unknown escape"),
    "wide comma": (program(call="torch.aten.mul.Tensor(%x\uff0c %x)"), "U+FF0C FULLWIDTH COMMA"),
    "superscript": (program("[²]"), "SUPERSCRIPT TWO"),
    "digits": (constant("9" * 100_000), "more than 1000 digits"),
    "bits": (constant(2**256), "more than 256 bits"),
    "bits of a product": (constant("*".join(["9" * 70] * 10_000)), "more than 256 bits"),
    "terms": (constant(summed("n", 257)), "more than 256 terms"),
    "product": (constant(f"{summed('n', 200)} * {summed('m', 200)}"), "when it is multiplied out"),
    "nested product": (constant(doubling("n", "min({}, k) * (a + b)")), "multiplied out"),
    "exponent": (constant("*".join("n" * 10_000)), "more than 64 factors"),
    "rank": (program(str([1] * 65)), "more than 64 axes"),
    "extent": (program(f"[{2**63}]"), "does not fit in 64 bits"),
    "elements": (program(str([2**32] * 2)), "does not fit in 64 bits"),
    "count": (program(f"[{', '.join(f'n{n} + 1' for n in range(40))}]"), "than 4096 terms"),
    "regions": (branches(MAX_BRACKETS), "more than 64 open brackets"),
    "aliases": (aliases("[{0}, {0}]", 60), "expands to more than 256"),
    "alias chain": (aliases("[" * 60 + "{}" + "]" * 60, 200), "nests too deeply"),
    "splat": (program(attributes=f"a = dense<0> : tensor<{2**40}xi8>"), "no tensor data"),
    "width": (program(attributes=f"a = 1 : i{2**40}"), "more than 256 bits"),
    "resources": ("{-# external_resources: {} #-}", "only dialect resources"),
    "range": (program(attributes='torch.ranges = #torch.literal<[["n", nan, 2]]>'), "is empty"),
    "long schema": (custom(f"demo::op({'Tensor x, ' * 1000}) -> Tensor"), "than 8192 characters"),
    "long type": (custom(f"demo::op({'a' * 8000}$ x) -> Tensor"), "cannot read"),
    "unnamed": (custom("demo::op(*, Tensor) -> Tensor", ""), "a name of its own"),
    "named twice": (custom("demo::op(Tensor x, Tensor x) -> Tensor"), "a name of its own"),
    "odd default": (custom("demo::op(Any y={1}, Tensor x) -> Tensor", "x=%x"), "'x' is required"),
    "no body": ('"builtin.module"() ({}) : () -> ()', "a body of one block"),
    "stray region": (constant("[region]"), "it takes no region"),
    "stray slot": (program(attributes="a = #torch.literal<_>"), "holds '_' or 'region'"),
    "loader": (custom("import_module::a.b(str x) -> Tensor", '"a"'), "no name for an operator"),
    "attribute": (constant("torch.ops.aten.add.__class__"), "no name for an operator"),
}


@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=REFUSED)
def test_refused_at_once(text, message):
    with alarm(), pytest.raises(AscirError, match=rf"^in.mlir:\d+:\d+: .*{re.escape(message)}"):
        parse_module(text, "in.mlir")


@pytest.mark.parametrize(
    ("shape", "call"),
    [
        ("[8]", "torch.aten.slice_scatter(%x, %x, start=0, step=0)"),
        ("[]", "torch.aten.slice_scatter(%x, %x)"),
        ("[]", "torch.aten.to.other(2, %x)"),
        ("[n, 8]", "npu.rms_norm(%x, eps=n, dtype=f32)"),
    ],
)
def test_odd_calls_crash_no_pass(shape, call):
    assert follow(program(shape, call), "ascend910b")


def test_empty_text_has_no_place_to_point_at():
    with pytest.raises(AscirError, match=r"^in.mlir: there is no IR in it$"):
        parse_module("", "in.mlir")


POWER = "*".join("n" * 64)
AT_THE_LIMITS = {
    "regions": branches(MAX_BRACKETS - 5),
    "rank": program(f"[{'1, ' * 62}n, 8]"),
    "extent": program(f"[{2**63 - 1}]"),
    "terms": program(call=f"torch.aten.mul.Tensor(%x, {summed('n*', 256)})"),
    "exponent": program(
        f"[n, {POWER}]", attributes=f'torch.ranges = #torch.literal<[["n", {2**62}, inf]]>'
    ),
    "endless division": constant(f"floordiv({POWER}, n + {summed('z', 8)})"),
}


@pytest.mark.parametrize("text", AT_THE_LIMITS.values(), ids=AT_THE_LIMITS)
def test_what_is_within_the_limits_compiles(text):
    assert follow(text, "ascend910b") == "emitted"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("squeeze.dim(%x, 5)", "torch rejects the call: Dimension out of range"),
        ("split.sizes(%x, [3, 5], dim=1)", "it has 2 results, not 1"),
        ("argmax(%x)", r"torch gives int64\[\], not float32"),
    ],
)
def test_a_crash_is_blamed_on_the_call_that_torch_rejects(call, message):
    text = program(call=f"torch.aten.{call}")
    with pytest.raises(AscirError, match=f"^in.mlir:3:3: .*{message}"), parsed(text, "in.mlir"):
        raise IndexError


def test_a_crash_on_valid_ir_stays_a_crash():
    for text in valid_programs()[:3]:
        with pytest.raises(IndexError), parsed(text, "in.mlir"):
            raise IndexError


# Other spellings of the same program


@pytest.mark.parametrize("name", ["输入", "x名", "e\u0301", "मान"])
def test_names_in_any_script(name):
    plain = program(f"[size({quote(name)}), 8]").replace("%y", "%0")
    written = program(f"[{name}, 8]").replace("%y", f"%{name}").replace("!x", f"!{name}")
    module = parse_module(f"\ufeff// {name}\n{written}".replace(" = ", "\u00a0=\u3000"))
    assert print_module(module) == print_module(parse_module(plain))
    module = parse_module(written.replace("@main", f"@{name}"))
    assert main_function(parse_module(print_module(module))).sym_name.data == name
    assert emitted(module, "cpu") == emitted(parse_module(plain), "cpu")


def test_numbered_names_do_not_collide_when_printed():
    assert follow(program().replace("%y", "%x_1_2").replace("%z", "%x_3"), "cpu") == "emitted"
