"""The HTML report, through the data that its script draws."""

import base64
import gzip
import hashlib
import json
import runpy
from html.parser import HTMLParser

import pytest
import torch
from torch import nn

from ascir.compiler.api import build
from ascir.import_fx import import_with_state
from ascir.rewrite.context import Options
from ascir.targets.catalog import find_target
from ascir.text.parser import parse_module
from ascir.text.printer import print_module
from ascir.tools.page import Recorder
from ascir.tools.page.excerpts import Excerpts

AWKWARD = "a\"'`\n</script><!--<script>$data ${x} \u2028\\ <img src=x>"


class Page(HTMLParser):
    """Compiles a program, and reads the page about it as a browser would."""

    def __init__(self, program, target="ascend910b", title="model"):
        super().__init__()
        self.tags, self.texts, self.printed = [], [], []
        recorder = Recorder(find_target(target))

        def observe(name, module):
            recorder.observe(name, module)
            self.printed.append(anonymous(module.clone()))

        self.artifact = build(import_with_state(program), find_target(target), Options(), observe)
        self.html = recorder.render(title, self.artifact.source, self.artifact.report)
        self.feed(self.html)
        *_, self.packed, self.script = self.texts
        self.data = json.loads(gzip.decompress(base64.b64decode(self.packed)))
        self.launches = [node for node in self.data["nodes"] if "launches" in node]

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts += [text] if text.strip() else []

    def replaced_by(self, node):
        originals = (self.data["origins"][index] for index in node["origins"])
        return [original["op"].split(".")[1] for original in originals if original["launches"]]

    def texts_after_passes(self):
        lines = []
        for step in self.data["passes"]:
            old, lines = lines, []
            for edit in step["edits"] or [len(old)]:
                if isinstance(edit, list):
                    lines += edit
                else:
                    lines, old = lines + old[: max(edit, 0)], old[abs(edit) :]
            assert not old
            yield "\n".join(lines)


def anonymous(module):
    for op in module.walk():
        for value in (*op.results, *(x for r in op.regions for x in r.block.args)):
            value.name_hint = None
    return print_module(module)


def exported(function, *inputs):
    module = type("Model", (nn.Module,), {"forward": staticmethod(function)})()
    return torch.export.export(module, inputs)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(64, 64)
        self.scale = nn.Parameter(torch.ones(64))

    def forward(self, x):
        y = self.linear(x)
        return torch.sigmoid(y) * self.scale.exp() + x


@pytest.fixture(scope="module")
def layers():
    model = nn.Sequential(*(Layer() for _ in range(4))).half()
    return torch.export.export(model, (torch.randn(8, 64).half(),))


@pytest.fixture(scope="module")
def page(layers):
    return Page(layers)


def test_the_counts_are_those_of_the_report(page):
    report = page.artifact.report
    assert (page.data["before"], page.data["after"]) == (20, 8)
    assert sum(original["launches"] for original in page.data["origins"]) == report.launches_before
    assert sum(node["launches"] for node in page.launches) == report.launches_after
    assert page.data["passes"][-1]["launches"] == report.launches_after
    assert sum(remark["count"] for remark in page.data["remarks"]) == len(report.remarks)


@pytest.mark.parametrize(("target", "language"), [("ascend910b", "Triton"), ("cpu", "C")])
def test_a_kernel_shows_its_code_and_what_it_replaced(layers, target, language):
    page = Page(layers, target)
    # The first layer's kernel reads the program's input, whose row pitch it takes at run time.
    first, later = page.data["kernels"]
    assert [node["op"] for node in page.launches[1::2]] == [first["name"], *[later["name"]] * 3]
    for kernel in first, later:
        assert kernel["language"] == language
        assert kernel["text"] in page.artifact.source
        assert kernel["text"].count("{") == kernel["text"].count("}")
    assert page.replaced_by(page.launches[1]) == ["sigmoid", "mul", "add"]
    assert page.launches[1]["region"] == {"before": 3, "after": 1}
    assert [node["reads"] for node in page.launches[:4]] == [[0], [0, 1], [2], [2, 3]]


def test_calls_that_share_their_originals_are_counted_together():
    def towers(xs, weights):
        return torch.cat([x @ weight for x, weight in zip(xs, weights, strict=True)], 1)

    xs = [torch.randn(8, 16 + 16 * (i % 3)).half() for i in range(40)]
    page = Page(exported(towers, xs, [torch.randn(x.shape[1], 16).half() for x in xs]))
    grouped = [node for node in page.launches if node["kind"] == "vendor"]
    assert [node["region"] for node in grouped] == [{"before": 40, "after": 2}] * 2


def test_layers_fold(page):
    assert page.data["repeats"] == [[1, 2, 4]]
    assert [remark["count"] for remark in page.data["remarks"] if remark["applied"]] == [4]


def test_a_remark_is_at_its_line(page):
    (remark,) = (remark for remark in page.data["remarks"] if remark["applied"])
    (excerpt,) = (each for each in page.data["excerpts"] if each["place"] == remark["place"])
    assert excerpt["function"] == "Layer.forward"
    assert "torch.sigmoid(y)" in excerpt["lines"][excerpt["line"] - excerpt["first"]]
    assert [remark["place"], remark["message"]] in page.launches[1]["remarks"]


def test_the_edits_give_the_ir_after_each_pass(page):
    assert [anonymous(parse_module(text)) for text in page.texts_after_passes()] == page.printed
    steps = zip(page.data["passes"][1:], page.printed, page.printed[1:], strict=False)
    assert all(bool(step["edits"]) == (before != after) for step, before, after in steps)


def test_a_diff_leaves_out_the_users_of_a_replaced_value(page):
    (step,) = (step for step in page.data["passes"] if step["name"] == "fuse-kernels")
    added = "\n".join(line for edit in step["edits"] if isinstance(edit, list) for line in edit)
    assert added.count("kernel.launch") == 4
    assert "addmm" not in added.replace("%addmm", "")


def test_regions_are_drawn_inside_their_operation():
    def branch(x):
        return torch.cond(x.sum() > 0, lambda x: x.sin() * 2, lambda x: x.cos() + x, (x,)).flip(0)

    page = Page(exported(branch, torch.randn(8, 64)))
    nodes = page.data["nodes"]
    inner = [node for node in nodes if node["depth"] == 1]
    assert [node["kind"] for node in inner] == ["kernel", "boundary"] * 2
    assert [page.replaced_by(node) for node in inner[::2]] == [["sin", "mul"], ["cos", "add"]]
    assert [nodes[index]["op"] for index in inner[0]["reads"]] == ["cond"]
    assert [nodes[index]["op"] for index in page.launches[-1]["reads"]] == ["yield", "yield"]
    code = {kernel["name"]: kernel["text"] for kernel in page.data["kernels"]}
    assert "sin(" in code[inner[0]["op"]] and "cos(" in code[inner[2]["op"]]
    assert [anonymous(parse_module(text)) for text in page.texts_after_passes()] == page.printed


def test_a_reader_follows_the_write():
    def update(cache, x):
        cache.copy_(x.flip(0))
        return cache.cumsum(0)

    page = Page(exported(update, torch.zeros(4), torch.ones(4)))
    assert [page.data["nodes"][i]["op"] for i in page.launches[-1]["reads"]] == ["aten.copy_"]


def test_a_program_that_does_nothing():
    data = Page(exported(lambda x: x, torch.ones(2))).data
    assert [node["op"] for node in data["nodes"]] == ["inputs", "outputs"]
    assert data["remarks"] == data["kernels"] == data["repeats"] == []


def test_the_page_is_the_same_each_time(layers, page):
    assert Page(layers).html == page.html


def test_the_page_needs_nothing_else(page):
    assert not any({"src", "href"} & attributes.keys() for _, attributes in page.tags)
    (policy,) = (a["content"] for _, a in page.tags if "http-equiv" in a)
    digest = base64.b64encode(hashlib.sha256(page.script.encode()).digest()).decode()
    assert policy.startswith("default-src 'none'") and digest in policy


def test_names_from_the_model_stay_text(tmp_path, page):
    file = tmp_path / "<!--'<b>.py"
    file.write_text(
        f"def forward(x):\n    return x[{AWKWARD!r}].sin() * 2  # </script>\n", encoding="utf-8"
    )
    function = runpy.run_path(str(file))["forward"]
    awkward = Page(exported(function, {AWKWARD: torch.ones(8, 64)}), title=AWKWARD)
    assert awkward.html.replace(awkward.packed, page.packed) == page.html
    assert awkward.data["title"] == AWKWARD
    assert "</script><!--" in awkward.data["nodes"][0]["values"][0]
    (excerpt,) = awkward.data["excerpts"]
    assert excerpt["file"] == str(file)
    assert excerpt["lines"] == file.read_text(encoding="utf-8").splitlines()
    assert [anonymous(parse_module(t)) for t in awkward.texts_after_passes()] == awkward.printed
    assert not any(way in page.script for way in ("innerHTML", "outerHTML", "AdjacentHTML"))


FUNCTION = "TOKEN = 'private'\ndef f(x):\n    # why\n    return x\nKEY = 'private'\n"


@pytest.mark.parametrize(
    ("name", "content", "line", "reason"),
    [
        ("model.txt", FUNCTION, 4, "not in a .py file"),
        ("model.py", None, 4, "not found"),
        ("model.py", FUNCTION, 1, "not code in a function"),
        ("model.py", FUNCTION, 3, "not code in a function"),
        ("model.py", FUNCTION, 99, "not code in a function"),
        ("model.py", "user: private key\n", 1, "as Python"),
        ("model.py", "\0\xff", 1, "as Python"),
        ("mo\0del.py", None, 1, ""),
    ],
)
def test_only_code_in_a_python_function_is_embedded(tmp_path, name, content, line, reason):
    if content:
        (tmp_path / name).write_bytes(content.encode("latin-1"))
    excerpt = Excerpts().at(f"{tmp_path / name}:{line}")
    assert reason in excerpt["missing"]
    assert "lines" not in excerpt


def test_an_excerpt_ends_with_its_function_and_follows_no_link_to_other_files(tmp_path):
    for name in ("model.py", "notes"):
        (tmp_path / name).write_text(FUNCTION)
    (tmp_path / "link.py").symlink_to(tmp_path / "notes")
    assert Excerpts().at(f"{tmp_path}/model.py:4")["lines"] == FUNCTION.splitlines()[1:4]
    assert "lines" not in Excerpts().at(f"{tmp_path}/link.py:4")
    assert "no source line" in Excerpts().at("<add_1>")["missing"]
