"""The daemon's account of itself, as published on `health`."""

import datetime
from collections.abc import Iterable
from typing import Literal

import msgspec

from dayshape.records.forecasts import Accuracy, Issue
from dayshape.records.jobs import KEPT_ATTEMPTS, Attempt
from dayshape.records.readings import SourceHealth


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
