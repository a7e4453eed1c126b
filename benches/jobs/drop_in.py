"""A layer that was written for DGL, as it is in the tests, on DGL or on `fusegraph.dgl`."""

import importlib
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

SUITES = Path(__file__).parents[2] / "tests/drop-in"


def biaffine(is_ours: bool, width: int, cross: str) -> tuple[Any, Any]:
    """The library and the layer. Both libraries may be used in one process."""
    library = importlib.import_module("fusegraph.dgl" if is_ours else "dgl")
    with patch.dict(sys.modules, dgl=library), patch.object(sys, "path", [str(SUITES), *sys.path]):
        suite: Any = importlib.import_module("suite_udfs")
    suite.WIDTH = width
    return library, suite.Biaffine(cross)
