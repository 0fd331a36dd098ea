"""The page: one HTML file that needs nothing else.

As a child of the daemon it takes a request on standard input and answers with the page, gzipped.
"""

import base64
import gzip
import hashlib
import sqlite3
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Final

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined

from dayshape.analysis.model import current_model
from dayshape.config.requests import home_of
from dayshape.config.schema import Home
from dayshape.errors import UserError
from dayshape.records.jobs import JobRequest
from dayshape.report import words
from dayshape.report.coming import coming_day
from dayshape.report.facts import MAX_YEARS, Facts, Past, gather
from dayshape.report.gaps import find_gaps
from dayshape.report.kinds import family_tree, kinds_of_day, portraits
from dayshape.report.latest import latest_day
from dayshape.report.months import sheets
from dayshape.report.plot import SIDE
from dayshape.report.record import track_record
from dayshape.report.workings import workings
from dayshape.storage.history import read_history

FILTERS: Final = (
    words.counted,
    words.day_month,
    words.duration,
    words.long_date,
    words.number,
    words.percent,
    words.sentence,
    words.short_date,
    words.unbroken,
)


def render_page(state_dir: Path, home: Home, now: datetime) -> str:
    with read_history(state_dir) as history:
        return render_facts(gather(history, home, current_model(state_dir), now))


def render_facts(facts: Facts) -> str:
    templates = Environment(
        loader=PackageLoader("dayshape.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {function.__name__: function for function in FILTERS}
    templates.globals |= {"SIDE": SIDE, "MAX_YEARS": MAX_YEARS}
    script = templates.get_template("calendar.js").render()
    forecasts = facts.outlook.days[:2] if facts.outlook else []
    return templates.get_template("page.html").render(
        vars(facts) | (_looking_back(facts, facts.past) if facts.past else {}),
        coming=[coming_day(forecast, facts.home.timezone) for forecast in forecasts],
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _looking_back(facts: Facts, past: Past) -> dict[str, object]:
    patterns = facts.model.patterns
    kinds = kinds_of_day(patterns, past)
    return {
        "kinds": kinds,
        "latest": latest_day(past, kinds, facts.model.method),
        "sheets": sheets(past, kinds),
        "portraits": portraits(kinds),
        "record": track_record(facts, past),
        "gaps": find_gaps(past),
        "tree": family_tree(patterns, kinds),
        "workings": workings(facts.model.demand),
    }


def main() -> None:
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=JobRequest)
    home = home_of(request)
    try:
        page = render_page(
            Path(request.state_dir), home, datetime.fromtimestamp(request.now_s, UTC)
        )
    except (UserError, sqlite3.Error) as error:
        sys.exit(str(error))
    sys.stdout.buffer.write(gzip.compress(page.encode(), compresslevel=6))


if __name__ == "__main__":
    main()
