"""What the daemon's children answer, and its account of itself on `health`."""

import datetime
from collections.abc import Iterable
from typing import Final, Literal

import msgspec

from dayshape.records.readings import SourceHealth
from dayshape.records.results import Accuracy, DayReport, Issue, Outlook

EXIT_UNREADABLE_HISTORY: Final = 3


class ModelSummary(msgspec.Struct, kw_only=True):
    id: str
    created_at: datetime.datetime
    pattern_names: list[str]
    refusals: list[str]  # why any newer installed file is not serving


class AnalysisResult(msgspec.Struct, kw_only=True):
    model: ModelSummary
    days: list[DayReport] = []
    outlook: Outlook | None = None
    no_outlook_reason: str | None = None
    problems: list[str] = []  # for `health`
    notes: list[str] = []


KEPT_ATTEMPTS: Final = 12
# With fewer usable days, the starter's patterns fit the days that follow better.
DAYS_FOR_OWN_MODEL: Final = 28

ModelOrigin = Literal["train", "nightly", "install", "mqtt", "rollback"]
# `waiting` is a home with too few days for a model of its own.
Outcome = Literal["installed", "unchanged", "refused", "rolled_back", "waiting", "failed"]


class Attempt(msgspec.Struct, kw_only=True):
    time: datetime.datetime
    source: ModelOrigin
    outcome: Outcome
    model: str | None = None  # its id, if it could be read
    reason: str

    def __str__(self) -> str:
        subject = f"Model {self.model}" if self.model else "A model"
        if self.outcome in ("waiting", "failed"):
            subject = "Training" if self.source == "nightly" else "Installing a model"
        verdict = {"unchanged": "changes nothing", "waiting": "waits", "failed": "failed"}.get(
            self.outcome, f"was {self.outcome.replace('_', ' ')}"
        )
        return f"{subject} {verdict}: {self.reason}."


class ModelHealth(msgspec.Struct, kw_only=True):
    id: str
    created_at: datetime.datetime
    age_days: float


class Health(msgspec.Struct, kw_only=True):
    time: datetime.datetime
    state: Literal["ok", "degraded"] = "ok"
    problems: list[str] = []  # what is wrong now; any makes the state degraded
    notes: list[str] = []  # worth knowing, but nothing to put right
    sources: list[SourceHealth]
    unknown_messages: int
    rejected_commands: int = 0
    model: ModelHealth | None = None
    model_updates: list[Attempt] = []  # the latest attempts to replace the model, newest first
    gateway_id: str | None = None  # while sharing with a fleet
    analysed_at: datetime.datetime | None = None
    forecast_error: dict[Issue, Accuracy] = {}

    def add_attempts(self, attempts: Iterable[Attempt]) -> None:
        merged = sorted([*attempts, *self.model_updates], key=lambda one: one.time, reverse=True)
        self.model_updates = merged[:KEPT_ATTEMPTS]
