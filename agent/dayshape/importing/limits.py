"""How large a history file may be. Ten years of one-minute rows are about a quarter of this."""

from typing import Final

from dayshape.errors import UserError

MIB: Final = 2**20
MAX_ROWS: Final = 20_000_000
MAX_TEXT_BYTES: Final = 2048 * MIB
MAX_LINE_BYTES: Final = 64 * 1024
MAX_COLUMNS: Final = 2000
MAX_SERIES: Final = 1000
MAX_WORKBOOK_BYTES: Final = 512 * MIB
# Every part of a workbook but its sheets is held in memory.
MAX_WORKBOOK_PART_BYTES: Final = 64 * MIB
# Real readings shrink by 5 to 40 times. Small files may shrink by more.
MAX_EXPANSION: Final = 100
FREE_EXPANSION_BYTES: Final = 4 * MIB


def check_expansion(packed_bytes: int, expanded_bytes: int) -> None:
    if expanded_bytes > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * packed_bytes):
        raise UserError(
            f"it expands to over {MAX_EXPANSION} times its size, which is the limit. "
            "If it really holds readings, import them as a plain CSV file."
        )


def too_large(what: str) -> UserError:
    return UserError(f"it is over the limit of {what}. Split it, or leave out what is not needed.")
