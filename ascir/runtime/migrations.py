"""Brings an artifact of an older format up to date. Only the migrations read stored source."""

import ast
import json
from collections.abc import Mapping
from typing import Any

from ascir.runtime import format_1_faults
from ascir.runtime.artifact import MODEL_PREFIX

_DECODING_SETTINGS = {
    "end_tokens": "eos_token_id",
    "pad_token": "pad_token_id",
    "repetition_penalty": "repetition_penalty",
}
"""The only generation settings that format 2 kept, with transformers' names for them."""


def migrate_manifest(manifest: dict[str, Any]) -> None:
    """Update a manifest in place. Its entries must hold their source, and not its file's name."""
    if manifest["format_version"] < 2:
        manifest["target"].setdefault("needs_newer_torch_npu", True)
        format_1_faults.repair(manifest)
    if manifest["format_version"] < 3 and (decoding := manifest.get("decoding")):
        settings = {new: decoding.pop(old) for old, new in _DECODING_SETTINGS.items()}
        decoding["settings"] = json.dumps(settings)
        manifest["origin"] = {"kind": None, "prefix": MODEL_PREFIX}
    if defaults := manifest.get("signature", {}).get("defaults"):  # Only text encoders had them.
        optional = [[name, "int64", fill, "input_ids", [0, 1]] for name, fill in defaults]
        manifest["encoding"] = {"inputs": [["input_ids", "int64", None, "", []], *optional]}
    absent = dict.fromkeys(("encoding", "origin", "sharding", "tokenizer"))
    manifest |= {**absent, "schemes": {}} | manifest


def migrated_module(module: Mapping[str, Any], version: int) -> Mapping[str, Any]:
    """Return a stored `CompiledModule` with the facts that formats before 4 left in its source."""
    module = {"nz_weights": [], "plain_int8": [], **module}
    if version >= 4:
        return module
    facts: dict[str, Any] = {"joined": [], "kernel_language": None, "fused_all_reduces": {}}
    tree, calls = ast.parse(module["source"]), set[str]()
    for statement in tree.body:
        match statement:
            case ast.Import([ast.alias("torch_npu")]):
                calls = set(filter(None, map(_vendor_function, ast.walk(tree))))
            case ast.Import([ast.alias("triton")]):
                facts["kernel_language"] = "triton"
            case ast.Assign(value=ast.Call(ast.Name("load_c_library"))):
                facts["kernel_language"] = "c"
            case ast.Assign([ast.Name("FUSED_ALL_REDUCES")], plans):
                facts["fused_all_reduces"] = ast.literal_eval(plans)
    return {**facts, "vendor_calls": sorted(calls), **module}


def _vendor_function(node: ast.AST) -> str | None:
    match node:
        case ast.Attribute(ast.Name("torch_npu") | ast.IfExp(body=ast.Name("torch_npu")), name):
            return name
    return None
