"""A clock that moves only when told to, so that days can pass in seconds."""

from dayshape.daemon.clock import Clock


class DrivenClock(Clock):
    tick_s = 0.02

    def __init__(self, now_s: float) -> None:
        self._now_s = now_s

    def now_s(self) -> float:
        return self._now_s

    def steady_s(self) -> float:
        return self._now_s

    def elapsed_s(self) -> float:
        return self._now_s + super().elapsed_s()

    def is_about_to_be_set(self) -> bool:
        return False

    def advance_to(self, now_s: float) -> None:
        self._now_s = now_s
