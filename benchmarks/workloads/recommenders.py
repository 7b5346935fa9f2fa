"""Whole ranking models at the size of the Criteo data: torch-rechub's own, and a DLRM."""

import torch
from torch import nn

SPARSE_FEATURES, DENSE_FEATURES, VOCABULARY, WIDTH, HISTORY = 26, 13, 10_000, 16, 50
_MLP = {"dims": [256, 128]}


def _features(rows: int):
    from torch_rechub.basic.features import DenseFeature, SparseFeature

    dense = [DenseFeature(f"dense{n}") for n in range(DENSE_FEATURES)]
    sparse = [SparseFeature(f"sparse{n}", VOCABULARY, WIDTH) for n in range(SPARSE_FEATURES)]
    given = {x.name: torch.rand(rows) for x in dense}
    return dense, sparse, given | {x.name: torch.randint(VOCABULARY, (rows,)) for x in sparse}


def deepfm(rows: int):
    from torch_rechub.models.ranking import DeepFM

    dense, sparse, given = _features(rows)
    return DeepFM(dense + sparse, sparse, _MLP).eval(), (given,)


def dcn(rows: int):
    from torch_rechub.models.ranking import DCN

    dense, sparse, given = _features(rows)
    return DCN(dense + sparse, 3, _MLP).eval(), (given,)


def din(rows: int):
    from torch_rechub.basic.features import SequenceFeature
    from torch_rechub.models.ranking import DIN

    _, sparse, given = _features(rows)
    history = [
        SequenceFeature(f"seen_{x.name}", VOCABULARY, WIDTH, "concat", shared_with=x.name)
        for x in sparse[:2]
    ]
    given |= {x.name: torch.randint(VOCABULARY, (rows, HISTORY)) for x in history}
    return DIN(sparse[2:], history, sparse[:2], _MLP, _MLP).eval(), (given,)


class DLRM(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bags = nn.ModuleList(
            nn.EmbeddingBag(VOCABULARY, WIDTH, mode="sum") for _ in range(SPARSE_FEATURES)
        )
        self.bottom = nn.Sequential(
            nn.Linear(DENSE_FEATURES, 64), nn.ReLU(), nn.Linear(64, WIDTH), nn.ReLU()
        )
        pairs = torch.tril_indices(SPARSE_FEATURES + 1, SPARSE_FEATURES + 1, -1)
        self.register_buffer("pairs", pairs)
        self.top = nn.Sequential(
            nn.Linear(WIDTH + pairs.shape[1], 256), nn.ReLU(), nn.Linear(256, 1)
        )

    def forward(self, dense, ids, offsets):
        x = self.bottom(dense)
        pooled = [bag(ids[n], offsets[n]) for n, bag in enumerate(self.bags)]
        vectors = torch.cat([x, *pooled], 1).view(x.shape[0], -1, WIDTH)
        products = torch.bmm(vectors, vectors.transpose(1, 2))[:, self.pairs[0], self.pairs[1]]
        return self.top(torch.cat([x, products], 1)).sigmoid()


def dlrm(rows: int):
    ids = torch.randint(VOCABULARY, (SPARSE_FEATURES, 2 * rows))
    offsets = torch.randint(2 * rows, (SPARSE_FEATURES, rows)).sort().values
    offsets[:, 0] = 0
    return DLRM().eval(), (torch.rand(rows, DENSE_FEATURES), ids, offsets)


RECOMMENDERS = {build.__name__: build for build in (deepfm, dcn, din, dlrm)}
