"""The documented preconditions of each simulated operator, checked on real tensors.

They are written apart from the inventory's predicates on purpose, so that each checks the other.
A result that the vendor does not document is NaN.
"""

from ascir.runtime.simulation.contracts.invocation import Contract, ContractError, Invocation
from ascir.utils.discovery import members_of

__all__ = ["CONTRACTS", "ContractError", "Invocation"]

CONTRACTS = {x.run.__name__: x for x in members_of(__name__) if isinstance(x, Contract)}
