"""What a reader makes of a file: series of values in time, and an account of what was left out."""

from dataclasses import dataclass, field, replace
from typing import Final, Self

import numpy as np
from numpy.typing import NDArray

from dayshape.config.units import Quantity
from dayshape.importing.options import Kind, Stamps

Floats = NDArray[np.float64]
Seconds = NDArray[np.float32]
Mask = NDArray[np.bool_]
_ARRAYS: Final = ("time_s", "values", "length_s", "power_w", "coverage")


@dataclass
class Series:
    """One column or register. Values are in W, Wh, °C, % or m/s, and NaN where there is none."""

    name: str
    quantity: Quantity
    sign: int  # -1 for a flow that is subtracted, such as export
    time_s: Floats
    values: Floats
    length_s: Seconds | None = None  # where the file gives both ends of each row
    power_w: Floats | None = None  # where the file gives power beside energy
    coverage: Floats | None = None  # the measured share of each row, as `export` writes it
    stamps: Stamps | None = None
    kind: Kind | None = None
    held: bool = False  # a row is written only when the value changes

    def take(self, rows: Mask | NDArray[np.intp] | slice) -> Self:
        if isinstance(rows, np.ndarray) and rows.dtype == bool and rows.all():
            return self  # ten years of minutes are too many to copy for nothing
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        return replace(self, **{name: a[rows] for name, a in arrays.items() if a is not None})


@dataclass
class Rejection:
    reason: str
    count: int
    example: str  # its line or time, and what stood there


@dataclass
class Account:
    """What became of a file's rows."""

    format: str = "table"
    rows: int = 0
    duplicates: int = 0
    rejections: list[Rejection] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def reject(self, reason: str, count: int, example: str) -> None:
        for rejection in self.rejections:
            if rejection.reason == reason:
                rejection.count += count
                return
        self.rejections.append(Rejection(reason, count, example))

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
