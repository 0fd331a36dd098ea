"""Attempts to replace the model, and what the daemon asks of the child that makes them."""

import datetime
from typing import Final, Literal

import msgspec

from dayshape.records.jobs import JobRequest

KEPT_ATTEMPTS: Final = 12
# With fewer usable days, the starter's patterns fit the days that follow better.
DAYS_FOR_OWN_MODEL: Final = 28

Source = Literal["train", "nightly", "install", "mqtt", "rollback"]
# `waiting` is a home with too few days for a model of its own.
Outcome = Literal["installed", "unchanged", "refused", "rolled_back", "waiting", "failed"]


class Attempt(msgspec.Struct, kw_only=True):
    time: datetime.datetime
    source: Source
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


class UpdateRequest(JobRequest, kw_only=True):
    model: bytes | None  # None to train one
