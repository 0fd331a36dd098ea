"""What a user can say of a file that does not say it itself."""

from pathlib import Path
from typing import Literal
from zoneinfo import ZoneInfo

from msgspec import Struct

from dayshape.config.sources import Role

Stamps = Literal["start", "end"]
Kind = Literal["interval", "counter"]
DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal["point", "comma"]


class ImportOptions(Struct, frozen=True, kw_only=True):
    """Each field is the option of `dayshape import` with the same name."""

    role: Role = "grid"
    role_assumed: bool = False  # no --role was given, so another flow's file is asked about
    name: str | None = None
    replace: bool = False
    unit: tuple[str, ...] = ()
    column: tuple[str, ...] = ()
    export_column: tuple[str, ...] = ()
    export_file: tuple[Path, ...] = ()
    add: bool = False
    temperature_column: str | None = None
    humidity_column: str | None = None
    wind_column: str | None = None
    irradiance_column: str | None = None
    time_column: tuple[str, ...] = ()
    where: tuple[tuple[str, str], ...] = ()
    kind: Kind | None = None
    stamps: Stamps | None = None
    timezone: ZoneInfo | None = None
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    scale: float | None = None
    invert: bool = False
    sheet: str | None = None
    encoding: str = "utf-8-sig"
