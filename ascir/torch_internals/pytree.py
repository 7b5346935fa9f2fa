"""Nested containers of tensors. Read against torch 2.13."""

from torch.utils._pytree import (
    SERIALIZED_TYPE_TO_PYTHON_TYPE,
    SUPPORTED_NODES,
    SUPPORTED_SERIALIZED_TYPES,
    TreeSpec,
    tree_leaves,
    tree_map,
    tree_map_only,
    tree_structure,
)
from torch.utils._pytree import _get_node_type as get_node_type
