"""What the daemon asks of the children that draw. Nothing here imports a drawing library."""

from importlib.util import find_spec
from typing import Final

from dayshape.records.forecasts import Forecast
from dayshape.records.jobs import JobRequest

NEEDS_EXTRA: Final = (
    "The page needs the `report` extra. In the dayshape folder: pip install '.[report]'"
)


def can_render_page() -> bool:
    return find_spec("jinja2") is not None


def can_draw_chart() -> bool:
    return find_spec("matplotlib") is not None


class PageRequest(JobRequest, kw_only=True):
    problems: tuple[str, ...] = ()  # those in `health`


class ChartRequest(JobRequest, kw_only=True):
    today: Forecast
    tomorrow: Forecast
