"""The torch dialect holds any ATen or custom overload, and what is known about each."""

# ruff: noqa: F401
from ascir.dialects.torch.binding import BindOp
from ascir.dialects.torch.facts import Fact, facts_of
from ascir.dialects.torch.ops import HigherOrderOp, TorchOp, vendor_call
from ascir.dialects.torch.schemas import VendorOperator, find_schema, vendor_operator
from ascir.dialects.torch.traits import is_wait
