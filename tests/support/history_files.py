"""A home to import invented history files into, and to read the result back from."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import msgspec

from dayshape.analysis.export import ExportRow, export_lines
from dayshape.config.schema import Config, HomeSettings
from dayshape.importing.load import import_files
from dayshape.importing.options import ImportOptions
from dayshape.storage.history import read_history

BERLIN = ZoneInfo("Europe/Berlin")
# Each is followed by a clock change within a day and a half.
SPRING = datetime(2025, 3, 29, tzinfo=BERLIN)
AUTUMN = datetime(2025, 10, 25, tzinfo=BERLIN)
JUNE = datetime(2025, 6, 20, tzinfo=BERLIN)


def times(first, count, minutes=60):
    """Return local times that are really `minutes` apart."""
    start = first.astimezone(UTC)
    return [(start + timedelta(minutes=minutes * n)).astimezone(first.tzinfo) for n in range(count)]


def uneven_wh(count):
    """Return amounts that rise and fall, and that no shift in time maps onto themselves."""
    return [100 + (37 * n * n + 411 * n) % 1709 for n in range(count)]


def power_lines(first, watts, minutes=60):
    stamps = times(first, len(watts), minutes)
    return [
        "timestamp,power_w",
        *(f"{t.isoformat()},{w}" for t, w in zip(stamps, watts, strict=True)),
    ]


class ImportingHome:
    def __init__(self, folder, zone=BERLIN):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.config = Config(home=HomeSettings(timezone=zone), state_dir=folder / "state")

    def write(self, lines, name="history.csv"):
        path = self.folder / name
        path.write_bytes(lines if isinstance(lines, bytes) else "\n".join(lines).encode() + b"\n")
        return path

    def load_paths(self, *paths, dry_run=False, now_s=None, **options):
        given = ImportOptions(**options)
        return import_files(self.config, paths, given, dry_run=dry_run, now_s=now_s)

    def load(self, lines, **options):
        """Import one file, and return its summary."""
        return self.load_paths(self.write(lines), **options).files[0]

    def rows(self, step_s=3600):
        with read_history(self.config.state_dir) as history:
            lines = b"".join(export_lines(history, self.config.home.timezone, step_s, as_json=True))
        return msgspec.json.Decoder(ExportRow).decode_lines(lines)

    def hourly_wh(self):
        return [None if row.energy_wh is None else round(row.energy_wh) for row in self.rows()]

    def first_stamp(self):
        return self.rows()[0].timestamp
