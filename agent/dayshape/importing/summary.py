"""What an import read from each file, as `import` reports it."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
from msgspec import Struct

from dayshape.config.sources import Role
from dayshape.importing.files import FileContents
from dayshape.importing.options import Kind
from dayshape.importing.series import Rejection, typical
from dayshape.importing.slots import (
    BRIDGED_S,
    COVERED_S,
    STEP_S,
    ColumnsByDay,
    energy_wh,
    known_s,
)
from dayshape.importing.store import Changes
from dayshape.records.readings import (
    HOUR_S,
    SLOT_S,
    SLOTS_PER_DAY,
    WeatherHour,
)


class MeterSummary(Struct, kw_only=True):
    """Times are to the nearest 5-minute slot outwards."""

    role: Role
    kind: Kind | None
    start: datetime
    end: datetime
    step_s: float
    energy_kwh: float
    hours: float  # whose energy is known
    bridged_hours: float  # of those, the ones whose shape is not
    gaps: int
    gap_hours: float
    longest_gap_start: datetime | None
    longest_gap_hours: float


class WeatherSummary(Struct, kw_only=True):
    start: datetime
    end: datetime
    hours: int
    gap_hours: int
    mean_temperature_c: float | None
    mean_humidity_pct: float | None
    mean_wind_speed_ms: float | None
    mean_irradiance_wm2: float | None


class FileSummary(Struct, kw_only=True):
    file: str
    format: str
    added: list[str]  # the columns or registers that were read
    subtracted: list[str]
    rows: int
    duplicates: int
    rejected: int
    rejections: list[Rejection]
    meter: MeterSummary | None
    weather: WeatherSummary | None
    notes: list[str]


class ImportSummary(Struct):
    files: list[FileSummary]
    changes: Changes
    dry_run: bool


def summarise(contents: FileContents, role: Role, zone: ZoneInfo) -> FileSummary:
    account = contents.account
    return FileSummary(
        file=str(contents.path).encode(errors="replace").decode(),
        format=account.format,
        added=[name for name, sign in contents.series if sign > 0],
        subtracted=[name for name, sign in contents.series if sign < 0],
        rows=account.rows,
        duplicates=account.duplicates,
        rejected=sum(rejection.count for rejection in account.rejections),
        rejections=account.rejections,
        meter=_meter_summary(contents.days, role, contents.kind, zone) if contents.days else None,
        weather=_weather_summary(contents.weather, zone) if contents.weather else None,
        notes=account.notes,
    )


def _meter_summary(
    days: ColumnsByDay, role: Role, kind: Kind | None, zone: ZoneInfo
) -> MeterSummary:
    numbers = np.array(sorted(days))
    stack = np.array([days[day] for day in numbers.tolist()])
    known, covered = known_s(stack) > 0, stack[:, COVERED_S] > 0
    slots = (numbers[:, None] * SLOTS_PER_DAY + np.arange(SLOTS_PER_DAY))[known]
    missing = np.diff(slots, append=slots[-1] + 1) - 1

    def start_of(slot: int) -> datetime:
        return datetime.fromtimestamp(int(slot) * SLOT_S, zone)

    def hours(seconds: float) -> float:
        return round(float(seconds) / HOUR_S, 2)

    return MeterSummary(
        role=role,
        kind=kind,
        start=start_of(slots[0]),
        end=start_of(slots[-1] + 1),
        step_s=round(typical(stack[:, STEP_S][covered if covered.any() else known])),
        energy_kwh=round(float(energy_wh(stack).sum(dtype=np.float64)) / 1000, 3),
        hours=hours(known_s(stack).sum(dtype=np.float64)),
        bridged_hours=hours(stack[:, BRIDGED_S].sum(dtype=np.float64)),
        gaps=int(np.count_nonzero(missing)),
        gap_hours=hours(missing.sum() * SLOT_S),
        longest_gap_start=start_of(slots[missing.argmax()] + 1) if missing.any() else None,
        longest_gap_hours=hours(missing.max() * SLOT_S),
    )


def _weather_summary(hours: list[WeatherHour], zone: ZoneInfo) -> WeatherSummary:
    def mean(name: str) -> float | None:
        values = [value for hour in hours if (value := getattr(hour, name)) is not None]
        return round(sum(values) / len(values), 2) if values else None

    start_s, end_s = hours[0].start_s, hours[-1].start_s + HOUR_S
    return WeatherSummary(
        start=datetime.fromtimestamp(start_s, zone),
        end=datetime.fromtimestamp(end_s, zone),
        hours=len(hours),
        gap_hours=(end_s - start_s) // HOUR_S - len(hours),
        mean_temperature_c=mean("temperature_c"),
        mean_humidity_pct=mean("humidity_pct"),
        mean_wind_speed_ms=mean("wind_speed_ms"),
        mean_irradiance_wm2=mean("irradiance_wm2"),
    )
