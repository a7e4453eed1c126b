"""DGL's constants, errors and warnings."""

import warnings

ALL = "__ALL__"
NID = EID = "_ID"
NTYPE = ETYPE = "_TYPE"


class DGLError(Exception):
    """What DGL raises for bad input."""


class DGLWarning(UserWarning):
    """What DGL warns with."""


class UnsupportedError(DGLError, NotImplementedError):
    """A part of DGL that `fusegraph.dgl` does not have."""


class UnfusedError(DGLError):
    """A function could not be fused, and `install` was given `strict=True`."""


def unsupported(what: str) -> UnsupportedError:
    return UnsupportedError(f"{what} is not supported by fusegraph.dgl")


def is_all(arg: object) -> bool:
    return isinstance(arg, str) and arg == ALL


def dgl_warning(message: str, category: type[Warning] = DGLWarning, stacklevel: int = 2) -> None:
    warnings.warn(message, category, stacklevel=stacklevel + 1)


class _Translated:
    """Within it, what the engine refuses is a `DGLError`. No code of the user's may run there."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if kind in (ValueError, TypeError, OverflowError):
            raise DGLError(str(error)) from None


translated = _Translated()
