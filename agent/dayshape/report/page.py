"""The page: one HTML file that needs nothing else.

As a child of the daemon it takes a request on standard input and answers with the page, gzipped.
"""

import base64
import gzip
import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime
from inspect import getmembers, isfunction
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from dayshape.analysis.model import current_model
from dayshape.analysis.savings import EFFICIENCY
from dayshape.config.requests import answer_request, home_of, tariff_of
from dayshape.config.schema import HomeSettings
from dayshape.config.tariff import Tariff
from dayshape.forecast.classes import node_positions
from dayshape.forecast.model import UNITS
from dayshape.records.jobs import PageRequest
from dayshape.report import words, workings
from dayshape.report.calendar import sheets
from dayshape.report.facts import MAX_YEARS, Facts, Past
from dayshape.report.forecasts import ForecastView
from dayshape.report.gaps import Gaps
from dayshape.report.latest import LatestDay
from dayshape.report.outcomes import savings_plot, track_record
from dayshape.report.patterns import family_tree, portraits, view_patterns
from dayshape.report.plot import SIDE
from dayshape.storage.history import read_history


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


def gzipped_page(request: PageRequest) -> bytes:
    home, now = home_of(request), datetime.fromtimestamp(request.now_s, UTC)
    page = render_page(Path(request.state_dir), home, now, tariff_of(request), request.problems)
    return gzip.compress(page.encode(), compresslevel=6)


if __name__ == "__main__":
    answer_request(PageRequest, gzipped_page)
