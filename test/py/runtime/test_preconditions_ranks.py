"""The simulator notices a fused collective that only some ranks make, as a device would hang."""

import pytest
import torch
import torch.distributed as dist
from test_distributed import world_of

from ascir.runtime.simulation.contracts import ContractError
from ascir.runtime.simulation.operators import simulated_torch_npu


def test_a_rank_that_fuses_alone_is_refused(monkeypatch):
    operator, x = simulated_torch_npu("A2").npu_mm_all_reduce_base, torch.ones(2, 2).half()
    store = dist.HashStore()
    with world_of(2) as group:
        # The other rank is taken to have met this one with a plain all-reduce.
        monkeypatch.setattr(dist, "get_backend", lambda group: "gloo")
        monkeypatch.setattr(dist.distributed_c10d, "_get_process_group_store", lambda group: store)
        monkeypatch.setattr(type(group), "_get_sequence_number_for_group", lambda group: 0)
        with pytest.raises(ContractError, match="only 1 of 2 ranks make this call"):
            operator(x, x, "0")
