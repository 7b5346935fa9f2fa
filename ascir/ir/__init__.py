"""Every dialect is made of these: sizes, types, calls by schema, effects, and planned terms.

xDSL's classes are here for the passes, which read the IR but may not import xDSL's rewriter.
"""

# ruff: noqa: F401
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from ascir.ir.call import CallOp, check, leaves, map_leaves
from ascir.ir.dtypes import DType, represent
from ascir.ir.effects import SchemaEffects
from ascir.ir.function import arguments_of, functions_of, guards_in, main_function
from ascir.ir.layouts import KeepsLayout, Strides
from ascir.ir.literals import Device, LiteralAttr, TorchName
from ascir.ir.locations import describe_location
from ascir.ir.refusal import Refusal, require, required
from ascir.ir.schema import Schema, parse_schema
from ascir.ir.sizes import Bounds, Polynomial, Shape, Size
from ascir.ir.terms import Call, Term, ancestor_calls, terms_in
from ascir.ir.types import IntType, ObjectType, TensorType, is_tensor, tensor_type
