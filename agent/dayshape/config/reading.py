"""Read a YAML file into a schema's struct, or report all its mistakes at once."""

from pathlib import Path
from typing import Final, TypeVar, cast

from msgspec.inspect import type_info

from dayshape.config.checking import Checker, Finish
from dayshape.config.yaml_tree import MOST_BYTES, BadYamlError, read_tree
from dayshape.errors import UserError

T = TypeVar("T")

_MOST_MISTAKES_SHOWN: Final = 30


def read_file(path: Path, kind: type[T], finish: Finish | None = None) -> T:
    with path.open("rb") as file:
        return read_text(file.read(MOST_BYTES + 1), path, kind, finish)


def read_text(data: bytes, path: Path, kind: type[T], finish: Finish | None = None) -> T:
    """Read what is, or will be, the content of `path`. Relative paths start from its folder."""
    checker = Checker(path.absolute().parent, finish)
    try:
        built = checker.build(read_tree(data), type_info(kind))
    except BadYamlError as error:
        raise UserError(f"{path}: {error}") from None
    mistakes = [text for _, text in sorted(set(checker.mistakes))]
    if len(mistakes) == 1:
        raise UserError(f"{path}: {mistakes[0]}")
    if mistakes:
        listed = "\n  ".join(mistakes[:_MOST_MISTAKES_SHOWN])
        raise UserError(f"{path} has {len(mistakes)} mistakes:\n  {listed}")
    return cast(T, built)
