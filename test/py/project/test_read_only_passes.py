"""Only `ascir.rewrite` changes the IR. No import contract can see a method call that does."""

import ast
from pathlib import Path

import pytest

import ascir

READERS = ("transforms", "lower", "targets", "analysis", "codegen")
METHODS = {
    *("add_op", "add_ops", "add_region", "add_block", "insert_block", "insert_arg", "move_blocks"),
    *("insert_op_before", "insert_op_after", "insert_ops_before", "insert_ops_after", "insert_op"),
    *("detach", "detach_op", "detach_block", "detach_region", "split_before", "replace_op"),
    *("erase", "erase_op", "erase_arg", "erase_block", "drop_all_references"),
    *("replace_by", "replace_by_if", "replace_all_uses_with", "replace_uses_with_if"),
    *("add_use", "remove_use", "update_function_type", "replace_argument_type"),
}
FIELDS = {"operands", "attributes", "properties", "regions", "name_hint", "location", "arg_attrs"}


def mutations(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and node.attr in METHODS:
            yield node.lineno
        elif isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            field = node.value if isinstance(node, ast.Subscript) else node
            is_field = isinstance(field, ast.Attribute) and field.attr in FIELDS
            if is_field and ast.unparse(field.value) != "self":
                yield node.lineno


@pytest.mark.parametrize(
    "line", ["block.erase_op(op)", "op.operands = []", "op.operands[0] = x", "del op.attributes[a]"]
)
def test_a_mutation_is_seen(line):
    assert list(mutations(line)) == [1]


@pytest.mark.parametrize("package", READERS)
def test_package_only_reads_the_ir(package):
    files = sorted((Path(ascir.__file__).parent / package).rglob("*.py"))
    assert files
    assert not [f"{path}:{line}" for path in files for line in mutations(path.read_text())]
