"""A home load forecaster: what kind of day was that, and what will tomorrow use?"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dayshape.home import Home

__all__ = ["Home"]


def __getattr__(name: str) -> object:
    """Load `Home` on demand: the daemon imports this package, and must not load numpy."""
    if name != "Home":
        raise AttributeError(f"module 'dayshape' has no attribute {name!r}")
    try:
        return import_module("dayshape.home").Home
    except ModuleNotFoundError as error:
        if error.name != "pandas":
            raise
        raise ImportError("dayshape.Home needs pandas: pip install 'dayshape[pandas]'") from None
