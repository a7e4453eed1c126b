"""What packages import from DGL's inner modules, such as `dgl.base` and `dgl.frame`."""

from ._errors import DGLWarning, dgl_warning, is_all
from ._frame import Frame, Scheme, combine_frames, zero_initializer
from ._graph import DGLBlock
from .ops import edge_softmax
from .random import choice
from .udf import EdgeBatch, NodeBatch

DEFAULT_NTYPE, DEFAULT_ETYPE = "_N", ("_N", "_E", "_N")

__all__ = [
    "DEFAULT_ETYPE",
    "DEFAULT_NTYPE",
    "DGLBlock",
    "DGLWarning",
    "EdgeBatch",
    "Frame",
    "NodeBatch",
    "Scheme",
    "choice",
    "combine_frames",
    "dgl_warning",
    "edge_softmax",
    "is_all",
    "zero_initializer",
]
