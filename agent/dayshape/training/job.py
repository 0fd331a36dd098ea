"""Unattended training, on the choices that the user made, and the daemon's child that does it.

The child also takes models that arrive over MQTT: a request in, the gate's verdict out.
"""

from datetime import UTC, datetime
from pathlib import Path

from dayshape.analysis.model import Model, encode_model
from dayshape.analysis.table import stored_dates
from dayshape.config.requests import answer_request, home_of
from dayshape.config.schema import HomeSettings
from dayshape.errors import UserError
from dayshape.records.jobs import DAYS_FOR_OWN_MODEL, Attempt, UpdateRequest
from dayshape.storage.history import History
from dayshape.training.gate import Gate, open_gate
from dayshape.training.trainer import table_before, train_model


class TooFewDaysError(UserError):
    """A home must wait for a model of its own."""


def retrain(
    history: History, home: HomeSettings, previous: Model, now: datetime, least_days: int
) -> Model:
    """Train the successor of `previous`, with its method and any chosen number of patterns."""
    today = now.astimezone(home.timezone).date()
    first, _ = stored_dates(history, home.timezone) or (today, today)
    # A model that knows days from elsewhere must not give way to one of the few that are here.
    is_fresh_start = previous.is_starter or previous.first_date < first or first >= today
    if is_fresh_start and (days := table_before(history, home, today).judged.sum()) < least_days:
        name = "the starter" if previous.is_starter else f"model {previous.id}"
        raise TooFewDaysError(
            f"{name} serves until the home has {least_days} usable days, and it has {days}"
        )
    return train_model(
        history, home, previous, now, pattern_count=previous.chosen_patterns, method=previous.method
    )


def train_nightly(gate: Gate) -> Attempt:
    try:
        with gate.history() as history:
            model = retrain(history, gate.home, gate.serving, gate.now, DAYS_FOR_OWN_MODEL)
    except TooFewDaysError as error:
        return gate.note("nightly", "waiting", None, str(error))
    return gate.admit(encode_model(model), "nightly")


def update(request: UpdateRequest) -> Attempt:
    home, now = home_of(request), datetime.fromtimestamp(request.now_s, UTC)
    with open_gate(Path(request.state_dir), home, now) as gate:
        return train_nightly(gate) if request.model is None else gate.admit(request.model, "mqtt")


if __name__ == "__main__":
    answer_request(UpdateRequest, update)
