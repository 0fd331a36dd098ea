"""Read one history file of any kind into slots and hours of weather."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Final

import numpy as np

from dayshape.config.schema import Config
from dayshape.config.sources import DEFAULT_MAX_POWER_W
from dayshape.errors import UserError
from dayshape.house.derivation import Derivation
from dayshape.importing.counters import OFF_TRACK, CounterJoins, CounterRun
from dayshape.importing.energy import kind_of, series_days
from dayshape.importing.evidence import (
    check_against_stored,
    check_export_counted,
    check_role,
    check_units,
    ending_short,
    read_at_ends,
    settle_stamps,
)
from dayshape.importing.options import ImportOptions, Kind
from dayshape.importing.readers.filetypes import read_series
from dayshape.importing.series import RawSeries, RowTally
from dayshape.importing.slots import (
    ColumnsByDay,
    DayColumns,
    add_registers,
    energy_wh,
    known_s,
    negate,
    to_columns,
)
from dayshape.importing.vocabulary import METERED, says
from dayshape.importing.weather import weather_hours
from dayshape.records.readings import HOUR_S, SLOTS_PER_DAY, WeatherHour
from dayshape.storage.history import History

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
    counter_runs: list[CounterRun] = field(default_factory=list)
    only_export: bool = False  # and then its days are negative
    is_house_load: bool = False  # written by `export`, with solar and the rest already counted
    zone_assumed: bool = False  # its times state no offset


class FileReader:
    """Reads the files of one import, beside what the history has of their role. Stores nothing."""

    def __init__(self, config: Config, options: ImportOptions, history: History) -> None:
        self._options, self._zone = options, config.home.timezone
        limits_w = (meter.max_power_w for meter in config.meter if meter.role == options.role)
        self.max_power_w = max([DEFAULT_MAX_POWER_W, *limits_w])
        self._catalogue, self._group = history.catalogue(), (options.role, options.name)
        self._derivation = Derivation(self._catalogue, history.channels)
        own = [one for one in self._catalogue.sources if one.group == self._group]
        days = history.channel_days()
        self._stored_days = {day for source in own for day in days.get(source.channel, ())}
        self._joins = CounterJoins(one for one in own if not self._catalogue.corrections(one))

    def read(
        self, path: Path, now_s: float | None, progress: Callable[[float], None]
    ) -> FileContents:
        file = FileContents(path)
        try:
            found = read_series(path, self._zone, self._options, file.account, now_s, progress)
            _refuse_if_mostly_rejected(file.account, len(found))
            file.series = [(series.name, series.sign) for series in found]
            weather = [series for series in found if series.quantity not in METERED]
            file.weather = weather_hours(weather, self._zone, file.account)
            if registers := [series for series in found if series.quantity in METERED]:
                self._add_meter(file, registers)
            _refuse_if_mostly_rejected(file.account, len(found))
            if not file.days and not file.weather:
                raise UserError(
                    " ".join(["it holds no readings that can be used.", *file.account.notes])
                )
        except UserError as error:
            raise UserError(f"{path}: {error}") from error
        if path in self._options.export_file:
            if sum(energy_wh(columns).sum() for columns in file.days.values()) > 0:
                negate(file.days)
            file.only_export, file.series = True, [(name, -1) for name, _ in file.series]
        return file

    def compare(self, days: ColumnsByDay, zone_assumed: bool) -> None:
        """Refuse readings that fit the stored ones better when shifted, negated or scaled."""
        check_against_stored(
            days, self._stored, self._zone, self._options, zone_assumed=zone_assumed
        )

    def _stored(self, day: int) -> DayColumns | None:
        derivation = self._derivation
        if day not in self._stored_days or not (flow := derivation.flow(self._group, day)):
            return None
        if derivation.live(self._group, day) and derivation.live_doubts(day):
            return None  # a file that differs from these is their remedy
        return to_columns(flow.slots)

    def _add_meter(self, file: FileContents, registers: list[RawSeries]) -> None:
        options, zone, account = self._options, self._zone, file.account
        if len({series.quantity for series in registers}) > 1:
            raise UserError(
                "power and energy are never added. Name only one of them with --column."
            )
        if options.scale:
            registers = [series.times(options.scale) for series in registers]
        check_units(registers, options)
        file.kind = registers[0].kind = kind = kind_of(registers, self.max_power_w)
        if options.role in ("grid", "battery"):
            check_export_counted(registers[0])
        file.only_export = all(series.sign < 0 for series in registers)
        file.is_house_load = registers[0].coverage is not None
        file.zone_assumed = registers[0].zone_assumed
        registers, question = self._placed_in_time(file, registers)
        file.days = add_registers(
            [
                (one.sign, series_days(one, kind, self.max_power_w, zone, account))
                for one in registers
            ],
            all_needed=any(says(series.name, "phase") for series in registers),
        )
        self._settle_size_and_sign(file)
        if question and not (options.add or options.replace or file.only_export):
            # A file in another zone is off the day's edge too, and that is the better question.
            self.compare(file.days, file.zone_assumed)
        is_explained = options.invert or file.path in options.export_file
        if not (is_explained or file.is_house_load or file.only_export) and (
            doubt := check_role(file.path, registers, file.days, zone, options)
        ):
            account.note(doubt)
        if question:
            raise UserError(question)

    def _placed_in_time(
        self, file: FileContents, registers: list[RawSeries]
    ) -> tuple[list[RawSeries], str]:
        """Settle which moment each row stands for. Return a question too, if that is open."""
        if file.kind == "counter":
            registers = list(map(read_at_ends, registers))
            file.counter_runs = list(map(CounterRun.of, registers))
            return [self._joins.join(one, self.max_power_w, file.account) for one in registers], ""
        registers = list(map(ending_short, registers))
        stamps, question = settle_stamps(registers, self._zone, self._stored)
        if stamps == "end":
            file.account.note("Each time was found to end its interval.")
        return [replace(series, stamps=stamps or series.stamps) for series in registers], question

    def _settle_size_and_sign(self, file: FileContents) -> None:
        options, some_days = self._options, list(file.days.values())[:: len(file.days) // 100 + 1]
        stack = np.array(some_days, np.float32).reshape(-1, 5, SLOTS_PER_DAY)
        wh = energy_wh(stack)
        mean_w = float(np.abs(wh).sum()) * HOUR_S / max(float(known_s(stack).sum()), 1)
        is_whole_home = options.role in ("grid", "load") and not file.only_export
        if is_whole_home and 0 < mean_w < LEAST_MEAN_W and not (options.unit or options.decimal):
            raise UserError(
                f"its readings average {mean_w:.2g} W, too little for a home. Give the right "
                "--unit with --column, or --decimal if its marks group thousands."
            )
        # Panels only generate, whichever way round their meter was wired.
        if wh.sum() < 0 if options.role == "solar" else options.invert:
            file.only_export = False
            negate(file.days)


def _refuse_if_mostly_rejected(account: RowTally, series: int) -> None:
    rejections = [one for one in account.rejections if one.reason != OFF_TRACK]
    count = sum(one.count for one in rejections)
    if rejections and (not series or count > max(MAX_REJECTED_SHARE * account.rows, 2)):
        worst = max(rejections, key=lambda one: one.count)
        raise UserError(
            f"too much of it cannot be used. In {account.rows:,} rows, {worst.count:,} times: "
            f"{worst.reason} ({worst.example})."
        )
