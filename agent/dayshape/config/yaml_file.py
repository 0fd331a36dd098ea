"""Read a YAML file into a schema's structs, within limits, and report all its mistakes at once.

The YAML is first read as a tree of text with line numbers. Only the schema says what each value
is, so `NO` stays Norway, `0123` keeps its zero and `22:00` is no number.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Final, TypeVar, cast
from zoneinfo import ZoneInfo, available_timezones

import msgspec
import yaml
from msgspec import Struct
from msgspec import inspect as types
from msgspec.inspect import type_info

from dayshape.errors import UserError

MOST_BYTES: Final = 128 * 1024
MOST_DEPTH: Final = 16
MOST_NODES: Final = 20_000  # with aliases expanded
_NULLS: Final = ("", "~", "null", "Null", "NULL")
_MOST_MISTAKES_SHOWN: Final = 30
MOST_ITEMS: Final = 64
# Stands in for a value whose mistake has been noted.
INVALID: Final = object()
_BOOLEANS: Final = {
    "true": True,
    "yes": True,
    "on": True,
    "false": False,
    "no": False,
    "off": False,
}
_CURLY_QUOTES: Final = tuple("“”„\u2018\u2019")
_REMEDIES: Final = {
    "password": "Put the password in a file of its own, and name that in password_file.",
    "token": "Put the token in a file of its own, and name that in token_file.",
    "user": "Did you mean username?",
    "tz": "Did you mean timezone?",
}
# A required key may be left out where this other one is given.
_STAND_INS: Final = {"topic": "entity"}

# Is handed each struct's fields, line and key, and may replace the fields or note mistakes.
Finish = Callable[["Checker", type, dict[str, Any], int, str], dict[str, Any]]
T = TypeVar("T")
# This takes longer than the reading itself, and a fleet server reads thousands of configs.
_type_info: Callable[[type], types.Type] = cache(type_info)


def read_file(path: Path, kind: type[T], finish: Finish | None = None) -> T:
    with path.open("rb") as file:
        return read_text(file.read(MOST_BYTES + 1), path, kind, finish)


def read_text(data: bytes, path: Path, kind: type[T], finish: Finish | None = None) -> T:
    """Read what is, or will be, the content of `path`. Relative paths start from its folder."""
    checker = Checker(path.absolute().parent, finish)
    try:
        built = checker.build(read_tree(data), _type_info(kind))
    except BadYamlError as error:
        raise UserError(f"{path}: {error}") from None
    mistakes = [text for _, text in sorted(set(checker.mistakes))]
    if len(mistakes) == 1:
        raise UserError(f"{path}: {mistakes[0]}")
    if mistakes:
        listed = "\n  ".join(mistakes[:_MOST_MISTAKES_SHOWN])
        raise UserError(f"{path} has {len(mistakes)} mistakes:\n  {listed}")
    return cast(T, built)


class Node(Struct):
    """A mapping is a tuple of (key, value) pairs, in which a repeated key can still be seen."""

    line: int
    content: "str | list[Node] | tuple[tuple[Node, Node], ...] | None"
    size: int = 1


class BadYamlError(Exception):
    """The text never quotes the file, which may hold a password."""


def read_tree(data: bytes) -> Node:
    if len(data) > MOST_BYTES:
        raise BadYamlError(
            f"it is over the limit of {MOST_BYTES // 1024} KiB. Is it the right file?"
        )
    try:
        events = yaml.parse(data, yaml.BaseLoader)
        documents = [
            _node(next(events), events, {}, 0)
            for event in events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
    except yaml.MarkedYAMLError as error:
        raise BadYamlError(_syntax_mistake(error)) from None
    except (yaml.YAMLError, ValueError, OverflowError):
        raise BadYamlError("it is not plain UTF-8 text. Save it as UTF-8.") from None
    documents = [document for document in documents if document.content is not None]
    if len(documents) > 1:
        raise BadYamlError(f"line {documents[1].line}: a second document begins. Remove the `---`.")
    return documents[0] if documents else Node(1, None)


def _node(
    event: yaml.Event, events: Iterator[yaml.Event], anchors: dict[str, Node], depth: int
) -> Node:
    line = event.start_mark.line + 1 if event.start_mark else 0
    if isinstance(event, yaml.AliasEvent):
        if event.anchor not in anchors:
            raise BadYamlError(f"line {line}: `*` names no anchor. Put the value in quotes.")
        return anchors[event.anchor]
    if getattr(event, "tag", None) not in (None, "tag:yaml.org,2002:str"):
        raise BadYamlError(f"line {line}: tags such as !secret are not read. Write the value.")
    if isinstance(event, yaml.ScalarEvent):
        node = Node(line, None if not event.style and event.value in _NULLS else event.value)
    else:
        if depth >= MOST_DEPTH:
            raise BadYamlError(f"line {line}: nested deeper than the limit of {MOST_DEPTH} levels.")
        children, size = [], 1
        while not isinstance(child := next(events), yaml.CollectionEndEvent):
            children.append(_node(child, events, anchors, depth + 1))
            size += children[-1].size
            if size > MOST_NODES:
                raise BadYamlError(f"line {line}: expands past the limit of {MOST_NODES} values.")
        is_list = isinstance(event, yaml.SequenceStartEvent)
        node = Node(line, children if is_list else _pairs(children), size)
    if anchor := getattr(event, "anchor", None):
        anchors[anchor] = node
    return node


def _pairs(children: list[Node]) -> tuple[tuple[Node, Node], ...]:
    """Pair keys with values, and let `<<` bring in the keys that the mapping lacks."""
    pairs = list(zip(children[::2], children[1::2], strict=True))
    own = [pair for pair in pairs if pair[0].content != "<<"]
    for key, value in pairs:
        if key.content != "<<":
            continue
        for merged in value.content if isinstance(value.content, list) else [value]:
            if not isinstance(merged.content, tuple):
                raise BadYamlError(f"line {key.line}: `<<` takes the alias of a mapping.")
            taken = {name.content for name, _ in own if isinstance(name.content, str)}
            own += [
                p for p in merged.content if not (type(n := p[0].content) is str and n in taken)
            ]
    return tuple(own)


def _syntax_mistake(error: yaml.MarkedYAMLError) -> str:
    mark, problem = error.problem_mark, error.problem or ""
    if "'\\t'" in problem:
        remedy = "there is a tab. Indent with spaces."
    elif "escape" in problem:
        remedy = "a backslash in double quotes. Use single quotes."
    elif "end of stream" in problem or "stream end" in problem:
        mark, remedy = error.context_mark or mark, "a quote or bracket is never closed."
    else:
        remedy = (
            "this is not valid YAML. Check the indentation, put a space after each colon, "
            "and quote values that hold any of : # [ ] { } % @ *"
        )
    return f"line {mark.line + 1}, column {mark.column + 1}: {remedy}" if mark else remedy


class Checker:
    def __init__(self, folder: Path, finish: Finish | None = None) -> None:
        self.folder = folder
        self.mistakes: list[tuple[int, str]] = []
        self._finish = finish

    def note(self, line: int, key: str, text: str) -> object:
        self.mistakes.append(
            (line, f"line {line}: {key}: {text}" if key else f"line {line}: {text}")
        )
        return INVALID

    def build(self, node: Node, kind: types.Type, key: str = "") -> Any:
        """Return `node` as `kind`, or INVALID. Wrong values are not quoted: one may be secret."""
        content = node.content
        options = kind.types if isinstance(kind, types.UnionType) else (kind,)
        if content is None and any(isinstance(option, types.NoneType) for option in options):
            return None
        for option in options:
            bare = option.type if isinstance(option, types.Metadata) else option
            if isinstance(bare, types.StructType) and isinstance(content, tuple | None):
                return self._struct(node, bare, key)
            if isinstance(bare, types.ListType) and isinstance(content, list | None):
                return self._list(node, bare, key)
            if isinstance(bare, types.DictType) and isinstance(content, tuple | None):
                entries = self._entries(node, key, str).items()
                built = {k: self.build(v, bare.value_type, f"{key}.{k}") for k, v in entries}
                return INVALID if INVALID in built.values() else built
            if isinstance(content, str):
                if content.startswith(_CURLY_QUOTES):
                    return self.note(node.line, key, "has curly quotes. Type straight ones.")
                with suppress(ValueError, KeyError, OSError, RuntimeError):
                    return self._scalar(content.strip("\xa0"), bare)
        return self.note(node.line, key, f"expected {_wanted(kind, content)}.")

    def _scalar(self, text: str, kind: types.Type) -> object:
        if isinstance(kind, types.BoolType):
            return _BOOLEANS[text.lower()]
        if isinstance(kind, types.LiteralType):
            return {str(value): value for value in kind.values}[text.lower()]
        if isinstance(kind, types.IntType | types.FloatType):
            number = int if isinstance(kind, types.IntType) else float
            bounds = {name: getattr(kind, name) for name in ("gt", "ge", "lt", "le")}
            return _within(number(text), msgspec.Meta(**bounds))
        text.encode()  # an escape can spell half a character
        if isinstance(kind, types.StrType):
            return _within(text, msgspec.Meta(pattern=kind.pattern, max_length=kind.max_length))
        if isinstance(kind, types.CustomType) and text.isprintable() and text:
            return _zone(text) if kind.cls is ZoneInfo else self.folder / Path(text).expanduser()
        raise ValueError

    def _list(self, node: Node, kind: types.ListType, key: str) -> Any:
        nodes = node.content if isinstance(node.content, list) else []
        if len(nodes) > MOST_ITEMS:
            return self.note(node.line, key, f"has more than the limit of {MOST_ITEMS} entries.")
        items = [self.build(item, kind.item_type, f"{key}[{n}]") for n, item in enumerate(nodes)]
        return INVALID if INVALID in items else items

    def _entries(self, node: Node, key: str, tidy: Callable[[str], str]) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        for name_node, value in node.content if isinstance(node.content, tuple) else ():
            name = tidy(name_node.content) if isinstance(name_node.content, str) else "?"
            if name in entries:
                text = f"is already given on line {entries[name].line}. Keep one, or join them."
                self.note(name_node.line, _below(key, name), text)
            else:
                entries[name] = Node(name_node.line, value.content)
        return entries

    def _struct(self, node: Node, kind: types.StructType, key: str) -> Any:
        fields = {field.encode_name: field for field in kind.fields}
        given: dict[str, Any] = {}
        meant = set()
        for name, value in self._entries(node, key, lambda n: n.lower().replace("-", "_")).items():
            if name not in fields:
                meant.update(get_close_matches(name[:40], fields, 1))
                self.note(value.line, _below(key, name), _unknown_key(name, fields))
            elif value.content is not None or fields[name].required:
                given[fields[name].name] = self.build(value, fields[name].type, _below(key, name))
        for name, field in fields.items():
            if field.required and not {field.name, _STAND_INS.get(name)} & given.keys():
                text = f"is missing. Add {_wanted(field.type, None)}."
                given[field.name] = (
                    INVALID if name in meant else self.note(node.line, _below(key, name), text)
                )
        if self._finish:
            given = self._finish(self, kind.cls, given, node.line, key)
        return INVALID if INVALID in given.values() else kind.cls(**given)


def _within(value: object, meta: msgspec.Meta) -> object:
    try:
        return msgspec.convert(value, Annotated[type(value), meta])
    except msgspec.ValidationError:
        raise ValueError from None


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        by_lower = {zone.lower(): zone for zone in available_timezones()}
        return ZoneInfo(by_lower[name.lower().replace(" ", "_")])


def _below(key: str, name: str) -> str:
    # After a colon comes a value that was typed without its space.
    name = repr(name.partition(":")[0][:40])[1:-1]
    return f"{key}.{name}" if key else name


def _unknown_key(name: str, known: Iterable[str]) -> str:
    if ":" in name:
        return "needs a space after its colon."
    if not name.isascii():
        return "holds an unusual character, such as a no-break space. Type it again."
    return f"is not a key here. {_REMEDIES.get(name) or suggestion(name, known)}"


def suggestion(name: str, known: Iterable[str]) -> str:
    close = get_close_matches(name[:40], list(known), 1)
    return f"Did you mean {close[0]}?" if close else f"Use one of {', '.join(known)}."


def _wanted(kind: types.Type, content: object) -> str:
    if isinstance(kind, types.UnionType):
        return (
            " or ".join(
                _wanted(option, content)
                for option in kind.types
                if not isinstance(option, types.NoneType | types.ListType)
            )
            or "a list"
        )
    if isinstance(kind, types.Metadata):
        return (kind.extra_json_schema or {}).get("description") or _wanted(kind.type, content)
    if isinstance(kind, types.StructType):
        fields = [field for field in kind.fields if field.required] or kind.fields[:2]
        return "keys such as {" + ", ".join(f"{field.encode_name}: ..." for field in fields) + "}"
    if isinstance(kind, types.LiteralType):
        return f"one of {', '.join(map(str, kind.values))}"
    if isinstance(kind, types.CustomType) and kind.cls is ZoneInfo:
        close = (
            get_close_matches(content[:40], available_timezones(), 1)
            if type(content) is str
            else []
        )
        return f"a time zone's name, such as {close[0] if close else 'Europe/Berlin'}"
    return {
        types.BoolType: "true or false",
        types.IntType: "a whole number",
        types.FloatType: "a number, with a point for decimals",
        types.ListType: "a list, each entry beginning with `- `",
        types.DictType: "pairs of `field: value`",
        types.CustomType: "a path",
    }.get(type(kind), "text")
