"""The page: one HTML file that needs nothing else.

As a child of the daemon it takes a request on standard input and answers with the page, gzipped.
"""

import base64
import gzip
import hashlib
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from inspect import getmembers, isfunction
from pathlib import Path
from typing import Final

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from dayshape.analysis.costs import EFFICIENCY, CostCase, PricedFlow, add_costs
from dayshape.analysis.forecasts import outlook
from dayshape.analysis.model import Model, current_model
from dayshape.analysis.table import DAY, YEAR, stored_dates
from dayshape.config.requests import PageRequest, answer_request
from dayshape.config.schema import HomeSettings
from dayshape.config.tariff import Tariff
from dayshape.errors import UserError
from dayshape.forecast.classes import node_positions
from dayshape.forecast.model import UNITS
from dayshape.importing.open_meteo import is_credited
from dayshape.money.prices import Prices
from dayshape.records.readings import EXCLUDED, SOLAR
from dayshape.records.results import Outlook
from dayshape.report import words, workings
from dayshape.report.forecasts import ForecastView
from dayshape.report.gaps import Gaps
from dayshape.report.past import MAX_YEARS, Past, sheets, track_record
from dayshape.report.patterns import LatestDay, family_tree, portraits, view_patterns
from dayshape.report.plot import SIDE, Plot, ticks_from_zero
from dayshape.storage.history import History, read_history

SIZES_KWH: Final = (2.5, 5.0, 7.5, 10.0, 15.0)  # of batteries


class Facts:
    """`problems` are the daemon's, where there is one to ask."""

    def __init__(
        self,
        history: History,
        home: HomeSettings,
        model: Model,
        now: datetime,
        tariff: Tariff | None = None,
        problems: Sequence[str] = (),
    ) -> None:
        self.home, self.model, self.now = home, model, now.astimezone(home.timezone)
        self.problems = [*problems, *history.problems()]
        self.currency = tariff and tariff.currency
        self.credits_open_meteo = is_credited(history)
        # A forecast's cost leaves out solar that is metered apart, and the loads outside the house.
        self.has_solar = history.span(SOLAR) is not None
        loads = (history.parts() | {"": EXCLUDED}).items()
        self.excluded = {name for name, s in loads if s.startswith(EXCLUDED) and history.span(s)}
        self.past: Past | None = None  # without any readings
        self.outlook: Outlook | None = None  # until there are enough
        # Given a tariff: what batteries would have saved, or else why that is not known.
        self.battery_cases: list[CostCase] = []
        self.no_savings_reason = ""
        stored = stored_dates(history, home.timezone)
        if stored is None or stored[0] > self.now.date():
            return
        self.past = past = Past(history, home, model, self.now)
        with suppress(UserError):
            self.outlook = outlook(history, home, model, now)
        forecasts = self.outlook.days if self.outlook else []
        self.problems += add_costs(history, tariff, home.timezone, past.reports, forecasts)
        try:
            self.battery_cases = _last_year(history, home, tariff, past) if tariff else []
        except UserError as error:
            self.no_savings_reason = str(error)


def _last_year(history: History, home: HomeSettings, tariff: Tariff, past: Past) -> list[CostCase]:
    """Replay the usual batteries over the last year, or the year to the end of the prices."""
    prices = Prices(tariff, home.timezone)
    until = min(past.reports[-1].date, prices.last_date) + DAY
    since = max(until - YEAR, prices.first_date)
    return PricedFlow(history, home, {tariff.name or "config": prices}, since, until).cases(
        SIZES_KWH
    )


def render_page(
    state_dir: Path,
    home: HomeSettings,
    now: datetime,
    tariff: Tariff | None = None,
    problems: Sequence[str] = (),
) -> str:
    with read_history(state_dir) as history:
        return render_facts(Facts(history, home, current_model(state_dir), now, tariff, problems))


def render_facts(facts: Facts) -> str:
    templates = Environment(
        loader=PackageLoader("dayshape.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= dict(getmembers(words, isfunction))
    templates.globals.update(SIDE=SIDE, MAX_YEARS=MAX_YEARS, EFFICIENCY=EFFICIENCY, UNITS=UNITS)
    script = templates.get_template("page.js").render()
    return templates.get_template("page.html").render(
        vars(facts) | (_views(facts, facts.past) if facts.past else {"forecasts": []}),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _views(facts: Facts, past: Past) -> dict[str, object]:
    zone, patterns = facts.home.timezone, view_patterns(facts.model.patterns, past)
    forecasts = facts.outlook.days[:2] if facts.outlook else []
    return {
        "forecasts": [ForecastView(forecast, zone, past.coverage) for forecast in forecasts],
        "patterns": patterns,
        "latest": LatestDay(past, patterns),
        "sheets": sheets(past.days),
        "portraits": portraits(patterns),
        "record": track_record(past),
        "gaps": Gaps(past.coverage, facts.now) if past.coverage.known.any() else None,
        "savings": savings_plot(facts.battery_cases) if facts.battery_cases else None,
        "tree": family_tree(facts.model.patterns),
        "nodes": node_positions().round(3).tolist(),
        "workings": workings,
    }


def savings_plot(cases: Sequence[CostCase]) -> Plot:
    """Draw one tariff's savings against the battery's size."""
    sizes_kwh = np.unique([case.battery_kwh for case in cases])
    plot = Plot(
        "What a battery would have saved, by its size",
        ticks_from_zero([case.saving for case in cases]),
        f"{cases[0].currency or 'Money'} saved, by the battery's size in kWh",
        (0, sizes_kwh[-1]),
        {size_kwh: f"{size_kwh:g}" for size_kwh in sizes_kwh.tolist()},
    )
    for style, control in (("expected", "planned"), ("baseline", "self-use")):
        savings = [case.saving for case in cases if case.control in ("none", control)]
        plot.line(style, sizes_kwh, np.array(savings))
    return plot


def gzipped_page(request: PageRequest) -> bytes:
    page = render_page(
        request.state_dir, request.home, request.now, request.tariff, request.problems
    )
    return gzip.compress(page.encode(), compresslevel=6)


if __name__ == "__main__":
    answer_request(PageRequest, gzipped_page)
