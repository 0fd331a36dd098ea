"""The one table reader: blocks of rows in, series out, whatever wrote the file."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress, islice
from typing import Final, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from dayshape.arrays import Flags, Floats
from dayshape.config.sources import Quantity
from dayshape.config.tariff import PriceFile
from dayshape.errors import UserError
from dayshape.importing.options import ImportOptions
from dayshape.importing.readers.cells import NumberReader, is_number
from dayshape.importing.readers.columns import (
    Column,
    Columns,
    Wanted,
    choose_flows,
    find_wanted,
    wanted_by,
)
from dayshape.importing.readers.layout import Header, find_table, side_by_side
from dayshape.importing.readers.rows import (
    NoReadingsError,
    Row,
    RowBlock,
    cell_at,
    csv_blocks,
    is_blank,
    over_limit,
)
from dayshape.importing.readers.times import NO_TIME, TimeReader
from dayshape.importing.series import (
    TOTALS_NOTE,
    RawSeries,
    RowTally,
    gaps_s,
    in_order,
    to_base,
    typical,
)
from dayshape.importing.vocabulary import (
    METERED,
    flow_of,
    flows_in_title,
    known_unit,
    quantity_of,
    says,
    settle_factor,
    settle_unit,
    stem,
    unit_in,
    unit_named,
    words,
)

MAX_SERIES: Final = 1000
MAX_UNDATED_ROWS: Final = 20_000


class Table(NamedTuple):
    """What was read of one of the tables that a file may hold, on its sheets or side by side."""

    choice: str  # the option that reads only this one
    series: list[RawSeries]
    account: RowTally


def read_tables(
    blocks: Iterator[RowBlock], title: str, zone: ZoneInfo, options: ImportOptions
) -> list[Table]:
    """Return a sheet's tables, their series in its order. Times with no offset are in `zone`."""
    whole, blocks = find_table(blocks, title, options.time_column)
    numbers, readers = NumberReader(options.decimal), []
    for header in side_by_side(whole):
        # Each table heeds all names but its neighbours', and is left out if only those are given.
        wanted = [one for one in wanted_by(options) if header.heeds(one.name, whole)]
        times = tuple(name for name in options.time_column if header.heeds(name, whole))
        if wanted or not (options.column or options.export_column):
            own = structs.replace(options, time_column=times)
            readers.append(_TableReader(header, wanted, numbers, zone, own))
    for block in blocks:
        for reader in readers:
            reader.add(block)
    return [reader.finish() for reader in readers]


class _TableReader:
    """Hands each block's cells to the readers of times, registers and numbers."""

    def __init__(
        self,
        header: Header,
        wanted: list[Wanted],
        numbers: NumberReader,
        zone: ZoneInfo,
        options: ImportOptions,
    ) -> None:
        self._header, self._numbers, self._options = header, numbers, options
        self._account = account = RowTally(header.format.name)
        self._times = TimeReader(header, options, zone)
        self._columns = columns = Columns(header, self._times.columns, wanted, options, account)
        self._registers = _RegisterReader(header, columns, options)
        self._where = [(header.require(name, "--where"), text) for name, text in options.where]
        # A column's unit helps to tell 1,234 kWh from 1,234 Wh, wherever that unit stands.
        written = "" if columns.unit is None else header.cells[columns.unit][0]
        likely = unit_named(written) or next(iter(options.unit), None)
        self._units = {c.number: c.unit or likely for c in (*columns.values, columns.power) if c}
        self._units |= {} if columns.coverage is None else {columns.coverage: None}
        self._first_unreadable: dict[int, str] = {}
        # Titles and headers may come again further down, or start a block of another flow.
        self._titles_above = {stem(" ".join(row)) for row in header.above} - {""}
        self._block_title, self._block_names = "", header.names
        self._dated = self._undated = 0

    def add(self, block: RowBlock) -> None:
        for column, text in self._where:
            block = block.only([words(cell) == words(text) for cell in block.column(column)])
        timed = self._times.add(block)
        self._dated += int(timed.sum())
        titles = [self._block_title] * len(timed)
        if not timed.all():
            titles = []
            for line, row, has_time in zip(block.lines, block.rows, timed.tolist(), strict=True):
                if has_time:
                    titles.append(self._block_title)
                elif any(row) and not is_blank(self._header.own(row)):
                    self._pass_over(line, row)
            block = block.only(timed.tolist())
        if block.lines:
            self._registers.add(block, titles)
            self._add_numbers(block)

    def _add_numbers(self, block: RowBlock) -> None:
        statuses = [] if self._columns.status is None else block.column(self._columns.status)
        zeros = {status: "0" for status in set(statuses) if says(status, "nothing_used")}
        for column, unit in self._units.items():
            cells = block.column(column)
            if zeros:
                pairs = zip(cells, statuses, strict=True)
                cells = [cell.strip() or zeros.get(status, "") for cell, status in pairs]
            for row in np.flatnonzero(np.isinf(self._numbers.add(column, cells, unit)))[:1]:
                first = f"line {block.lines[row]}, {cells[row].strip()[:40]!r}"
                self._first_unreadable.setdefault(column, first)

    def _pass_over(self, line: int, row: Row) -> None:
        """Account for a row without a time: a header, a title, a total, or damage."""
        self._undated += 1
        if self._undated > max(MAX_UNDATED_ROWS, self._dated / 2):
            raise UserError(f"most of its rows up to line {line} have no date. Is it a table?")
        filled = [cell for cell in self._header.own(row) if cell.strip()]
        if not words(text := " ".join(filled)) or self._follow_header(line, row, text):
            return
        flows = flows_in_title(text) if len(filled) == len(self._columns.values) == 1 else {}
        if len(directions := flows.keys() & {"import", "export"}) == 1:
            self._block_title = flows[directions.pop()]
        elif any(says(cell, "total") for cell in filled[:3] if not is_number(cell)):
            self._account.note(TOTALS_NOTE)
        elif stem(text) not in self._titles_above:
            self._account.rows += 1
            self._account.reject(NO_TIME, 1, f"line {line}, {', '.join(filled)[:60]!r}")

    def _follow_header(self, line: int, row: Row, text: str) -> bool:
        """Say whether a row is a header: the same again, or one for a block of another flow."""
        if words(text) == words(" ".join(self._block_names.values())):
            return True
        header, (value, *others) = self._header, self._columns.values
        names = {column: " ".join(cell_at(row, column).split()) for column in header.names}
        time = names[header.time_column]
        old, new = self._block_names[value.number], names[value.number]
        is_same_time = words(time) and words(time) == words(header.names[header.time_column])
        if not (is_same_time or (says(time, "time") and unit_in(new) and not is_number(new))):
            return False
        if not others and unit_in(new) == unit_in(old) and flow_of(new) != flow_of(old):
            self._block_title, self._block_names = new, names
            return True
        if stem(text) in self._titles_above or not self._dated:
            return False
        raise UserError(
            f"line {line} starts a second table with other columns. Put each in its own file."
        )

    def finish(self) -> Table:
        if not self._dated:
            raise UserError("no row is left to read. Check --where.")
        self._account.rows += self._dated
        choice = f"--column {self._columns.values[0].number + 1}"
        return Table(choice, list(self._series()), self._account)

    def _series(self) -> Iterator[RawSeries]:
        options, columns, known = self._options, self._columns, self._header.format
        times, read = self._times.finish(self._account), self._finish_numbers()
        times.kind, times.held = options.kind or known.kind, known.held
        times.likely_stamps = columns.likely_stamps()
        if (power := columns.power) and power.unit:
            factor = settle_factor(power.name, power.unit, options.scale)
            to_base(read[power.number], power.unit, factor)
        for column in columns.values:
            values = read[column.number]
            for name, quantity, sign, rows in self._registers.split(column, values, self._account):
                series = replace(times, name=name, quantity=quantity, sign=sign, values=values)
                if words(column.name) == known.ending and not options.stamps:
                    series.stamps = "end"
                if quantity == "energy" and known.counted_at_end and times.length_s is None:
                    step_s = typical(np.abs(gaps_s(times.time_s[rows])))
                    series.length_s = np.full(len(values), step_s, np.float32)
                if quantity == "energy" and power:
                    series.power_w = read[power.number]
                    series.coverage = None if columns.coverage is None else read[columns.coverage]
                series = self._times.in_utc(series, rows, self._account)
                series.values[np.isinf(series.values)] = np.nan
                yield series

    def _finish_numbers(self) -> dict[int, Floats]:
        read = {column: self._numbers.finish(column) for column in self._units}
        for column, first in self._first_unreadable.items():
            unreadable, rows = np.isinf(read[column]), np.flatnonzero(np.isfinite(read[column]))
            count = int(unreadable.sum())
            at_ends = count - int(unreadable[rows[0] : rows[-1]].sum()) if len(rows) else 0
            # A run of words at either end stands for days before the meter, or days to come.
            if at_ends > 2:
                self._account.note(f"{at_ends:,} rows at its start or end hold no number.")
                count -= at_ends
            if count:
                self._account.reject("not a number", count, first)
        # A damaged row's other tariffs or phases would pass for the whole of it.
        meters = [read[one.number] for one in self._columns.values if "energy" in one.quantities]
        damaged = np.any([np.isinf(values) for values in meters], axis=0)
        for values in meters:
            values[damaged] = np.nan
        return read


class _FoundRegister(NamedTuple):
    label: str
    quantity: Quantity
    sign: int
    units: dict[int, tuple[str, float]]  # with their factors, by the number of each kind of row


class _RegisterReader:
    """Tells a column's registers apart, where its rows differ in flow, tariff, sensor or unit.

    A row's kind is the title of its block, its unit and its labels. A plain column has one kind.
    """

    def __init__(self, header: Header, columns: Columns, options: ImportOptions) -> None:
        self._header, self._columns, self._options = header, columns, options
        self._kinds: defaultdict[tuple[str, ...], int] = defaultdict(self._next_number)
        self._numbers: list[NDArray[np.uint16]] = []

    def _next_number(self) -> int:
        if len(self._kinds) >= MAX_SERIES:
            raise over_limit(f"{MAX_SERIES} series")
        return len(self._kinds)

    def add(self, block: RowBlock, titles: list[str]) -> None:
        unit = self._columns.unit
        units = [""] * len(titles) if unit is None else block.column(unit)
        described = [titles, units, *map(block.column, self._columns.labels)]
        # Most tables have one register, and only their first row needs a look.
        alike = all(cells.count(cells[0]) == len(cells) for cells in described)
        kinds = islice(zip(*described, strict=True), 1 if alike else None)
        numbers = np.fromiter(map(self._kinds.__getitem__, kinds), np.uint16)
        self._numbers.append(np.broadcast_to(numbers, len(titles)))

    def split(
        self, column: Column, values: Floats, account: RowTally
    ) -> Iterator[tuple[str, Quantity, int, Flags]]:
        """Yield the name, quantity, sign and rows of each register that counts, in base units."""
        numbers = np.concatenate(self._numbers)
        # A kind of row that leaves this column empty is none of its registers.
        has_value = np.full(len(self._kinds), list(self._kinds) == [("", "")])
        has_value[numbers[np.isfinite(values)]] = True
        has_blocks = any(title for title, *_ in self._kinds)
        is_labelled = has_blocks or (self._columns.labels and len(self._columns.values) == 1)
        subject = _subject(self._header, column.name) if "energy" in column.quantities else ""
        described = {}
        for (title, unit, *cells), number in compress(self._kinds.items(), has_value):
            label = " ".join(" ".join(cells).split())
            label = f"{label} {subject}" if flow_of(label) == "plain" else label
            if has_blocks:
                label = f"{title or subject or column.name} {label if cells else ''}"
            described[number] = label.strip(), unit.strip()
        found = self._registers(column, described)
        for label, quantity, sign, units in self._choose(found, column, account):
            rows = np.zeros(len(values), bool)
            for number, (unit, factor) in units.items():
                rows |= (own := numbers == number)
                values[own] = to_base(values[own], unit, factor)
            name = label if label and is_labelled else column.name
            yield name, quantity, sign if has_blocks else min(sign, column.sign), rows

    def _registers(
        self, column: Column, described: dict[int, tuple[str, str]]
    ) -> list[_FoundRegister]:
        """Settle the unit of each kind of row, and gather those of one label and quantity."""
        kinds, options = set(described.values()), self._options
        wanted = find_wanted(self._columns.wanted_labels, (kind[0] for kind in described.values()))
        gas = {label for label, unit in kinds if says(unit, "gas_unit")}
        if gas and all(label in gas for label, _ in kinds):
            raise NoReadingsError("its units are those of gas. Download the file for electricity.")
        registers: dict[tuple[str, Quantity], _FoundRegister] = {}
        for number, (label, written) in described.items():
            is_other = label in gas or (len(kinds) > 1 and says(written, "ignored"))
            if is_other or (wanted and label not in wanted):
                continue
            _, sign, quantities = wanted.get(label, Wanted(label, 1, column.quantities))
            is_meter = "energy" in quantities
            stated = column.unit or unit_in(label, METERED if is_meter else quantities)
            if written and is_meter:
                stated = known_unit(written) or unit_in(written, METERED)
                if not stated and not options.unit:
                    raise UserError(
                        f"the unit {written[:40]!r} is not one of electric energy or power. "
                        "If it is misspelt, give --unit."
                    )
            name, is_named = label or column.name, column.is_named or label in wanted
            unit = settle_unit(name, stated, options.unit, quantities, override=is_named)
            texts = dict.fromkeys([column.name, label, written, *self._header.facts("unit")])
            factor = settle_factor(" ".join(filter(None, texts)), unit, options.scale)
            new = _FoundRegister(label, quantity_of(unit), sign, {})
            registers.setdefault((words(label), new.quantity), new).units[number] = unit, factor
        return list(registers.values())

    def _choose(
        self, found: list[_FoundRegister], column: Column, account: RowTally
    ) -> list[_FoundRegister]:
        if self._columns.wanted_labels:
            return found
        if any(one.quantity == "energy" for one in found):
            found = [one for one in found if one.quantity != "power"]
        labels = [one.label for one in found]
        is_meter = any(one.quantity in METERED for one in found)
        if len(found) < 2 and (column.is_named or not is_meter or not any(labels)):
            return found
        signs = choose_flows(labels, self._options.role, account, strict=True)
        return [found[position]._replace(sign=sign) for position, sign in signs.items()]


def _subject(header: Header, name: str) -> str:
    """Return the words above the header that give the flow of a column whose name does not."""
    if flow_of(name) not in ("plain", "use"):
        return ""
    stated = [fact for fact in header.facts("label") if flow_of(fact) not in ("plain", "ignored")]
    if stated := stated or [fact for fact in header.facts("unit") if says(fact, "gas_unit")]:
        return stated[0]
    cells = [cell for row in header.above for cell in row]
    titles = list(map(flows_in_title, cells))
    flows = {flow: phrase for title in titles for flow, phrase in title.items()}
    if "gas" in flows and not any(says(c, "electric") for c in (*cells, *header.names.values())):
        return flows["gas"]
    if "import" in flows:
        return "" if "export" in flows else flows["import"]
    if any("export" in title and "use" not in title for title in titles):
        return flows["export"]
    return "" if "use" in flows or flow_of(name) == "use" else flows.get("solar", "")


def read_prices(source: PriceFile, home_zone: ZoneInfo) -> RawSeries:
    """Return one column of plain numbers, by the time at which each starts to apply."""
    if source.file.exists() and not source.file.is_file():
        raise UserError("it is not a regular file.")
    header, blocks = find_table(csv_blocks(source.file, "utf-8-sig"), "", ())
    options = ImportOptions(timezone=source.timezone, date_order=source.date_order)
    times = TimeReader(header, options, home_zone)
    numbers = NumberReader(source.decimal)
    column = _price_column(header, times.columns, source.column)
    for block in blocks:
        cells = list(map(_bare_price, block.only(times.add(block).tolist()).column(column)))
        for row in np.flatnonzero(np.isinf(numbers.add(column, cells)))[:1]:
            raise UserError(f"{cells[row][:40]!r} is not a price. Mend or empty that cell.")
    if np.isnan(prices := numbers.finish(column)).all():
        raise UserError("it holds no prices.")
    series = replace(times.finish(RowTally()), name=header.title(column), values=prices)
    series.stamps, series.length_s = series.stamps or "start", None
    series = times.in_utc(series, np.ones(len(prices), bool), RowTally())
    return in_order(series, home_zone, RowTally())


def _bare_price(cell: str) -> str:
    return cell.strip().strip("€£$ \xa0")


def _price_column(header: Header, times: set[int], name: str | None) -> int:
    if name:
        return header.require(name, "`column`")
    others = {column: cells for column, cells in header.cells.items() if column not in times}
    numeric = [n for n, cells in others.items() if any(is_number(_bare_price(c)) for c in cells)]
    if len(numeric) != 1:
        raise UserError(
            f"name the prices with `column`, by its name or number: it has {header.listed()}."
        )
    return numeric[0]
