"""Read one history file of any kind into slots and hours of weather."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Final

import numpy as np

from dayshape.config.schema import Config
from dayshape.config.sources import DEFAULT_MAX_POWER_W, Role
from dayshape.errors import UserError
from dayshape.importing.counters import OFF_TRACK, CounterJoins
from dayshape.importing.energy import kind_of, series_days
from dayshape.importing.evidence import (
    StoredDay,
    check_against_stored,
    check_export_counted,
    check_role,
    check_units,
    ending_short,
    read_at_ends,
    settle_stamps,
)
from dayshape.importing.options import ImportOptions, Kind
from dayshape.importing.readers.files import read_series
from dayshape.importing.series import RawSeries, RowTally
from dayshape.importing.slots import (
    BRIDGED_WH,
    MEASURED_WH,
    ColumnsByDay,
    add_registers,
    energy_wh,
    known_s,
)
from dayshape.importing.vocabulary import METERED, says
from dayshape.importing.weather import weather_hours
from dayshape.records.readings import HOUR_S, SLOTS_PER_DAY, WeatherHour

# Past this share, the fault lies in how the file is read and not in a few rows.
MAX_REJECTED_SHARE: Final = 0.2
# No home averages less. Such a file is in kW or kWh, whatever it says.
LEAST_MEAN_W: Final = 2.0


@dataclass
class FileContents:
    path: Path
    account: RowTally = field(default_factory=RowTally)
    series: list[tuple[str, int]] = field(default_factory=list)  # names and signs
    kind: Kind | None = None
    days: ColumnsByDay = field(default_factory=dict)
    weather: list[WeatherHour] = field(default_factory=list)
    only_export: bool = False
    is_house_load: bool = False  # written by `export`, with solar and the rest already counted
    zone_assumed: bool = False  # its times state no offset


def read_file(
    path: Path,
    config: Config,
    options: ImportOptions,
    now_s: float | None,
    joins: CounterJoins,
    progress: Callable[[float], None],
    stored: StoredDay,
) -> FileContents:
    """Return what a file holds, or raise UserError. Nothing is stored."""
    contents, zone = FileContents(path), config.home.timezone
    account = contents.account
    try:
        found = read_series(path, zone, options, account, now_s, progress)
        _refuse_if_mostly_rejected(account, len(found))
        contents.series = [(series.name, series.sign) for series in found]
        weather = [series for series in found if series.quantity not in METERED]
        contents.weather = weather_hours(weather, zone, account)
        if registers := [series for series in found if series.quantity in METERED]:
            _add_meter(contents, registers, config, options, joins, stored)
        _refuse_if_mostly_rejected(account, len(found))
        if not contents.days and not contents.weather:
            raise UserError(" ".join(["it holds no readings that can be used.", *account.notes]))
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    return contents


def _refuse_if_mostly_rejected(account: RowTally, series: int) -> None:
    rejections = [one for one in account.rejections if one.reason != OFF_TRACK]
    count = sum(one.count for one in rejections)
    if rejections and (not series or count > max(MAX_REJECTED_SHARE * account.rows, 2)):
        worst = max(rejections, key=lambda one: one.count)
        raise UserError(
            f"too much of it cannot be used. In {account.rows:,} rows, {worst.count:,} times: "
            f"{worst.reason} ({worst.example})."
        )


def _add_meter(
    contents: FileContents,
    registers: list[RawSeries],
    config: Config,
    options: ImportOptions,
    joins: CounterJoins,
    stored: StoredDay,
) -> None:
    account, zone = contents.account, config.home.timezone
    max_w = max_power_w(config, options.role)
    if len({series.quantity for series in registers}) > 1:
        raise UserError("power and energy are never added. Name only one of them with --column.")
    if options.scale:
        registers = [series.times(options.scale) for series in registers]
    check_units(registers, options)
    contents.kind = registers[0].kind = kind = kind_of(registers, max_w)
    if options.role in ("grid", "battery"):
        check_export_counted(registers[0])
    contents.only_export = all(series.sign < 0 for series in registers)
    contents.is_house_load = registers[0].coverage is not None
    contents.zone_assumed = registers[0].zone_assumed
    question = ""
    if kind == "counter":
        registers = [joins.join(read_at_ends(series), max_w, account) for series in registers]
    else:
        registers = list(map(ending_short, registers))
        stamps, question = settle_stamps(registers, zone, stored)
        registers = [replace(series, stamps=stamps or series.stamps) for series in registers]
        if stamps == "end":
            account.note("Each time was found to end its interval.")
    contents.days = days = add_registers(
        [(series.sign, series_days(series, kind, max_w, zone, account)) for series in registers],
        all_needed=any(says(series.name, "phase") for series in registers),
    )
    some_days = list(days.values())[:: len(days) // 100 + 1]
    stack = np.array(some_days, np.float32).reshape(-1, 5, SLOTS_PER_DAY)
    wh = energy_wh(stack)
    mean_w = float(np.abs(wh).sum()) * HOUR_S / max(float(known_s(stack).sum()), 1)
    whole_home = options.role in ("grid", "load") and not contents.only_export
    if whole_home and 0 < mean_w < LEAST_MEAN_W and not (options.unit or options.decimal):
        raise UserError(
            f"its readings average {mean_w:.2g} W, too little for a home. Give the right --unit "
            "with --column, or --decimal if its marks group thousands."
        )
    # Panels only generate, whichever way round their meter was wired.
    backwards = options.role == "solar" and wh.sum() < 0
    if backwards or (options.invert and options.role != "solar"):
        contents.only_export = False
        negate(days)
    if question and not (options.add or options.replace or contents.only_export):
        # A file in another zone is off the day's edge too, and that is the better question.
        check_against_stored(days, stored, zone, options, zone_assumed=contents.zone_assumed)
    explained = options.invert or contents.path in options.export_file
    if not (explained or contents.is_house_load or contents.only_export) and (
        doubt := check_role(contents.path, registers, days, zone, options)
    ):
        account.note(doubt)
    if question:
        raise UserError(question)


def max_power_w(config: Config, role: Role) -> float:
    return max([DEFAULT_MAX_POWER_W, *(m.max_power_w for m in config.meter if m.role == role)])


def negate(days: ColumnsByDay) -> None:
    for columns in days.values():
        columns[[MEASURED_WH, BRIDGED_WH]] = 0 - columns[[MEASURED_WH, BRIDGED_WH]]
