"""Unattended training, on the choices that the user made, and the daemon's child that does it.

The child also takes models that arrive over MQTT: a request in, the gate's verdict out.
"""

import sqlite3
import sys
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from dayshape.analysis.model import Model, encode_model
from dayshape.analysis.table import stored_dates
from dayshape.config.requests import home_of
from dayshape.config.schema import Home
from dayshape.errors import UserError
from dayshape.records.jobs import DAYS_FOR_OWN_MODEL, Attempt, UpdateRequest
from dayshape.storage.history import HISTORY_FILE, History, read_history
from dayshape.training.gate import Gate, open_gate
from dayshape.training.trainer import table_before, train_model


class TooFewDaysError(UserError):
    def __init__(self, serving: Model, days: int, least_days: int = DAYS_FOR_OWN_MODEL) -> None:
        name = "the starter" if serving.is_starter else f"model {serving.id}"
        super().__init__(
            f"{name} serves until the home has {least_days} usable days, and it has {days}"
        )


def retrain(
    history: History,
    home: Home,
    previous: Model,
    now: datetime,
    least_days: int = DAYS_FOR_OWN_MODEL,
) -> Model:
    """Train the successor of `previous`, with its method and any chosen number of patterns."""
    today, stored = now.astimezone(home.timezone).date(), stored_dates(history, home.timezone)
    if stored is None or stored[0] >= today:
        raise TooFewDaysError(previous, 0, least_days)
    # A model that knows days from elsewhere must not give way to one of the few that are here.
    if previous.is_starter or previous.first_date < stored[0]:
        days = int(table_before(history, home, today).judged.sum())
        if days < least_days:
            raise TooFewDaysError(previous, days, least_days)
    return train_model(
        history, home, previous, now, pattern_count=previous.chosen_patterns, method=previous.method
    )


def train_nightly(gate: Gate) -> Attempt:
    try:
        if not (gate.state_dir / HISTORY_FILE).exists():
            raise TooFewDaysError(gate.serving, 0)
        with read_history(gate.state_dir) as history:
            model = retrain(history, gate.home, gate.serving, gate.now)
    except TooFewDaysError as error:
        return gate.note("nightly", "waiting", None, str(error))
    return gate.admit(encode_model(model), "nightly")


def update(request: UpdateRequest) -> Attempt:
    home, now = home_of(request), datetime.fromtimestamp(request.now_s, UTC)
    with open_gate(Path(request.state_dir), home, now) as gate:
        return train_nightly(gate) if request.model is None else gate.admit(request.model, "mqtt")


def main() -> None:
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=UpdateRequest)
    try:
        sys.stdout.buffer.write(msgspec.json.encode(update(request)))
    except (UserError, OSError, sqlite3.Error) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
