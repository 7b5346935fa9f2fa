"""What the passes of one compilation share."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.ir import Operation

from ascir.dialects.context import DialectContext
from ascir.rewrite.remarks import Remark
from ascir.targets.catalog import Target
from ascir.targets.inventory import Selection


class PassContext(DialectContext):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target
        self.remarks: list[Remark] = []
        self.on_selection: Callable[[Operation, Selection], None] | None = None
        """Hears each answer of the inventory, with the operation on whose account a rule asked."""
