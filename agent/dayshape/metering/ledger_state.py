"""What a ledger remembers. It is saved with every batch, so it is kept small."""

from math import inf
from typing import Final

from msgspec import Struct, field

from dayshape.metering.counter import Counter
from dayshape.metering.pace import Pace
from dayshape.metering.shape import Piece, Shape
from dayshape.metering.spans import Spans

_ENOUGH_TO_COMPARE_WH: Final = 200.0
_UNIT_MISTAKE_RATIO: Final = 300


class Flow(Struct, array_like=True):
    """One direction of energy: import has sign 1, export has sign -1."""

    sign: int
    # Power from before this is not in `shape`, so a counter cannot start earlier.
    since_s: float
    counter: Counter = field(default_factory=Counter)
    shape: Shape = field(default_factory=Shape)
    pace: Pace = field(default_factory=Pace)
    # Export that power has booked since the counter last moved. A net counter includes it.
    opposed_wh: float = 0.0
    # The same recent energy as the counter and as power tell it.
    counted_wh: float = 0.0
    powered_wh: float = 0.0

    def compare(self, counted_wh: float, powered_wh: float) -> None:
        self.counted_wh += counted_wh
        self.powered_wh += powered_wh
        if self.counted_wh + self.powered_wh > _ENOUGH_TO_COMPARE_WH:
            low, high = sorted((self.counted_wh, self.powered_wh))
            if 0 < low * _UNIT_MISTAKE_RATIO < high:
                self.counter.note = (
                    f"the counter rose by {self.counted_wh:.4g} Wh while power made "
                    f"{self.powered_wh:.4g} Wh; check both units"
                )
            self.counted_wh = self.powered_wh = 0.0


class LedgerState(Struct, array_like=True):
    """All that a ledger needs to carry on after a restart."""

    imports: Flow | None = None
    exports: Flow | None = None
    known: Spans = field(default_factory=Spans)
    # Outages with the energy spread over them, oldest first, which late readings may yet fill.
    bridges: list[Piece] = []
    pace: Pace = field(default_factory=Pace)
    held_w: float | None = None
    held_since_s: float = -inf
    held_booked_s: float = -inf
    held_lasts_s: float = 0.0
    interrupted_s: float = -inf
