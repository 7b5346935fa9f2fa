"""What a pattern is written with. See docs/patterns.md."""

from typing import Any

from ascir.dialects.torch import build
from ascir.dialects.torch.schemas import schema_in_effect
from ascir.errors import AscirError
from ascir.ir.dtypes import DType
from ascir.ir.refusal import require
from ascir.ir.terms import Term
from ascir.rewrite.matching.pattern_rule import pattern
from ascir.rewrite.matching.syntax import either, numbers, op, variables

__all__ = ["DType", "Term", "call", "either", "numbers", "op", "pattern", "require", "variables"]


def call(operator: Any, /, *args: Any, like: Term, **kwargs: Any) -> Term:
    """A call of a registered operator, whose one result has the shape and dtype of `like`.

    The operator is an overload such as `torch.ops.mylib.snake.default`, or what
    `torch.library.custom_op` returned.
    """
    overload = getattr(operator, "_opoverload", None) or getattr(operator, "default", operator)
    if not hasattr(overload, "_schema"):
        raise AscirError(f"{operator!r} is no torch operator; register it with torch.library")
    schema = schema_in_effect(line := str(overload._schema))
    arguments = dict(zip(schema.defaults, args, strict=False)) | kwargs
    missing = [p.name for p in schema.parameters if p.is_required and p.name not in arguments]
    if missing or len(args) > len(schema.defaults) or arguments.keys() - schema.defaults.keys():
        raise AscirError(f"a pattern's replacement does not fit {line}")
    if len(schema.returns) != 1 or any(p.alias for p in (*schema.parameters, *schema.returns)):
        raise AscirError(f"a pattern's replacement must give one new tensor and write none: {line}")
    return build.custom(line, like.type, **arguments)
