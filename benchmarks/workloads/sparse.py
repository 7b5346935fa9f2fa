"""The embedding stage of ranking models as people write it, with a table for each feature."""

import torch
from torch import nn

VOCABULARY, WIDTH, HISTORY = 1000, 16, 5


class Tables(nn.Module):
    def __init__(self, tables, stage) -> None:
        super().__init__()
        self.tables, self.stage = nn.ModuleList(tables), stage

    def forward(self, *inputs):
        return torch.cat([self.stage(x, n, *inputs) for n, x in enumerate(self.tables)], 1)


def _bags(count: int):
    return [nn.EmbeddingBag(VOCABULARY, WIDTH, mode="sum") for _ in range(count)]


def _tables(count: int):
    return [nn.Embedding(VOCABULARY, WIDTH) for _ in range(count)]


def jagged_bags(rows: int, count: int = 26):
    lengths = [torch.randint(4, (rows,)) for _ in range(count)]
    ids = [torch.randint(VOCABULARY, (int(n.sum()),)) for n in lengths]
    offsets = [n.cumsum(0) - n for n in lengths]
    return Tables(_bags(count), lambda bag, n, ids, starts: bag(ids[n], starts[n])), (ids, offsets)


def fixed_bags(rows: int, count: int = 26):
    ids = torch.randint(VOCABULARY, (rows, count, HISTORY))
    return Tables(_bags(count), lambda bag, n, ids: bag(ids[:, n])), (ids,)


def masked_pooling(rows: int, count: int = 26):
    def pooled(table, n, ids):
        return (table(ids[:, n]) * (ids[:, n] > 0).unsqueeze(-1)).sum(1)

    shape = rows, count, HISTORY
    return Tables(_tables(count), pooled), (
        torch.randint(VOCABULARY, shape) * (torch.rand(shape) > 0.3),
    )


def hashed_ids(rows: int, count: int = 26):
    ids = torch.randint(-(2**40), 2**40, (rows, count))
    return Tables(_tables(count), lambda table, n, ids: table(ids[:, n] % VOCABULARY)), (ids,)


SPARSE = {build.__name__: build for build in (jagged_bags, fixed_bags, masked_pooling, hashed_ids)}
