"""Pick fields and numbers out of payloads."""

import re
from collections.abc import Callable
from math import isfinite
from typing import Any, Final

import jmespath
import msgspec

Getter = Callable[[Any], Any]

# What a plain path gives for an absent key. Unlike null, that is no news.
ABSENT: Final = object()
_STEP: Final = re.compile(r'(?:^|\.)(?:([A-Za-z_]\w*)|"([^"\\]+)")|\[(-?\d+)\]')


class BadMessageError(Exception):
    """A message or value that cannot be used. The text says why, for `health` and `check`."""


def getter(field: str | None) -> Getter:
    """Compile a JMESPath. Plain paths skip the interpreter, which costs more than a message."""
    if field is None:
        return lambda document: document
    expression = jmespath.compile(field)
    path = _plain_path(field)

    def follow(document: Any) -> Any:
        try:
            for step in path or ():
                if type(document) is str:
                    return ABSENT
                document = document[step]
        except (LookupError, TypeError):
            return ABSENT
        return document

    def interpret(document: Any) -> Any:
        try:
            found = expression.search(list(document) if type(document) is tuple else document)
        except (ValueError, TypeError, OverflowError, RecursionError):
            return ABSENT
        return ABSENT if found is None or found is False or found == [] else found

    return follow if path else interpret


def _plain_path(field: str) -> list[str | int] | None:
    """Return the keys and indexes of a valid JMESPath that consists of nothing else."""
    if _STEP.sub("", field):
        return None
    return [key or quoted or int(index) for key, quoted, index in _STEP.findall(field)]


def parse(payload: bytes) -> Any:
    """Return a payload's JSON, or else its text, split if it holds commas."""
    try:
        return msgspec.json.decode(payload)
    except RecursionError:
        raise BadMessageError("the JSON is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        text = payload.decode(errors="replace").strip()
        if text.startswith(("{", "[")):
            raise BadMessageError(f"broken JSON: {str(error)[:80]}") from None
        return tuple(text.split(",")) if "," in text else text


def number(found: Any) -> float:
    """Return a finite number from a number, its text, or a list of them to be summed."""
    kind = type(found)
    try:
        if kind is float or kind is int or (kind is str and "_" not in found):
            value = float(found)
        elif kind is list and (items := [item for item in found if item is not None]):
            value = sum(number(None if type(item) is list else item) for item in items)
        else:
            raise ValueError
    except (ValueError, OverflowError):
        raise BadMessageError(f"expected a number, found {describe(found)}") from None
    if not isfinite(value):
        raise BadMessageError(f"{value} is not a finite number")
    return value


def describe(found: Any) -> str:
    """Say briefly what a payload holds. Only short text is quoted, since health is published."""
    if type(found) is dict:
        keys = ", ".join(repr(key[:24])[1:-1] for key in list(found)[:12])
        return f"an object with {keys or 'no keys'}"
    if type(found) is str:
        return repr(found) if len(found) <= 24 else "a long text"
    names = {list: "a list", tuple: "text with commas", bool: "true or false", type(None): "null"}
    return names.get(type(found), "a bare number")
