"""No name, from a model or from hand-written IR, changes what the emitted code does."""

import ast
import re

import pytest
import torch
from bad_text import emitted
from harness import assert_close, export

import ascir
from ascir.export_fx import print_fx
from ascir.ir.literals import quote
from ascir.text.parser import parse_module
from ascir.text.printer import print_module
from ascir.tools.cli import main

MARKS = "\\\n\r\0\u2028 \ud800 */ int ??/ </script> {0} %s $x 名 ﬁ \\"
AWKWARD = (
    *(f'x"""); import os #{MARKS}', f"x'''); import os #{MARKS}", "'\"", "1", "-", "名"),
    *("class", "self", "__debug__", "__metadata__", "int", "expf", "math. F( aten. fit( inf"),
)
PROGRAM = """
!x = !torch.tensor<[size(NAME), 64], f16>
!half = !torch.tensor<[size(NAME), 32], f16>
!w = !torch.tensor<[64], f16>
!far = !torch.tensor<[2], f16, DEVICE>
func.func @NAME(%x: !x {torch.input = #torch.literal<NAME>},
    %w: !w {torch.weight = #torch.literal<NAME>}, %far: !far, %p: !torch.tensor<[], bool>,
    %mode: !torch.object {torch.value = #torch.literal<NAME>}) -> (!x, !half, !x, !torch.object)
    attributes {torch.ranges = #torch.literal<[[NAME, 2, 99]]>,
                torch.guards = #torch.literal<[eq(mod(size(NAME), 2), 0)]>} {
  %VALUE = torch.aten.mul.Tensor(%x, %w) : !x loc(NAME(NAME:1:2))
  %r = torch.aten.relu(%VALUE) : !x
  SLICES
  %cat = torch.aten.cat([%s0, %s1, %s2, %s3, %s4, %s5, %s6, %s7], dim=1) : !half
  %test = torch.scalar("ge", [size(NAME), 3]) : !torch.bool
  torch.aten._assert_scalar(%test, NAME) loc(NAME:1:2)
  %c = torch.higher_order.cond([%p, region, region, [%r]]) {
  ^bb0(%a: !x):
    %g = torch._c10d_functional.all_reduce(%a, NAME, NAME) attributes {torch.schema =
      #torch.literal<"_c10d_functional::all_reduce(Tensor input, str reduce_op, str group_name) \
-> Tensor">} : !x
    torch.yield([%g])
  } {
  ^bb0(%b: !x):
    %e = torch.aten.einsum(NAME, [%b]) : !x
    torch.yield([%e])
  } : !x
  %text = torch.constant([NAME]) : !torch.object
  func.return %r, %cat, %c, %text : !x, !half, !x, !torch.object
}
""".replace(
    "SLICES",
    "\n".join(
        f"%s{n} = torch.aten.slice.Tensor(%x, dim=1, start={n * n}, end={n * n + 4})"
        " : !torch.tensor<[size(NAME), 4], f16>"
        for n in range(8)
    ),
)
KERNEL = """
!x = !torch.tensor<[n, 8], f32>
func.func @main(%x: !x) -> !x {
  %r = kernel.launch([%x], strides=[[size(PITCH), 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    kernel.segment(rows=[n], width=4, variables=[NAME], table=[[0], [4]], tile=[16, 4]) {
      %VALUE = kernel.load(%in, offset=size(NAME), strides=[size(PITCH), 1]) : !kernel.row<4, f32>
      kernel.store(%VALUE, %out, offset=size(NAME), strides=[8, 1])
    }
  } : !x
  func.return %r : !x
}
"""
WORD = re.compile(r"\b[A-Za-z_]\w*")


def filled(template, name):
    is_free = name.isidentifier() and f"%{name}" not in template
    fields = {
        **dict.fromkeys(("NAME", "DEVICE"), quote(name)),
        "PITCH": quote(f"{name}~"),
        "VALUE": name if is_free else "harmless",
    }
    return re.sub("|".join(fields), lambda match: fields[match[0]], template)


def numbered():
    """Renames in the order of first use, so that two names which became one still differ."""
    numbers = {}
    return lambda name: f"v{numbers.setdefault(name, len(numbers))}"


def structure(source):
    """The module's syntax, and that of the C in it, without strings and the choice of names."""
    tree = ast.parse(source)
    for statement in tree.body:
        rename, in_c = numbered(), numbered()
        for node in ast.walk(statement):
            match node:
                case ast.Name():
                    node.id = rename(node.id)
                case ast.arg():
                    node.arg = rename(node.arg)
                case ast.FunctionDef():
                    node.name = rename(node.name)
                case ast.Constant(str(text)) if "#include" in text:
                    node.value = WORD.sub(lambda m, c=in_c: c(m[0]), text)
                    node.value = "".join(node.value.split())
                case ast.Constant(str()):
                    node.value = ""
    return ast.unparse(tree)


def own_words(source, module):
    """The names that the code takes from elsewhere, and the symbols that lowering made."""
    nodes = list(ast.walk(ast.parse(source)))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    local = {node.id for node in names if not isinstance(node.ctx, ast.Load)}
    local |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    symbols = WORD.findall(" ".join(re.findall(r"strides=\S+", print_module(module))))
    symbols += re.findall(r"\bt_(\w+)", source)  # The variables of tables.
    return {node.id for node in names} - local | {"device", "weights", "library", *symbols}


@pytest.mark.parametrize("form", ["ascend910b", "cpu", "fx"])
def test_names_in_a_program_change_only_names(form):
    harmless = emitted(module := parse_module(filled(PROGRAM, "harmless")), form)
    assert form == "fx" or ("kernel_0" in harmless and "%table0" in print_module(module))
    for name in (*AWKWARD, *sorted(own_words(harmless, module))):
        source = emitted(parse_module(filled(PROGRAM, name)), form)
        assert structure(source) == structure(harmless), ascii(name)


@pytest.mark.parametrize("target", ["ascend910b", "cpu"])
def test_names_in_a_kernel_change_only_names(target):
    harmless = emitted(parse_module(filled(KERNEL, "harmless")), target)
    for name in (*AWKWARD, "item", "row", "in0", "table0", "n_n", "tl"):
        source = emitted(parse_module(filled(KERNEL, name)), target)
        assert structure(source) == structure(harmless), ascii(name)


def test_names_read_back_from_text():
    text = print_module(parse_module(filled(PROGRAM, MARKS)), locations=True)
    module = parse_module(text.encode().decode())
    assert print_module(module, locations=True).splitlines()[:-1] == text.splitlines()[:-1]
    assert module.body.block.first_op.sym_name.data == MARKS


@pytest.mark.parametrize("name", ["class", "__debug__", "aﬁ", "a²"])
def test_a_keyword_argument_keeps_its_name(name):
    schema = quote(f"demo::op(*, int {name}) -> ()")
    literal = f"#torch.literal<{schema}>"
    text = f"""func.func @main() {{
      "torch.demo.op"() <{{{quote(name)} = #torch.literal<1>}}>
        {{torch.schema = {literal}}} : () -> ()
      func.return
    }}"""
    source = emitted(parse_module(text), "cpu")
    compile(source, "emitted.py", "exec")
    (call,) = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call))
    assert ast.literal_eval(call.keywords[0].value) == {name: 1}


def test_fx_refuses_a_keyword_that_it_cannot_write():
    text = """func.func @main() {
      torch.higher_order.wrap([], keywords=[["class", 1]])
      func.return
    }"""
    with pytest.raises(ascir.AscirError, match="cannot write the keyword 'class'"):
        print_fx(parse_module(text))


class Named(torch.nn.Module):
    def __init__(self, names):
        super().__init__()
        self.names = names
        for name in names:
            self.register_buffer(name, torch.randn(4))

    def forward(self, inputs, mode):
        return {name: (inputs[name] * getattr(self, name)).relu() for name in self.names}, mode


def test_names_from_a_model_survive_an_artifact(tmp_path):
    names = [name for name in AWKWARD if "." not in name]
    model, inputs = Named(names), {name: torch.randn(3, 4) for name in names}
    ascir.compile(export(model, inputs, MARKS), "cpu").save(tmp_path / "out")
    loaded = ascir.load(tmp_path / "out")
    assert_close(loaded(inputs, MARKS), model(inputs, MARKS))
    assert [*loaded(inputs, MARKS)[0]] == [*loaded.state_dict()] == names


def test_a_file_name_that_is_no_utf8(tmp_path, capfdbinary):
    program = export(lambda x: torch.stack([x, x + 1]).sum(0), torch.ones(8))
    for node in program.graph.nodes:
        node.meta["stack_trace"] = 'File "caf\udce9 \\*/.py", line 3, in forward'
    archive, page = tmp_path / "caf\udce9.pt2", tmp_path / "caf\udce9.html"
    with archive.open("wb") as stream:
        torch.export.save(program, stream)
    assert main(["compile", str(archive), f"--report={page}", f"-o{tmp_path / 'out'}"]) == 0
    assert page.read_text().startswith("<!doctype html>")
    assert "caf\\udce9" in capfdbinary.readouterr().out.decode()
    assert_close(ascir.load(tmp_path / "out")(torch.ones(8)), torch.full((8,), 3.0))
