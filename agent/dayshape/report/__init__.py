"""Pictures and the page, which need an extra. This file loads none of it, so the daemon can ask."""

from importlib.util import find_spec
from typing import Final

NEEDS_EXTRA: Final = (
    "The page needs the `report` extra. In the dayshape folder: pip install '.[report]'"
)


def can_render_page() -> bool:
    return find_spec("jinja2") is not None


def can_draw_chart() -> bool:
    return find_spec("matplotlib") is not None
