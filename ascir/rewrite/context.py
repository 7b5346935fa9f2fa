"""What the passes of one compilation share."""

from __future__ import annotations

from ascir.dialects.context import DialectContext
from ascir.rewrite.remarks import Remark
from ascir.targets.catalog import Target


class PassContext(DialectContext):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target
        self.remarks: list[Remark] = []
