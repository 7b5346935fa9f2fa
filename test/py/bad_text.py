"""Strategies for text that is nearly right, and the promise that any text is held to.

`ASCIR_FUZZ_TEXT=50 pytest test/py/text/test_parsers.py` runs 50 times the cases, from a new seed.
"""

import contextlib
import os
import re
import signal
from functools import cache
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from ascir.codegen.module import print_python
from ascir.compiler.pipeline import Lower, Optimize
from ascir.compiler.registry import all_passes
from ascir.dialects.registry import find_operation
from ascir.dialects.torch.shape_functions import SHAPE_FUNCTIONS
from ascir.dialects.verify import verify
from ascir.errors import AscirError
from ascir.export_fx import print_fx
from ascir.rewrite.context import PassContext
from ascir.rewrite.passes import RulePass
from ascir.targets.catalog import find_target
from ascir.targets.inventory import pools
from ascir.text.parser import parse_module
from ascir.text.printer import print_module
from ascir.tools.programs import parsed

TEST = Path(__file__).parents[1]
SCALE = int(os.environ.get("ASCIR_FUZZ_TEXT", "1"))
TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"|[%@!#^]?[\w.]+|\s+|.', re.S)
VALUES = (
    *("0", "1", "-1", "2", "7", "-9", "9223372036854775807", "1.5", "inf", "nan", "true", "none"),
    *("[]", "[0]", "[1, 1]", "[[1]]", "[none]", '""', '"x"', "n", "batch", "floordiv(1, batch)"),
    *("f16", "f32", "i64", "bool", "c64", "device", "region", "torch.strided", "complex(0.0, 1.0)"),
)
SHAPES = (
    "[]",
    "[0]",
    "[8]",
    "[8, 8]",
    "[n, 8]",
    "[1, 8]",
    "[2, n, 8]",
    "[2, 2, 8, 8]",
    f"[{2**40}, 8]",
)
DTYPES = ("f32", "f32", "f16", "f16", "i64", "bool")
ARGUMENTS = {
    "tensor": (*["%x"] * 12, *["%y"] * 5, "2", "%o"),
    "int": ("0", "0", "1", "1", "-1", "-1", "2", "8", "8", "-3", "n", "%i", str(2**40)),
    "scalar": ("0", "1", "2", "0.5", "-1", "true", "nan", "n", "%i", str(2**70)),
    "float": ("0.0", "1.0e-05", "1", "inf", "n"),
    "bool": ("true", "false"),
    "str": ('"none"', '"tanh"', '"silu"', '"floor"'),
    "scalartype": DTYPES,
}
SCRAPS = (*'"\\()[]{}<>,:=*-%@#!^\0\n', "_", "批量", "\ud800", "²", "//", "loc(", "{-#", "dense<0>")


def cases(count):
    return settings(
        max_examples=count * SCALE,
        derandomize=SCALE == 1,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


@contextlib.contextmanager
def alarm(seconds=20):
    """Turns a hang into a failure. It counts CPU time, so a busy machine does not set it off."""

    class Hang(BaseException):
        """No `except Exception` of the product's may take it."""

    def ring(*_):
        raise Hang

    previous = signal.signal(signal.SIGVTALRM, ring)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    except Hang as hang:
        raise AssertionError("it hangs") from hang
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def outcome(function, *arguments):
    """The result, or None for a refusal, which must be short."""
    with alarm():
        try:
            return function(*arguments)
        except AscirError as error:
            assert 0 < len(str(error)) < 1000
            return None


def emitted(module, target):
    """What `--optimize --lower --emit=python` prints, or for "fx" what `--emit=fx` does."""
    if target == "fx":
        return print_fx(module)
    context = PassContext(find_target(target))
    for pipeline in (Optimize(), Lower()):
        pipeline.run(context, module)
        verify(module)
    return print_python(module, context.target)


def _compiled(text, target):
    with parsed(text, "in.mlir") as module:
        return emitted(module, target)


def follow(text, target):
    """Takes text as far as it goes, and names the last stage that it passed."""
    if (module := outcome(parse_module, text)) is None:
        return "refused"
    printed = print_module(module)
    assert print_module(parse_module(printed)) == printed
    if (source := outcome(_compiled, text, target)) is None:
        return "parsed"
    compile(source, "emitted.py", "exec")
    return "emitted"


@cache
def valid_programs():
    """Each function of the lit tests with its kernels, the stored texts, and some as generic."""
    found = [path.read_text() for path in sorted(TEST.glob("fixtures/format-1/*.mlir"))]
    for path in sorted(TEST.glob("lit/*/**/*.mlir")):
        for part in path.read_text().split("// -----"):
            if "expected-error" in part:
                continue
            code = re.sub(r"(?m)^ *//.*\n", "", part)
            aliases = re.findall(r"(?m)^(([!#]\w+) = .*\n)", code)
            for function in re.findall(r"(?ms)^func\.func.*?^}\n", code):
                for name in dict.fromkeys(re.findall(r"kernel\.launch\((@\w+)", function)):
                    function += re.search(rf"(?ms)^kernel\.func\({name}\b.*?^}}\n", code)[0]
                found.append("".join(a for a, name in aliases if name in function) + function)
    some = found[2 :: len(found) // 30]
    generic = (print_module(parse_module(t), generic=True, locations=True) for t in some)
    return [*found, *generic]


def _kind(token):
    return re.match(r'[%!"]|torch\.aten\.|npu\.|kernel\.|', token)[0] or (
        "value" if re.fullmatch(r"[\d.]+|true|false|none|batch|[fi]\d\d|bf16|bool", token) else None
    )


def mutate(text, random):
    """Most changes keep the syntax, so that they reach the verifiers and the passes."""
    tokens = TOKEN.findall(text)
    if not (places := [n for n, token in enumerate(tokens) if _kind(token)]):
        return text + random.choice(SCRAPS)
    place, anywhere = random.choice(places), random.randrange(len(tokens))
    alike = [token for token in tokens if _kind(token) == _kind(tokens[place])]
    new = random.choice(VALUES)
    match random.randrange(12):
        case 0 | 1 | 2 | 3:
            tokens[place] = random.choice(alike)
        case 4 | 5:
            tokens[place] = new
        case 6:
            tokens = [new if token == tokens[place] else token for token in tokens]
        case 7:
            tokens[place] += f", {random.choice(alike)}"
        case 8:
            if pieces := list(re.finditer(r"\[[^\[\]]*\]|, \w+=[\w.%-]+|, \w+(?=[],])", text)):
                start, end = random.choice(pieces).span()
                return text[:start] + (new if text[start] == "[" else "") + text[end:]
        case 9:
            lines = text.splitlines(keepends=True)
            line = lines.pop(random.randrange(len(lines)))
            lines.insert(random.randrange(len(lines) + 1), line * random.randrange(3))
            return "".join(lines)
        case 10:
            tokens[anywhere] = random.choice((*SCRAPS, "", tokens[anywhere][1:]))
        case 11:
            return text[: random.randrange(len(text))]
    return "".join(tokens)


def mutant(texts, random):
    text = random.choice(texts)
    for _ in range(random.choice((1, 1, 2))):
        text = mutate(text, random)
    return text


@cache
def _handled_schemas():
    kinds = (kind for kind in all_passes().values() if issubclass(kind, RulePass))
    roots = {root for kind in kinds for rule in kind().rules() for root in rule.roots}
    found = map(find_operation, sorted({*roots, *pools(), *SHAPE_FUNCTIONS}))
    return [(kind.name, kind.SCHEMA) for kind in found if kind and kind.SCHEMA]


def _argument(type_name, random):
    if random.random() < 0.04:
        return random.choice(VALUES)
    if type_name.endswith("?"):
        return "none" if random.random() < 0.3 else _argument(type_name[:-1], random)
    if type_name.endswith("]"):
        item, count = type_name.rpartition("[")[0], random.choice((0, 1, 1, 2, 2, 3))
        return f"[{', '.join(_argument(item, random) for _ in range(count))}]"
    return random.choice(ARGUMENTS.get(type_name.removeprefix("Sym").lower(), VALUES))


def odd_call(random):
    """A call that some rule knows, with arguments of the right kinds and no regard for sense."""
    name, schema = random.choice(_handled_schemas())
    arguments = ", ".join(
        f"{parameter.name}={_argument(parameter.type, random)}"
        for parameter in schema.parameters
        if parameter.is_required or random.random() < 0.4
    )
    x, y, other = (
        f"!torch.tensor<{random.choice(SHAPES)}, {random.choice(DTYPES)}>" for _ in range(3)
    )
    types = [random.choice((x, x, other)) for _ in schema.returns]
    names, listed = ", ".join(f"%r{n}" for n in range(len(types))), ", ".join(types)
    return (
        f"func.func @main(%x: {x}, %y: {y}, %i: !torch.int, %o: !torch.object) -> ({listed}) {{\n"
        f"  {names} = {name}({arguments}) : {listed}\n"
        f"  func.return {names} : {listed}\n}}\n"
    )


# One seed for all of a case's choices: drawn one by one, they would favour the first token.
randoms = st.randoms(use_true_random=True)
