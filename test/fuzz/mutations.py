"""One-step changes to a program that a rule matches. None knows which rule that is."""

import re
from dataclasses import replace

from builder import TENSOR, Invalid
from programs import LAYOUTS

_INTEGER = re.compile(r"(?<![\w.])(?<!e[-+])-?\d+(?![\w.])")
_FLOAT = re.compile(r"(?<![\w.])-?(\d+\.\d+(e[-+]?\d+)?|\de[-+]\d+|inf)\b")
_SIBLINGS = (
    (" + ", " - ", " * "),
    ("True", "False"),
    ("mean(", "sum(", "amax("),
    ("rsqrt(", "sqrt("),
    ("sigmoid(", "tanh(", "erf("),
    ("silu(", "relu(", "gelu("),
    ("cos(", "sin("),
    ("tril(", "triu("),
    ("cat(", "stack("),
    ("softmax(", "log_softmax("),
    ("'sum'", "'max'"),
    ("f32", "f16", "bf16"),
)
_WORD = re.compile(
    "|".join(
        rf"\b{re.escape(word)}" if word[0].isalpha() else re.escape(word)
        for words in _SIBLINGS
        for word in words
    )
)


def _substitute(g, lines, pattern, change):
    """Changes one match on the right side of one line."""
    places = [
        (line, found)
        for line in lines
        for found in pattern.finditer(g.statements[line], g.statements[line].find(" = "))
    ]
    if not places:
        raise Invalid("there is nothing to change")
    line, found = g.pick(*places[:99])
    text = g.statements[line]
    g.statements[line] = f"{text[: found.start()]}{change(found, line)}{text[found.end() :]}"


def _defined_before(g, line):
    defined = [given.name for given in g.inputs]
    return [*defined, *(TENSOR.search(text)[0] for text in g.statements[:line])][::-1][:99]


def _operand(g, lines):
    """A line, and one of the tensors that it or an earlier line reads."""
    line = g.pick(*lines)
    read = TENSOR.findall(" ".join(text.partition("=")[2] for text in g.statements[: line + 1]))
    if not read:
        raise Invalid("nothing is read")
    return line, g.pick(*read[::-1][:6])


def axis_or_size(g, lines):
    _substitute(g, lines, _INTEGER, lambda x, _: g.pick(int(x[0]) + 1, int(x[0]) - 1, 0, -1, 1))


def constant(g, lines):
    _substitute(g, lines, _FLOAT, lambda x, _: g.pick(*(float(x[0]) * k for k in (1.05, 2, -1)), 1))


def constant_as_tensor(g, lines):
    dtype = g.pick("i64", "f32", "f16", "f64", "b8")
    operand = re.compile(rf"(?<=[-+*/] ){_FLOAT.pattern}|{_FLOAT.pattern}(?= [-+*/] )")
    _substitute(g, lines, operand, lambda x, _: f"torch.full((), {x[0]}, dtype={dtype})")


def function(g, lines):
    def sibling(found, _):
        words = next(words for words in _SIBLINGS if found[0] in words)
        return g.pick(*(word for word in words if word != found[0]))

    _substitute(g, lines, _WORD, sibling)


def operand_order(g, lines):
    pair = re.compile(rf"({TENSOR.pattern})( [-+*@] |, )({TENSOR.pattern}(?!\.)|[\d.]+(?![\de.]))")
    _substitute(g, lines, pair, lambda x, _: f"{x[3]}{x[2]}{x[1]}")


def other_operand(g, lines):
    _substitute(g, lines, TENSOR, lambda _, line: g.pick(*_defined_before(g, line)))


def alpha(g, lines):
    sum_ = re.compile(rf"({TENSOR.pattern}) \+ (.*)")
    _substitute(g, lines, sum_, lambda x, _: f"torch.add({x[1]}, {x[2]}, alpha=2)")


def extra_user(g, lines):
    g.extra_outputs.append(_operand(g, lines)[1])


def write_between(g, lines):
    line, name = _operand(g, lines)
    g.statements.insert(g.pick(line, line + 1), f"{name}.{g.pick('mul_(2)', 'add_(1)', 'neg_()')}")


def step_between(g, lines):
    line, name = _operand(g, lines)
    steps = ("to(f32)", "to(f16)", f"to(bf16).to({g.dtype(name)})", "to(f64)", "clone()")
    step = g.pick(*steps, "transpose(-1, -2)", "flip(-1)", "unsqueeze(0)", "unsqueeze(-1)")
    g.statements.insert(line, f"{name} = {name}.{step}")


def other_input(g, lines):
    used = set(TENSOR.findall(" ".join(g.statements[line] for line in lines)))
    places = [index for index, given in enumerate(g.inputs) if given.name in used]
    if not places:
        raise Invalid("there is no input")
    given = g.inputs[index := g.pick(*places)]
    shape, axis = given.shape, g.pick(*range(len(given.shape) or 1))
    shapes = (*shape[:axis], 1, *shape[axis + 1 :]), shape[1:], (1, *shape), (2, *shape), ()
    changes = (
        {"dtype": g.pick("f32", "f16", "bf16", "f64", "i32")},
        {"shape": g.pick(*shapes)},
        {"layout": g.pick(*LAYOUTS[1:])},
        {"values": g.pick("extreme", "tiny", "shifted")},
    )
    g.inputs[index] = replace(given, **g.pick(*changes))


def in_double_precision(g, lines):
    """Widens all that the lines read and narrows their result, on values that need the digits."""
    used = set(TENSOR.findall(" ".join(g.statements[line] for line in lines)))
    floats = [x for x in g.inputs if x.name in used and x.dtype in ("f32", "f16", "bf16")]
    if not floats:
        raise Invalid("there is nothing to widen")
    last = TENSOR.search(g.statements[lines[-1]])[0]
    g.statements.insert(lines[-1] + 1, f"{last} = {last}.to({g.dtype(last)})")
    g.statements[lines[0] : lines[0]] = [f"{x.name} = {x.name}.to(f64)" for x in floats]
    g.inputs[g.inputs.index(floats[0])] = replace(floats[0], values=g.pick("tiny", "shifted"))


MUTATIONS = (
    *(constant_as_tensor, in_double_precision),
    *(axis_or_size, constant, function, operand_order, other_operand, alpha),
    *(extra_user, write_between, step_between, other_input, other_input, axis_or_size),
)


def mutate(g, first_line):
    def change(g):
        g.pick(*MUTATIONS)(g, range(first_line, len(g.statements))[:99])
        g.replay()
        if "scaled_dot" in "".join(g.statements) and not all(x.numel() for x in g.values.values()):
            raise Invalid("eager's attention checks no shape once an operand is empty")

    return any(g.attempt(change) for _ in range(3))
