"""Maturin's build back end, which here also puts the `fusegraph` command into the wheel.

`FUSEGRAPH_BIN` names a command that is built already. Otherwise Cargo builds one.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import maturin
from maturin import (  # noqa: F401 - pip looks these hooks up here
    build_editable,
    build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_wheel,
)

HERE = Path(__file__).resolve().parent


def _build_command() -> str:
    cargo = ["cargo", "build", "--release", "--locked", "--bin", "fusegraph"]
    cargo.append("--message-format=json-render-diagnostics")
    log = subprocess.run(cargo, cwd=HERE.parent, check=True, stdout=subprocess.PIPE).stdout
    return next(filter(None, (json.loads(line).get("executable") for line in log.splitlines())))


def build_wheel(*args: Any, **kwargs: Any) -> str:
    packed = HERE / "package/_fusegraph_command/fusegraph"
    shutil.copy(os.environ.get("FUSEGRAPH_BIN") or _build_command(), packed)
    try:
        return maturin.build_wheel(*args, **kwargs)
    finally:
        packed.unlink()
