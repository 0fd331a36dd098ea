"""A message's values to the meter's own: sums over phases and tariffs, and import apart."""

from typing import Final

from msgspec import Struct

from dayshape.metering.decoding import Decoded
from dayshape.metering.fields import BadMessageError

MOST_PARTS: Final = 32
# Two counters that are rounded apart, on each of three phases, differ by this much.
_ROUNDING_WH: Final = 6.0
# A single fall is what a device does when it restarts from an older total.
_FALLS_TO_PROVE_NET: Final = 2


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


class ImportCounter(Struct, array_like=True):
    """Import alone, from a counter that export moves too, and the export counter beside it.

    A net counter falls with export. Nothing in a message need say so, but it shows when the two
    counters move against each other.
    """

    is_net: bool = False
    falls: int = 0
    last_wh: float | None = None
    last_export_wh: float = 0.0
    # The export until the counter proved net, which stays out so that the result does not jump.
    earlier_export_wh: float = 0.0
    imported_wh: float = 0.0

    def read(self, wh: float, export_wh: float, *, counts_both: bool) -> float | None:
        """Return the total imported, or None while a fall may yet prove the counter net."""
        if counts_both:
            wh -= export_wh
        elif self.is_net or self._proves_net(wh, export_wh):
            since_wh = export_wh - self.earlier_export_wh
            wh += since_wh if since_wh >= 0 else export_wh  # below it only after a reset
        else:
            return None if self.falls else wh
        if not 0 < self.imported_wh - wh <= _ROUNDING_WH:
            self.imported_wh = max(wh, 0.0)
        return self.imported_wh

    def _proves_net(self, wh: float, export_wh: float) -> bool:
        fall_wh = 0.0 if self.last_wh is None else self.last_wh - wh
        rise_wh = export_wh - self.last_export_wh
        if rise_wh > 0 and 0 < fall_wh <= rise_wh + _ROUNDING_WH:
            self.falls += 1
        elif fall_wh or rise_wh:
            self.falls = 0
        self.is_net = self.falls >= _FALLS_TO_PROVE_NET
        if not self.falls:
            self.earlier_export_wh = export_wh if wh >= 0 else 0.0
        self.last_wh, self.last_export_wh = wh, export_wh
        return self.is_net
