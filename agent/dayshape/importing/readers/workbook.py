"""Write each sheet of a workbook as a CSV file: `python workbook.py BOOK FOLDER`.

This runs as a process of its own. Calamine holds a sheet as a full grid, so one stray cell in a
far corner asks for gigabytes, and a failed allocation ends the process that made it.
"""

import csv
import json
import resource
import sys
from datetime import datetime, timedelta
from pathlib import Path
from typing import Final

MAX_MEMORY_BYTES: Final = 2**30
MAX_CELLS: Final = 20_000_000
MAX_CHARACTERS: Final = 2**29


def write_sheets(path: str, folder: Path) -> list[str]:
    """Write 0.csv, 1.csv and so on, and return the sheets' titles."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum

    # Given a file and not a path, calamine goes by content. Portals name xlsx files `.xls`.
    with Path(path).open("rb") as source:
        book = CalamineWorkbook.from_filelike(source)
    titles = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    cells = characters = 0
    for number, title in enumerate(titles):
        sheet = book.get_sheet_by_name(title, load_merged_cells=False)
        last_row, last_column = sheet.end or (0, 0)
        if (cells := cells + (last_row + 1) * (last_column + 1)) > MAX_CELLS:
            raise MemoryError
        margin = [""] * (sheet.start or (0, 0))[1]
        with (folder / f"{number}.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter="\t")
            for row in sheet.iter_rows(preserve_errors=True) if sheet.end else ():
                characters += writer.writerow([*margin, *map(cell_text, row)])
                if characters > MAX_CHARACTERS:
                    raise MemoryError
    return titles


def cell_text(value: object) -> str:
    match value:
        case str():
            return value.replace("\n", " ")
        case float():
            # Ten decimals, so that 1.234 cannot pass for thousands.
            return f"{value:.0f}" if value.is_integer() else f"{value:.10f}"
        case datetime():
            # Times made by adding fractions of a day fall a hair short.
            return (value + timedelta(seconds=0.5)).isoformat(" ", "seconds")
        case timedelta():
            minutes = round(value.total_seconds() / 60)
            return f"{minutes // 60}:{minutes % 60:02}"
        case None:
            return ""
        case _:
            return str(getattr(value, "value", value))  # an error, such as #DIV/0!


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    json.dump(write_sheets(sys.argv[1], Path(sys.argv[2])), sys.stdout)
