"""A small picture of today and tomorrow: a request on standard input, a PNG on standard output."""

import io
from typing import Any, Final

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from dayshape.config.requests import ChartRequest, answer_request
from dayshape.records.readings import midnight_s
from dayshape.report.forecasts import ForecastView
from dayshape.report.gaps import Coverage
from dayshape.report.words import number
from dayshape.storage.history import read_history

# The picture brings its own background, since a dashboard may be light or dark.
CARD: Final = "#1a212b"
INK: Final = "#e9edf2"
QUIET: Final = "#9ca8b8"
LINE: Final = "#2c3643"
BAR_STYLES: Final[dict[str, dict[str, Any]]] = {
    "used": {"label": "Measured", "facecolor": "#66758a"},
    "estimated": {"label": "Estimated", "facecolor": CARD, "edgecolor": QUIET, "hatch": "////"},
    "expected": {"label": "Expected", "facecolor": "#4cc9c4"},
}


def draw_chart(request: ChartRequest) -> Figure:
    figure = Figure(figsize=(7.2, 3.6), dpi=100, facecolor=CARD)
    margins = {"left": 0.09, "right": 0.98, "top": 0.66, "bottom": 0.19, "wspace": 0.06}
    left, right = figure.subplots(1, 2, sharey=True, gridspec_kw=margins)
    zone = request.home.timezone
    with read_history(request.state_dir) as history:
        coverage = Coverage(history, midnight_s(request.today.date, zone), request.now_s)
    today, tomorrow = (ForecastView(f, zone, coverage) for f in (request.today, request.tomorrow))
    _draw_day(left, "Today", today)
    _draw_day(right, "Tomorrow", tomorrow)
    figure.text(margins["left"], 0.035, "kWh an hour", color=QUIET, size=12)
    drawn = {hour.style for hour in today.hours + tomorrow.hours}
    key = [Patch(**look) for name, look in BAR_STYLES.items() if name in drawn]
    style = {"frameon": False, "labelcolor": QUIET, "fontsize": 12, "handlelength": 0.7}
    figure.legend(handles=key, loc="lower right", ncols=3, borderaxespad=0.25, **style)
    return figure


def _draw_day(axes: Axes, name: str, view: ForecastView) -> None:
    forecast, hours = view.forecast, view.hours
    bars = axes.bar([step + 0.5 for step in range(len(hours))], [hour.kwh for hour in hours])
    for bar, hour in zip(bars, hours, strict=True):
        bar.set(**BAR_STYLES[hour.style])
    _, *ticks, _ = view.ticks.items()
    axes.set_xticks(*zip(*ticks, strict=True))
    axes.set(xlim=(0, len(hours)), facecolor=CARD, frame_on=False, axisbelow=True)
    axes.locator_params(axis="y", nbins=4, steps=[1, 2, 5, 10])
    axes.grid(axis="y", color=LINE)
    axes.tick_params(colors=QUIET, labelsize=12, length=0, pad=6)
    unit = "kWh net" if forecast.basis == "net" else "kWh"
    span = f"{number(forecast.low_kwh)} to {number(forecast.high_kwh)}"
    for height, text, size, colour in (
        (1.55, f"{name}, {forecast.date:%a} {forecast.date.day} {forecast.date:%b}", 14, QUIET),
        (1.30, f"{number(forecast.energy_kwh)} {unit}", 24, INK),
        (1.12, f"{forecast.demand_class.capitalize()} use, likely {span}", 12, QUIET),
    ):
        axes.text(0, height, text, size=size, color=colour, transform=axes.transAxes)


def as_png(request: ChartRequest) -> bytes:
    picture = io.BytesIO()
    draw_chart(request).savefig(picture, format="png", metadata={"Software": None})
    return picture.getvalue()


if __name__ == "__main__":
    answer_request(ChartRequest, as_png)
