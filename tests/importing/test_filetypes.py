"""Workbooks, archives, Green Button XML and JSON, with invented readings."""

import io
import json
import tracemalloc
import zipfile

import openpyxl
import pytest
import xlwt
from odf.opendocument import OpenDocumentSpreadsheet
from odf.table import Table, TableCell, TableRow
from odf.text import P

from dayshape.errors import UserError
from tests.support.history_files import JUNE, times, uneven_wh

WH = uneven_wh(48)
STAMPS = times(JUNE, 48)
MORE, OUT = [wh + wh % 50 for wh in WH], [wh % 50 for wh in WH]


def cells(amounts=WH, name="kWh", span=slice(None)):
    rows = [[t.replace(tzinfo=None), wh / 1000] for t, wh in zip(STAMPS, amounts, strict=True)]
    return [["Time", name], *rows[span]]


def csv(*arguments):
    return "\n".join(f"{time},{value}" for time, value in cells(*arguments))


def saved(book):
    book.save(file := io.BytesIO())
    return file.getvalue()


def xlsx(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return saved(book)


def xls():
    book, style = xlwt.Workbook(), xlwt.easyxf(num_format_str="DD.MM.YYYY HH:MM")
    sheet = book.add_sheet("Export")
    for number, (time, value) in enumerate(cells(), 2):
        sheet.write(number, 1, time, style)
        sheet.write(number, 2, value)
    return saved(book)


def ods():
    book, table = OpenDocumentSpreadsheet(), Table(name="Readings")
    (names, *rows) = cells()
    table.addElement(row := TableRow())
    for name in names:
        row.addElement(cell := TableCell(valuetype="string"))
        cell.addElement(P(text=name))
    for time, value in rows:
        table.addElement(row := TableRow())
        row.addElement(TableCell(valuetype="date", datevalue=time.isoformat()))
        row.addElement(TableCell(valuetype="float", value=value))
    book.spreadsheet.addElement(table)
    return saved(book)


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def entry(kind, body, *links):
    tags = "".join(f'<link rel="{rel}" href="https://utility.example/{to}"/>' for rel, to in links)
    return f"<entry>{tags}<content><espi:{kind}>{body}</espi:{kind}></content></entry>"


def channel(number, flow, amounts, *, uom=72, point=1, step_s=3600):
    """Return a reading type, and a meter reading with its block, in tenths of the unit."""
    codes = {"flowDirection": flow, "powerOfTenMultiplier": -1, "uom": uom}
    readings = "".join(
        f"<espi:IntervalReading><espi:timePeriod><espi:duration>{step_s}</espi:duration>"
        f"<espi:start>{int(JUNE.timestamp()) + n * step_s}</espi:start></espi:timePeriod>"
        f"<espi:value>{10 * wh}</espi:value></espi:IntervalReading>"
        for n, wh in enumerate(amounts)
    )
    own, kind = f"UsagePoint/{point}/MeterReading/{number}", f"ReadingType/{number}"
    fields = "".join(f"<espi:{name}>{code}</espi:{name}>" for name, code in codes.items())
    return (
        entry("ReadingType", fields, ("self", kind)),
        entry("MeterReading", "", ("self", own), ("related", kind))
        + entry("IntervalBlock", readings, ("self", f"{own}/IntervalBlock/1")),
    )


def green_button(*channels):
    gas = "<espi:ServiceCategory><espi:kind>1</espi:kind></espi:ServiceCategory>"
    body = "".join(part for parts in zip(*channels, strict=True) for part in parts)
    return (
        '<?xml version="1.0"?><feed xmlns="http://www.w3.org/2005/Atom" xmlns:espi="http://naesb.'
        f'org/espi">{entry("UsagePoint", gas, ("self", "UsagePoint/9"))}{body}</feed>'
    ).encode()


def records(amounts):
    return [{"date": f"{t:%F %T}", "value": wh} for t, wh in zip(STAMPS, amounts, strict=True)]


BOTH_WAYS = green_button(channel(1, 19, OUT), channel(2, 1, MORE))
METERS = [{"type": "Purchased", "values": records(MORE)}, {"type": "Sold", "values": records(OUT)}]
FILES = {
    "xls": xls,
    "ods": ods,
    "a sheet for each flow": lambda: xlsx(Import=cells(MORE), Export=cells(OUT)),
    "days and hours": lambda: xlsx(Days=cells(span=slice(0, 48, 12)), Hours=cells()),
    "zip of parts": lambda: zipped(
        {
            "2.csv": csv(WH, "kWh", slice(24, 48)),
            "1.csv": csv(WH, "kWh", slice(25)),
            "._1.csv": "\0",
        }
    ),
    "zip with gas": lambda: zipped(
        {"a/power.csv": csv(), "b.csv": csv(OUT, "Gas kWh"), "readme.txt": "Hi", "bill.pdf": "%PDF"}
    ),
    "zip of a workbook": lambda: zipped({"usage.xlsx": xlsx(Data=cells())}),
    "green button": lambda: BOTH_WAYS,
    "zipped green button": lambda: zipped({"usage.xml": BOTH_WAYS}),
    "green button with gas and days": lambda: green_button(
        channel(1, 1, OUT, uom=169),
        channel(2, 1, OUT, point=9),
        channel(3, 1, [9000, 8000], step_s=86400),
        channel(4, 1, WH),
    ),
    "json": lambda: json.dumps({"energy": {"unit": "Wh", "values": records(WH)}}).encode(),
    "json of meters": lambda: json.dumps({"unit": "Wh", "meters": METERS}, indent=1).encode(),
    "utf-8 with a mark": lambda: csv().encode("utf-8-sig"),
}


@pytest.mark.parametrize("kind", FILES)
def test_any_kind_of_file_gives_the_same_hours(home, kind):
    home.load(FILES[kind]())

    assert (home.first_stamp(), home.hourly_wh()) == (JUNE.isoformat(), WH)


@pytest.mark.parametrize(
    ("data", "question", "answer"),
    [
        (zipped({"a.csv": csv(OUT), "b.csv": csv()}), "--sheet 'b.csv'", {"sheet": "b.csv"}),
        (green_button(channel(1, 1, OUT), channel(2, 1, WH)), "--column 2", {"column": ("2",)}),
        (csv().encode("utf-16"), "--encoding utf-16-le", {"encoding": "utf-16-le"}),
        (csv().encode("utf-16-le"), "--encoding utf-16-le", {"encoding": "utf-16-le"}),
    ],
    ids=["zip", "green button", "utf-16", "utf-16 unmarked"],
)
def test_the_option_that_a_question_suggests_works(home, data, question, answer):
    with pytest.raises(UserError, match=question):
        home.load(data)
    home.load(data, **answer)

    assert home.hourly_wh() == WH


UNREAD = {
    "a PDF document": b"%PDF-1.7",
    "a web page": b"<html><table><tr><td>2025-06-20",
    "no Green Button readings": b'<?xml version="1.0"?><readings/>',
    "XML is damaged": BOTH_WAYS[:-30],
    "gas or water": green_button(channel(1, 1, WH, uom=169)),
    "JSON without a list of records": b'{"time": ["2025-06-20"], "kwh": [3]}',
    "zip inside an archive": zipped({"inner.zip": zipped({"a.csv": csv()})}),
    "Each row needs a time": b"a,b\nc,d",
}


@pytest.mark.parametrize("cause", UNREAD)
def test_what_is_not_read_is_told_so_and_no_option_is_suggested(home, cause):
    with pytest.raises(UserError, match=cause) as caught:
        home.load(UNREAD[cause])

    assert " --" not in str(caught.value)


def stray_cell():
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1000000"] = 1
    return saved(book)


ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
HUGE = {
    "expands to over 100 times": lambda: zipped({"a.csv": bytes(30 * 2**20)}),
    "limit of 200 files": lambda: zipped({f"{n}.csv": "" for n in range(300)}),
    "limit of 20,000,000 cells": stray_cell,
    "document type": lambda: f'<?xml version="1.0"?><!DOCTYPE a [{ENTITIES}]><a>&e9;</a>'.encode(),
    "32 levels": lambda: b'<?xml version="1.0"?>' + b"<a>" * 100_000,
    "1 MiB in an XML element": lambda: b'<?xml version="1.0"?><a b="' + b"c" * 9 * 2**20,
    "levels of nesting": lambda: b"[" * 200 + b"]" * 200,
}


@pytest.mark.parametrize("limit", HUGE)
def test_a_file_that_would_expand_hugely_meets_a_stated_limit(home, limit):
    path = home.write(HUGE[limit]())
    tracemalloc.start()

    try:
        with pytest.raises(UserError, match=limit):
            home.load_paths(path)
        assert tracemalloc.get_traced_memory()[1] < 16 * 2**20
    finally:
        tracemalloc.stop()
