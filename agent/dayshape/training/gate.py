"""The one way in for a model, however it arrives, and the way back to an earlier one.

As a child of the daemon it trains the nightly model or takes one from MQTT, and gives its verdict.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Final, NamedTuple

import numpy as np

from dayshape.analysis.model import (
    Model,
    decode_model,
    encode_model,
    find_model,
    kept_models,
    starter_model,
)
from dayshape.analysis.table import DayTable, by_hour, scale_to_model
from dayshape.arrays import Floats, Ints, coarsen
from dayshape.config.requests import UpdateRequest, answer_request
from dayshape.config.schema import HomeSettings
from dayshape.errors import UserError
from dayshape.forecast.issue import hindcast
from dayshape.forecast.series import HOURS
from dayshape.patterns.divergence import divergence
from dayshape.patterns.mixture import FLOOR_W
from dayshape.records.jobs import DAYS_FOR_OWN_MODEL, Attempt, ModelOrigin, Outcome
from dayshape.storage.gateway_id import stored_gateway_id
from dayshape.storage.history import History, has_history, in_memory, read_history
from dayshape.storage.models import ModelStore
from dayshape.storage.signing import without_signature
from dayshape.training.self_test import run_self_test
from dayshape.training.trainer import TooFewDaysError, retrain, table_before

# A copy of the history may be a weekend old by the time its model comes back.
MAX_DATA_LAG: Final = timedelta(days=3)
CLOCK_SLACK: Final = timedelta(days=1)
_BY_FORCE: Final = "use `model install --force`"

COMPARED_DAYS: Final = 56
LEAST_DAYS: Final = 7
# Readings that the first compared day's forecast can look back on.
LEAD_IN_DAYS: Final = 365
# A comparison does not reach across a longer gap in the history.
MAX_SPAN_DAYS: Final = 365
# The ratio of errors that is clearly worse, if it also exceeds chance by `CERTAINTY` deviations.
CLEARLY_WORSE: Final = {"daily error": 1.3, "hourly error": 1.2, "distance from its patterns": 1.6}
CERTAINTY: Final = 3.0
# The most that having learned from a day is taken to have helped the serving model on it.
HEAD_START: Final = 1.1
# A smaller difference, as a share of a day's energy, is nothing to refuse a model over.
NEGLIGIBLE_SHARE: Final = 0.01


class Gate:
    """Made by `open_gate`. Every verdict is returned as an `Attempt`, and kept for `health`."""

    def __init__(
        self, store: ModelStore, state_dir: Path, home: HomeSettings, now: datetime
    ) -> None:
        self._store, self._state_dir, self.home = store, state_dir, home
        self.now = now.astimezone(home.timezone)
        self.serving, self._damaged = find_model(state_dir)

    def admit(self, content: bytes, source: ModelOrigin, *, forced: bool = False) -> Attempt:
        """Install a model if it passes. `forced` waives the comparisons, and nothing else.

        Any signature is dropped: the daemon has checked it, and a local user needs none.
        """
        model_id = None
        try:
            model = decode_model(content := without_signature(content))
            model_id = model.id
            if not model.is_starter:
                self._require_this_home(model)
            if model.id == self.serving.id and not self._damaged:
                return self.note(source, "unchanged", model.id, "it is already serving")
            run_self_test(model)
            reason = "it was asked for, and so not compared"
            if not forced:
                if model.id in self._store.journal().withdrawn:
                    raise UserError("it was rolled back. Only --force installs it again")
                # What was trained here just now has all the days that there are.
                if source not in ("train", "nightly"):
                    self._require_not_older(model, source)
                reason = self._require_not_worse(model)
        except UserError as error:
            return self.note(source, "refused", model_id, str(error).rstrip("."))
        self._store.install(content)
        return self.note(source, "installed", model.id, reason)

    def roll_back(self, model_id: str | None = None) -> Attempt:
        """Withdraw the serving model, or all that are newer than the kept one named."""
        kept = kept_models(self._store)
        paths, ids = [*kept, None], [model.id for model in (*kept.values(), starter_model())]
        if not (earlier := [each for each in ids if each != self.serving.id]):
            raise UserError("The starter model is serving, and there is none before it.")
        if not (named := [each for each in earlier if each.startswith(model_id or "")]):
            choices = ", ".join(earlier)
            raise UserError(f"No earlier model is named {model_id!r}. Choose from {choices}.")
        place, reason = ids.index(named[0]), f"model {named[0]} serves again"
        attempt = self.note("rollback", "rolled_back", self.serving.id, reason, *ids[:place])
        self._store.withdraw_after(paths[place])
        return attempt

    def note(
        self, source: ModelOrigin, outcome: Outcome, model: str | None, reason: str, *withdrawn: str
    ) -> Attempt:
        attempt = Attempt(time=self.now, source=source, outcome=outcome, model=model, reason=reason)
        self._store.note(attempt, list(withdrawn))
        return attempt

    def history(self) -> History:
        """Open the home's history. A new gateway may be given a model before it has one."""
        return (read_history if has_history(self._state_dir) else in_memory)(self._state_dir)

    def _require_this_home(self, model: Model) -> None:
        name, zone = self.home.name, self.home.timezone.key
        remedy = "Train with the same `home` section as this config's"
        if model.home != name and model.home != stored_gateway_id(self._state_dir):
            raise UserError(
                f"it was trained for another home: {model.home!r}, not {name!r}. {remedy}"
            )
        if model.timezone != zone:
            raise UserError(
                f"it was trained for another home: its days are those of {model.timezone}, not "
                f"{zone}. {remedy}"
            )

    def _require_not_older(self, model: Model, source: ModelOrigin) -> None:
        serving = self.serving
        if model.is_starter and not serving.is_starter:
            raise UserError(
                f"it is a starter, and this home has a model of its own. To go back, {_BY_FORCE}"
            )
        if serving.is_starter and not (model.is_starter and self._store.installed()):
            return
        if model.created_at < serving.created_at and not self._is_newer_all_the_same(model, source):
            earlier_s = math.ceil((serving.created_at - model.created_at).total_seconds())
            raise UserError(
                f"it is older than the serving model {serving.id}: created at "
                f"{model.created_at.astimezone(self.home.timezone):%Y-%m-%d %H:%M:%S %Z}, which is "
                f"{timedelta(seconds=earlier_s)} earlier. Train it again, or {_BY_FORCE}"
            )
        is_stale = model.last_date < min(serving.last_date, self.now.date()) - MAX_DATA_LAG
        if is_stale and not model.is_starter:
            raise UserError(
                f"it is older than the serving model {serving.id}: its days end on "
                f"{model.last_date}, against {serving.last_date}. Train it on the days since, or "
                f"{_BY_FORCE}"
            )

    def _is_newer_all_the_same(self, model: Model, source: ModelOrigin) -> bool:
        """Say whether a model's days outweigh its having been created before the serving one."""
        lead = model.last_date - self.serving.last_date
        # One night of a trainer's wrong clock must not shut out every model after it.
        if self.serving.created_at > self.now + CLOCK_SLACK and lead.days > 0:
            return True
        # Over MQTT it could be a replay. By hand, two `--until` models must not each shut out
        # the other, nor the gateway's nightly work outdate what a user made from the same days.
        return source == "install" and (
            lead > MAX_DATA_LAG or (lead.days >= 0 and self._serves_nightly_model())
        )

    def _serves_nightly_model(self) -> bool:
        return any(
            (past.source, past.outcome, past.model) == ("nightly", "installed", self.serving.id)
            for past in self._store.journal().attempts
        )

    def _require_not_worse(self, model: Model) -> str:
        """Return how the two compare."""
        with self.history() as history:
            table = table_before(history, self.home, self.now.date())
        if not (scores := paired_errors(table, self.home, model, self.serving)):
            return "it is sound, and there are too few days to compare it on"
        for score in scores:
            if score.is_clearly_worse:
                raise UserError(
                    f"it is clearly worse than the serving model {self.serving.id}: over "
                    f"{len(score.serving)} recent days its {score.name} is "
                    f"{score.candidate.mean():.2f} kWh, against {score.serving.mean():.2f}"
                )
        days = len(scores[0].serving)
        return f"it holds its own against model {self.serving.id} over {days} recent days"


@contextmanager
def open_gate(state_dir: Path, home: HomeSettings, now: datetime) -> Iterator[Gate]:
    """While the gate is open, no other process can change the serving model."""
    store = ModelStore(state_dir)
    with store.locked():
        yield Gate(store, state_dir, home, now)


class ErrorPair(NamedTuple):
    """One kind of error in kWh, day by day, with neither model's hindsight in it."""

    name: str
    candidate: Floats
    serving: Floats
    day_kwh: float

    @property
    def ratio(self) -> float:
        return float(self.candidate.mean() / max(self.serving.mean(), 1e-6))

    @property
    def is_clearly_worse(self) -> bool:
        excess = self.candidate - self.serving
        chance = CERTAINTY * excess.std(ddof=1) / np.sqrt(len(excess))
        is_close = excess.mean() <= max(chance, NEGLIGIBLE_SHARE * self.day_kwh)
        return not (is_close or self.ratio <= CLEARLY_WORSE[self.name])


def paired_errors(
    table: DayTable, home: HomeSettings, candidate: Model, serving: Model
) -> list[ErrorPair]:
    """Score both on the table's last days. With too few of them there are no scores.

    Both forecast each day from the same earlier readings, and both match it to a pattern. A model
    flatters itself on days that it learned from, so where only one of the two did, that is undone.
    """
    rows = np.flatnonzero(table.share(table.covered) >= 0.9)
    rows = rows[1:][-COMPARED_DAYS:]  # the first day has nothing to be forecast from
    if len(rows) < LEAST_DAYS:
        return []
    rows = rows[np.abs(rows - rows[-LEAST_DAYS]) <= MAX_SPAN_DAYS]
    start = max(int(rows[0]) - LEAD_IN_DAYS, 0)
    table, rows = table.rows(start, int(rows[-1]) + 1), rows - start
    new_knows, old_knows = (
        (rows >= table.row_of(model.first_date))
        & (rows <= table.row_of(model.last_date))
        & (not model.is_starter)
        for model in (candidate, serving)
    )
    day_kwh = float(np.abs(table.energy_wh[rows]).sum(axis=1).mean()) / 1000
    scores = []
    new_errors, old_errors = (_errors(table, rows, home, model) for model in (candidate, serving))
    # More patterns always fit better, even twins that a later training rightly merges.
    patterns_ratio = len(serving.patterns.patterns) / len(candidate.patterns.patterns)
    old_errors[-1] *= math.sqrt(max(patterns_ratio, 1))
    for name, new, old in zip(CLEARLY_WORSE, new_errors, old_errors, strict=True):
        usable = np.isfinite(old)
        old = np.where(old_knows & ~new_knows, HEAD_START * old, old)
        # What the candidate alone has seen can count against it, and never in its favour.
        if new[alone := usable & new_knows & ~old_knows].sum() < old[alone].sum():
            new = np.where(alone, old, new)
        if usable.sum() >= LEAST_DAYS:
            scores.append(ErrorPair(name, new[usable], old[usable], day_kwh))
    return scores


def _errors(table: DayTable, rows: Ints, home: HomeSettings, model: Model) -> list[Floats]:
    """Return each day's errors in the order of `CLEARLY_WORSE`; NaN where there is none."""
    known = by_hour(table.known[rows]) / np.maximum(by_hour(table.length[rows]), 1)
    expected = hindcast(model.forecaster(), table.series(home.country), int(rows[0]))
    missed_kwh = expected.hourly_kwh[rows - rows[0]] * known - by_hour(table.energy_wh[rows]) / 1000
    return [
        np.abs(missed_kwh.sum(axis=1)),
        np.abs(missed_kwh).sum(axis=1),
        _pattern_distances(table, rows, model),
    ]


def _pattern_distances(table: DayTable, rows: Ints, model: Model) -> Floats:
    """Return each day's divergence from its nearest pattern, by hours, which needs no fitting."""
    days_w = coarsen(table.imports_w[rows], HOURS) + FLOOR_W
    means_w = coarsen(np.array([pattern.mean_w for pattern in model.patterns.patterns]), HOURS)
    scales = [scale_to_model(model.patterns, table.rows(0, row + 1)) for row in rows]
    nearest = [
        divergence(day_w, means_w / scale + FLOOR_W).min()
        for day_w, scale in zip(days_w, scales, strict=True)
    ]
    return np.where(table.judged[rows], nearest, np.nan)


def train_nightly(gate: Gate) -> Attempt:
    try:
        with gate.history() as history:
            model = retrain(history, gate.home, gate.serving, gate.now, DAYS_FOR_OWN_MODEL)
    except TooFewDaysError as error:
        return gate.note("nightly", "waiting", None, str(error))
    return gate.admit(encode_model(model), "nightly")


def update(request: UpdateRequest) -> Attempt:
    with open_gate(request.state_dir, request.home, request.now) as gate:
        return train_nightly(gate) if request.model is None else gate.admit(request.model, "mqtt")


if __name__ == "__main__":
    answer_request(UpdateRequest, update)
