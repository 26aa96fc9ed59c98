"""Nodes that yield a batch in each run."""

from .graph._loaders import Dataloader, DataloaderOp, GNNDataLoaderOp, dataloader_op

__all__ = ["Dataloader", "DataloaderOp", "GNNDataLoaderOp", "dataloader_op"]
