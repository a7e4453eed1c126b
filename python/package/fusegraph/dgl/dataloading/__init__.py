"""`dgl.dataloading`: batches of graphs, and sampled blocks of one graph."""

from ._loaders import DataLoader, GraphCollator, GraphDataLoader
from ._negatives import GlobalUniform, PerSourceUniform, Uniform, _BaseNegativeSampler
from ._samplers import (
    BlockSampler,
    EdgePredictionSampler,
    MultiLayerFullNeighborSampler,
    MultiLayerNeighborSampler,
    NeighborSampler,
    Sampler,
    as_edge_prediction_sampler,
    find_exclude_eids,
)

__all__ = [
    "BlockSampler",
    "DataLoader",
    "EdgePredictionSampler",
    "GlobalUniform",
    "GraphCollator",
    "GraphDataLoader",
    "MultiLayerFullNeighborSampler",
    "MultiLayerNeighborSampler",
    "NeighborSampler",
    "PerSourceUniform",
    "Sampler",
    "Uniform",
    "_BaseNegativeSampler",
    "as_edge_prediction_sampler",
    "find_exclude_eids",
]
