"""The page: one HTML file that needs nothing else.

As a child of the daemon it takes a request on standard input and answers with the page, gzipped.
"""

import base64
import gzip
import hashlib
import sqlite3
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Final

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined

from dayshape.analysis.model import current_model
from dayshape.config.requests import home_of, tariff_of
from dayshape.config.schema import Home
from dayshape.config.tariff import Tariff
from dayshape.errors import UserError
from dayshape.records.jobs import PageRequest
from dayshape.report import words
from dayshape.report.accuracy import track_record
from dayshape.report.days import latest_day, sheets
from dayshape.report.facts import MAX_YEARS, Facts, Past, gather
from dayshape.report.forecasts import view_forecast
from dayshape.report.gaps import find_gaps
from dayshape.report.patterns import family_tree, portraits, view_patterns
from dayshape.report.plot import SIDE
from dayshape.report.savings import BATTERIES, view_savings
from dayshape.report.workings import workings
from dayshape.storage.history import read_history

FILTERS: Final = (
    words.counted,
    words.day_month,
    words.duration,
    words.long_date,
    words.moment,
    words.money,
    words.number,
    words.percent,
    words.sentence,
    words.short_date,
    words.unbroken,
)


def render_page(
    state_dir: Path,
    home: Home,
    now: datetime,
    tariff: Tariff | None = None,
    problems: Sequence[str] = (),
) -> str:
    with read_history(state_dir) as history:
        return render_facts(gather(history, home, current_model(state_dir), now, tariff, problems))


def render_facts(facts: Facts) -> str:
    templates = Environment(
        loader=PackageLoader("dayshape.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {function.__name__: function for function in FILTERS}
    templates.globals |= {
        "SIDE": SIDE,
        "MAX_YEARS": MAX_YEARS,
        "EFFICIENCY": BATTERIES.efficiency,
    }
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
        "forecasts": [view_forecast(forecast, zone, past.coverage) for forecast in forecasts],
        "patterns": patterns,
        "latest": latest_day(past, patterns, facts.model.method),
        "sheets": sheets(past, patterns, facts.currency),
        "portraits": portraits(patterns),
        "record": track_record(facts, past),
        "gaps": find_gaps(past.coverage, facts.now, zone),
        "savings": view_savings(facts.battery_cases) if facts.battery_cases else None,
        "tree": family_tree(facts.model.patterns, patterns),
        "workings": workings(facts.model.forecaster(), past.weather),
    }


def main() -> None:
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=PageRequest)
    home = home_of(request)
    try:
        page = render_page(
            Path(request.state_dir),
            home,
            datetime.fromtimestamp(request.now_s, UTC),
            tariff_of(request),
            request.problems,
        )
    except (UserError, sqlite3.Error) as error:
        sys.exit(str(error))
    sys.stdout.buffer.write(gzip.compress(page.encode(), compresslevel=6))


if __name__ == "__main__":
    main()
