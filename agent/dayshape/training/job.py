"""The daemon's child that trains or takes a model: a request in, the gate's verdict out."""

import sqlite3
import sys
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from dayshape.config.requests import home_of
from dayshape.errors import UserError
from dayshape.records.updates import Attempt, UpdateRequest
from dayshape.training.gate import open_gate
from dayshape.training.nightly import train_nightly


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
