"""Home Assistant's long-term statistics, from its SQLite file, which is only read."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Final

import numpy as np

from dayshape.errors import UserError
from dayshape.importing.options import ImportOptions
from dayshape.importing.readers.columns import Wanted, choose_flows, find_wanted, wanted_by
from dayshape.importing.readers.numbers import LARGEST
from dayshape.importing.readers.rows import MAX_ROWS, too_large
from dayshape.importing.readers.stamps import FIRST_S, LAST_S
from dayshape.importing.readers.table import Table
from dayshape.importing.series import RawSeries, RowTally, to_base
from dayshape.importing.vocabulary import METERED, known_unit, quantity_of, settle_unit
from dayshape.records.readings import HOUR_S

_TABLES: Final = """SELECT count(*) FROM sqlite_master
    WHERE type = 'table' AND name IN ('statistics', 'statistics_meta')"""
_STATISTICS: Final = """SELECT CAST(statistic_id AS TEXT), id, CAST(unit_of_measurement AS TEXT)
    FROM statistics_meta WHERE statistic_id NOT NULL AND unit_of_measurement NOT NULL"""
_HOURS: Final = f"""SELECT start_ts, {{0}} FROM statistics
    WHERE metadata_id = ? AND {{0}} BETWEEN -{LARGEST} AND {LARGEST}
    AND start_ts BETWEEN {FIRST_S} AND {LAST_S} ORDER BY start_ts LIMIT ?"""
# Over a century of hours.
_MAX_HOURS: Final = MAX_ROWS // 20


def read_statistics(path: Path, options: ImportOptions) -> Table:
    # Without a log beside it nobody is writing, and SQLite need not create one to read the file.
    in_use = Path(f"{path.resolve()}-wal").exists()
    uri = f"{path.resolve().as_uri()}?mode=ro{'' if in_use else '&immutable=1'}"
    try:
        with closing(sqlite3.connect(uri, uri=True)) as database:
            if database.execute(_TABLES).fetchone()[0] != 2:
                raise UserError("it is an SQLite file, but not Home Assistant's database.")
            known = {
                name: (number, unit)
                for name, number, spelling in database.execute(_STATISTICS)
                if (unit := known_unit(spelling))
            }
            wanted = _choose({name: unit for name, (_, unit) in known.items()}, options)
            series = [_series(database, one, *known[name], options) for name, one in wanted.items()]
    except sqlite3.Error as error:
        raise UserError(
            f"its statistics cannot be read ({error}). They must come from Home Assistant 2023.4 "
            "or later. If the file is a copy, make it again while Home Assistant is stopped."
        ) from error
    rows = sum(len(one.values) for one in series)
    return Table("", series, RowTally("Home Assistant statistics", rows))


def _choose(units: dict[str, str], options: ImportOptions) -> dict[str, Wanted]:
    if wanted := wanted_by(options):
        return find_wanted(wanted, units)
    meters = [name for name, unit in units.items() if quantity_of(unit) in METERED]
    # A database holds every plug in the house, and no name says which meter is the main one.
    if len(meters) != 1:
        temperatures = [name for name, unit in units.items() if quantity_of(unit) == "temperature"]
        offered = meters[:200] + temperatures[:200] or list(units)[:200]
        listed = "".join(f"\n  {name!r} ({units[name]})" for name in offered)
        raise UserError(
            "name the statistics to read with --column, --export-column or --temperature-column. "
            f"It has:{listed or ' none in a unit of energy, power or weather.'}"
        )
    return {meters[0]: Wanted(meters[0], choose_flows(meters, options.role)[0], METERED)}


def _series(
    database: sqlite3.Connection, wanted: Wanted, number: int, unit: str, options: ImportOptions
) -> RawSeries:
    name, sign, quantities = wanted
    if quantity_of(unit) not in quantities:
        raise UserError(f"{name!r} is in {unit}, which is no {' or '.join(quantities)}.")
    unit = settle_unit(name, unit, options.unit, quantities, override=True)
    counts = quantity_of(unit) == "energy"
    query = _HOURS.format("sum" if counts else "mean")
    hours = np.array(database.execute(query, (number, _MAX_HOURS)).fetchall()).reshape(-1, 2)
    if len(hours) == _MAX_HOURS:
        raise too_large(f"{_MAX_HOURS:,} hours in a statistic")
    start_s, values = hours[:, 0].astype(float), to_base(hours[:, 1].astype(float), unit)
    if counts:
        # `sum` is the total at the end of its hour, and starts from zero unless it was adjusted.
        end_s = start_s + HOUR_S
        if len(values) > 1 and 0 < values[0] <= np.diff(values).max():
            end_s, values = np.append(start_s[0], end_s), np.append(0, values)
        # Adjusting it can also make it negative.
        return RawSeries(
            name, "energy", sign, end_s, values - values.min(initial=0), kind="counter"
        )
    length_s = np.full(len(values), HOUR_S, np.float32)
    return RawSeries(name, quantity_of(unit), sign, start_s, values, length_s, stamps="start")
