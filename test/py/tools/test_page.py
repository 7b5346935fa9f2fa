"""The HTML report, through the data that its script draws."""

import base64
import gzip
import hashlib
import json
import runpy
from html.parser import HTMLParser

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from ascir.compiler.building import build
from ascir.import_fx import import_with_state
from ascir.rewrite.context import Options
from ascir.targets.catalog import find_target
from ascir.text.parser import parse_module
from ascir.text.printer import print_module
from ascir.tools.page import Recorder
from ascir.tools.page.excerpts import Excerpts
from ascir.utils.paths import shorten_path

AWKWARD = "a\"'`\n</script><!--<script>$data ${x} \u2028\\ <img src=x>"


class Page(HTMLParser):
    """Compiles a program, and reads the page about it as a browser would."""

    def __init__(self, program, target="ascend910b", title="model", **options):
        super().__init__()
        self.tags, self.texts, self.printed = [], [], []
        recorder = Recorder(find_target(target))

        def observe(name, module):
            recorder.observe(name, module)
            if name != "lower-to-kernels":
                self.printed.append(anonymous(module.clone()))

        imported, options = import_with_state(program), Options(**options)
        self.artifact = build(imported, find_target(target), options, observe)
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

    def remarks_of(self, node):
        remarks = (self.data["remarks"][index] for index in node["remarks"])
        return [(remark["rule"], remark["applied"]) for remark in remarks]

    def source_at(self, place):
        excerpt = dict(self.data["excerpts"])[place]
        return excerpt["lines"][excerpt["line"] - excerpt["first"]].strip()

    def shares_of(self, node):
        """Return them by the first word of each line."""
        return {self.source_at(place).split()[0]: share for place, share in node["lines"]}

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
    assert [page.remarks_of(node) for node in grouped] == [[("grouped_matmul", True)]] * 2


def test_layers_fold(page):
    # The first layer fits its input, where the others read what a kernel wrote.
    assert page.data["repeats"] == [[3, 2, 3]] and "range(1, 4)" in page.artifact.source
    assert [remark["count"] for remark in page.data["remarks"] if remark["applied"]] == [4]


def test_a_remark_is_at_its_line(page):
    (remark,) = (remark for remark in page.data["remarks"] if remark["applied"])
    assert dict(page.data["excerpts"])[remark["place"]]["function"] == "Layer.forward"
    assert "torch.sigmoid(y)" in page.source_at(remark["place"])
    assert page.remarks_of(page.launches[1]) == [("generated_kernel", True)]


def rotated(x, cos, sin):
    return x * cos + torch.cat([-x[..., 32:], x[..., :32]], -1) * sin


@pytest.fixture(scope="module")
def attention():
    def forward(qkv, cos, sin):  # Export records only the frames of this name.
        q, k, v = (x.view(1, 128, 4, 64).transpose(1, 2) for x in qkv.chunk(3, -1))
        turned = rotated(q, cos, sin), rotated(k, cos, sin)
        mask = torch.ones(128, 128, dtype=torch.bool).tril()
        return F.scaled_dot_product_attention(*turned, v, mask)

    shapes = (1, 128, 768), (128, 64), (128, 64)
    return Page(exported(forward, *(torch.ones(shape).half() for shape in shapes)))


def test_a_remark_is_on_the_launch_that_its_rule_made(attention):
    rotary, attend = attention.launches
    assert attention.remarks_of(rotary) == [("rope", True), ("generated_kernel", True)]
    assert attention.remarks_of(attend) == [("attention", True)]


def test_a_kernel_is_charged_to_the_lines_that_do_its_work(attention):
    rotary, attend = attention.launches
    # The kernel's root is the copy of V that the attention call needs.
    shares = attention.shares_of(rotary)
    assert list(shares) == ["turned", "return"] and shares["turned"] > 0.6
    assert sum(shares.values()) == pytest.approx(1)
    by_line = attention.artifact.report.estimate.by_line
    assert [us for _, us in by_line] == pytest.approx(
        [attend["us"] + rotary["us"] * shares["return"], rotary["us"] * shares["turned"]]
    )


def test_a_mask_that_was_proved_causal_is_no_part_of_attention(attention):
    attend = attention.launches[-1]
    assert attention.replaced_by(attend) == ["scaled_dot_product_attention"]
    assert attention.shares_of(attend) == {"return": 1}


def test_a_miss_is_on_the_refused_launch_and_not_on_others_of_its_line():
    def towers(xs, weights):
        return torch.cat([x @ weight for x, weight in zip(xs, weights, strict=True)], 1)

    page = Page(exported(towers, *([torch.ones(16, 16).half() for _ in range(50)] for _ in "xw")))
    *grouped, cat = page.launches
    assert {tuple(page.remarks_of(node)) for node in grouped} == {(("grouped_matmul", True),)}
    assert page.remarks_of(cat) == [("generated_kernel", False)]


def test_a_fusion_that_is_undone_shows_as_missed():
    program = exported(rotated, *torch.ones(3, 4, 64))
    page = Page(program, disabled=frozenset({"generated_kernel"}))
    assert {x for node in page.launches for x in page.remarks_of(node)} == {("rope", False)}


def test_a_kernel_that_gains_flags_keeps_its_provenance():
    page = Page(
        exported(lambda ids, x: F.embedding(ids, x).sin(), torch.arange(8), torch.ones(9, 64))
    )
    (kernel,) = (node for node in page.launches if node["kind"] == "kernel")
    assert kernel["values"][-1].startswith("i64")
    assert page.replaced_by(kernel) == ["embedding", "sin"]
    assert page.remarks_of(kernel) == [("generated_kernel", True)]


def test_a_write_is_part_of_the_kernel_that_makes_it():
    def update(cache, x):
        cache.index_copy_(2, torch.tensor([3]), (x * 2).sin())

    page = Page(exported(update, torch.zeros(1, 2, 8, 64), torch.ones(1, 2, 1, 64)))
    assert page.replaced_by(page.launches[-1]) == ["mul", "sin", "index_copy_"]


def test_paths_are_short(page):
    assert {excerpt["file"] for _, excerpt in page.data["excerpts"]} == {shorten_path(__file__)}
    assert all(node["place"].startswith(shorten_path(__file__)) for node in page.launches)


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
    ((_, excerpt),) = awkward.data["excerpts"]
    assert excerpt["file"] == shorten_path(str(file))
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
