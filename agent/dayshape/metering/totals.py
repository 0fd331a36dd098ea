"""Sums over phases and tariffs whose parts may arrive in separate messages."""

from typing import Final

from msgspec import Struct

from dayshape.metering.decoding import Decoded
from dayshape.metering.fields import BadMessageError

MOST_PARTS: Final = 32


class Totals(Struct, array_like=True):
    # By the source's key, then by part. A part is None while it is unavailable.
    parts: dict[str, dict[str, float | None]] = {}
    # What late-coming parts of a counter read at first, which is not energy used since.
    origins: dict[str, float] = {}
    power_heard_s: dict[str, float] = {}

    def update(
        self, values: list[Decoded], time_s: float, expiry_s: float
    ) -> dict[str, float | None]:
        """Return the new sum for each key in `values`, or None while a part of it is unknown."""
        sums: dict[str, float | None] = {}
        begun = list(self.parts)
        for key, part, value in values:
            parts = self.parts.get(key)
            if parts is None or part not in parts:
                if value is None:
                    continue  # a phase that the installation does not have
                parts = self.parts.setdefault(key, {})
                if len(parts) >= MOST_PARTS:
                    raise BadMessageError(f"{key}: more than {MOST_PARTS} topics match")
                if key != "power" and key in begun:
                    self.origins[key] = self.origins.get(key, 0.0) + value
            parts[part] = sums[key] = value
            if key == "power":
                self.power_heard_s[part] = time_s
        for key in sums:
            if len(self.parts[key]) > 1:
                sums[key] = self._sum(key, time_s - expiry_s)
        return sums

    def _sum(self, key: str, fresh_since_s: float) -> float | None:
        if key == "power" and min(self.power_heard_s.values()) < fresh_since_s:
            return None
        total, origin = 0.0, self.origins.get(key, 0.0)
        for value in self.parts[key].values():
            if value is None:
                return None
            total += value
        return total - origin if total >= origin else total  # below it only after a reset

    def forget_power(self) -> None:
        self.parts.pop("power", None)
        self.power_heard_s.clear()
