"""DGL's interface over fusegraph, so that programs written for DGL 2.1 run unchanged.

    python -m fusegraph.dgl train.py

or call `install()` before the first `import dgl`. Message and reduce functions are traced into
expressions and fused; `report()` tells which were not, and why.

| Files | Job |
|---|---|
| `_install`, `_api`, `_internals` | the modules that `import dgl` finds, and their names |
| `_topology`, `_frame`, `_members`, `_views` | a graph's edges, fields and batch sizes |
| `_fields`, `_queries`, `_changes`, `_passing`, `_graph` | `DGLGraph`, in layers |
| `_messages`, `_reducers`, `_replay`, `_report` | run the user's functions, through `_trace` |
| the others | one part of DGL each |
"""

from . import data, dataloading, function, nn, ops, sampling, sparse, utils  # noqa: F401
from ._api import *
from ._errors import UnfusedError, UnsupportedError
from ._install import install
from ._report import report

__all__ = ["UnfusedError", "UnsupportedError", "install", "report"]
