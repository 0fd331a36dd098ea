"""Oversized and damaged files end in a message, with little memory used."""

import gzip
import io
import math
import random
import tracemalloc
import zipfile

import openpyxl
import pytest

from dayshape.errors import UserError
from tests.support.history_files import AUTUMN, times, uneven_wh

MIB = 2**20
HEAD = b"timestamp,power_w\n" + b"2025-06-20T00:00:00Z,500\n" * 5


def zipped(parts):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in parts.items():
            archive.writestr(name, data)
    return packed.getvalue()


def gigabytes_of(filler):
    """Return a gzip file of 4 GiB, as members that are packed only once."""
    return gzip.compress(HEAD) + gzip.compress(filler * (4 * MIB // len(filler))) * 1024


HUGE = {
    "one line": (lambda: gigabytes_of(b"0"), "over the limit of 64 KiB"),
    "empty lines": (lambda: gigabytes_of(b"\n"), "expands to over 100 times"),
    "wide rows": (lambda: gigabytes_of(b"," * 60_000 + b"\n"), "expands to over 100 times"),
    "valid rows": (lambda: gigabytes_of(HEAD[-25:]), "expands to over 100 times"),
    "prose": (lambda: HEAD + b"some words\n" * 25_000, "rows up to line .* have no date"),
    "columns": (lambda: b"a," * 3000 + b"\n" + HEAD, "limit of 2000 columns"),
    "workbook": (lambda: zipped({"xl/sharedStrings.xml": bytes(40 * MIB)}), "expands to over"),
    "series": (
        lambda: b"time,register,Wh\n" + b"".join(b"2025-06-20,r%d,5\n" % n for n in range(2000)),
        "limit of 1000 series",
    ),
}


@pytest.mark.parametrize("kind", HUGE)
def test_a_huge_file_meets_a_stated_limit(home, kind):
    make, limit = HUGE[kind]
    path = home.write(make())
    tracemalloc.start()

    try:
        with pytest.raises(UserError, match=limit):
            home.load_paths(path)
        assert tracemalloc.get_traced_memory()[1] < 64 * MIB
    finally:
        tracemalloc.stop()


def seeds():
    rows = list(zip(times(AUTUMN, 40), times(AUTUMN, 41)[1:], uneven_wh(40), strict=True))
    layouts = {
        "timestamp,energy_wh,power_w,coverage,temperature_c": "{0:%FT%T%z},{2},{2},1.0,4.5",
        "Unite\nW\nHorodate;Valeur": "{1:%FT%T%z};{2}",
        "Van;Tot;Register;Volume;Eenheid": "{0:%d-%m-%Y %R};{1:%d-%m-%Y %R};Afname;0,{2};kWh",
        "DATE,START TIME,END TIME,IMPORT (kWh),EXPORT (kWh)": '{0:%m/%d/%y,%R,%H}:59,"0.{2}",0',
        "time,Total kWh,Power W": "{3},{4:.3f},{2}",
        "Period,Wind km/h,Humidity": "{0:%F %R} to {1:%F %R},1.{2},50",
    }
    for header, row in layouts.items():
        lines = (row.format(a, b, wh, a.timestamp(), a.timestamp() / 7200) for a, b, wh in rows)
        yield "\n".join([header, *lines]).encode()
    yield b"200,1,E1,,E1,,7,KWH,60,\n300,20250620," + b"0.5," * 24 + b"V\n400,1,4,N,,\n900"
    yield f"Day,{','.join(f'{h}:00' for h in range(24))},kWh\n2025-06-20{',0.5' * 25}".encode()


PIECES = [
    *(bytes([byte]) for byte in b'\0\t\n\r "\',-./019:;TZ\xff'),
    *(b"1e308", b"1e-320", b"-1", b"nan", b"9999", b"24:00", b"0000-00-00", b"2099-12-31"),
    "²".encode(),
]  # fmt: skip


def mutated(data, rng):
    for _ in range(rng.choice([1, 1, 2, 5, 20])):
        at, length = rng.randrange(len(data) + 1), rng.choice([0, 1, 1, 4, 30, 900])
        piece = rng.choice([*PIECES, b"", b"", data[rng.randrange(len(data) + 1) :][:60]])
        if rng.random() < 0.15 and length:
            data = data.replace(data[at : at + length] or b",", piece)
        else:
            data = data[:at] + piece + data[at + length :]
    return data


def assert_read_or_refused(home, data):
    try:
        summary = home.load(data, dry_run=True)
    except UserError:
        return
    assert summary.meter or summary.weather
    if meter := summary.meter:
        assert math.isfinite(meter.energy_kwh)
        assert abs(meter.energy_kwh) <= 2 * 70 * (meter.hours + 1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(8))
def test_a_damaged_table_is_read_or_refused_but_never_crashes(home, seed):
    rng, data = random.Random(seed), list(seeds())[seed]
    assert home.load(data, dry_run=True).rejected == 0

    for _ in range(120):
        assert_read_or_refused(home, mutated(data, rng))


def test_a_damaged_gzip_or_workbook_never_crashes(home):
    rng, book, saved = random.Random(0), openpyxl.Workbook(), io.BytesIO()
    book.active.append(["time", "Wh"])
    for stamp, wh in zip(times(AUTUMN, 9), uneven_wh(9), strict=True):
        book.active.append([stamp.replace(tzinfo=None), wh])
    book.save(saved)
    with zipfile.ZipFile(saved) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    parts.pop("docProps/core.xml")  # it holds the time of saving
    assert home.load(zipped(parts), dry_run=True).rows == 9

    for _ in range(60):
        name = rng.choice(["xl/worksheets/sheet1.xml", *parts])
        assert_read_or_refused(home, zipped(parts | {name: mutated(parts[name], rng)}))
        assert_read_or_refused(home, mutated(gzip.compress(next(seeds()), mtime=0), rng))
