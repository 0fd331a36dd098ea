"""The daemon's clock. The demo and the tests hand it one that runs faster."""

import time
from pathlib import Path
from typing import Final

_TIMESYNCD: Final = Path("/run/systemd/timesync")
# An offline gateway never synchronises, so it is only waited for just after a boot.
_SYNC_PATIENCE_S: Final = 600


class Clock:
    tick_s: float = 1.0  # real seconds between looks at what is overdue

    def now_s(self) -> float:
        return time.time()

    def steady_s(self) -> float:
        """Return a time that is never stepped."""
        return time.monotonic()

    def is_about_to_be_set(self) -> bool:
        """A Pi has no battery clock: it boots with the time at which it was last shut down."""
        return (
            time.monotonic() < _SYNC_PATIENCE_S
            and _TIMESYNCD.is_dir()
            and not (_TIMESYNCD / "synchronized").exists()
        )
