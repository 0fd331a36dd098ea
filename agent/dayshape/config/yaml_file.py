"""Read a YAML file into a schema's structs, within limits, and report all its mistakes at once.

The YAML is first read as a tree of text with line numbers. Only the schema says what each value
is, so `NO` stays Norway, `0123` keeps its zero and `22:00` is no number. No message quotes a
value, which may be a password.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Final, Literal, NamedTuple, TypeVar, Union, get_args, get_origin
from zoneinfo import ZoneInfo, available_timezones

import msgspec
import yaml

from dayshape.errors import UserError

_MOST_KIB: Final = 128
_MOST_DEPTH: Final = 16
_MOST_NODES: Final = 20_000  # with aliases expanded
_MOST_ITEMS: Final = 64
_MOST_MISTAKES_SHOWN: Final = 30
# Stands in for a value whose mistake has been noted.
_WRONG: Final = object()
_NULLS: Final = ("", "~", "null", "Null", "NULL")
_BOOLEANS: Final = ("false", "no", "off"), ("true", "yes", "on")
_CURLY_QUOTES: Final = tuple("“”„\u2018\u2019")
# A required key may be left out where this other one is given.
_STAND_INS: Final = {"topic": "entity"}
_REMEDIES: Final = {
    "password": "Put the password in a file of its own, and name that in password_file.",
    "token": "Put the token in a file of its own, and name that in token_file.",
    "user": "Did you mean username?",
    "tz": "Did you mean timezone?",
}
_WANTED: Final = {
    bool: "true or false",
    int: "a whole number",
    float: "a number, with a point for decimals",
    list: "a list, each entry beginning with `- `",
    dict: "pairs of `field: value`",
    Path: "a path",
}

T = TypeVar("T")
Keys = dict[str, Any]
Mistake = tuple[str, str]  # a key, and what to do about it
# Takes a struct's class, its sound keys, the names of its wrong ones and the file's folder. Returns
# the keys to build it from and the mistakes among them, or raises UserError if there are no keys.
Finish = Callable[[type, Keys, set[str], Path], tuple[Keys, list[Mistake]]]
# This takes longer than the reading itself, and a fleet server reads thousands of configs.
_fields: Callable[[Any], tuple[msgspec.structs.FieldInfo, ...]] = cache(msgspec.structs.fields)


def read_file(path: Path, kind: type[T], finish: Finish | None = None) -> T:
    with path.open("rb") as file:
        return read_text(file.read(_MOST_KIB * 1024 + 1), path, kind, finish)


def read_text(data: bytes, path: Path, kind: type[T], finish: Finish | None = None) -> T:
    """Read what is, or will be, the content of `path`. Relative paths start from its folder."""
    builder = _Builder(path.absolute().parent, finish)
    try:
        built: T = builder.build(_tree(data), kind, "")
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    mistakes = [f"line {line}: {text}" for line, text in sorted(builder.mistakes)]
    if len(mistakes) == 1:
        raise UserError(f"{path}: {mistakes[0]}")
    if mistakes:
        listed = "\n  ".join(mistakes[:_MOST_MISTAKES_SHOWN])
        raise UserError(f"{path} has {len(mistakes)} mistakes:\n  {listed}")
    return built


def suggestion(name: str, known: Collection[str]) -> str:
    close = get_close_matches(name[:40], known, 1)
    return f"Did you mean {close[0]}?" if close else f"Use one of {', '.join(known)}."


class _Node(NamedTuple):
    """A mapping is a tuple of (key, value) pairs, in which a repeated key can still be seen."""

    line: int
    content: "str | list[_Node] | tuple[tuple[_Node, _Node], ...] | None"
    size: int = 1


def _tree(data: bytes) -> _Node:
    if len(data) > _MOST_KIB * 1024:
        raise UserError(f"it is over the limit of {_MOST_KIB} KiB. Is it the right file?")
    try:
        events = yaml.parse(data, yaml.BaseLoader)
        starts = (event for event in events if isinstance(event, yaml.DocumentStartEvent))
        documents = [_node(next(events), events, {}, 0) for _ in starts]
    except yaml.MarkedYAMLError as error:
        raise UserError(_syntax_mistake(error)) from None
    except (yaml.YAMLError, ValueError, OverflowError):
        raise UserError("it is not plain UTF-8 text. Save it as UTF-8.") from None
    first, *more = [one for one in documents if one.content is not None] or [_Node(1, None)]
    if more:
        raise UserError(f"line {more[0].line}: a second document begins. Remove the `---`.")
    return first


def _node(event: Any, events: Iterator[Any], anchors: dict[str, _Node], depth: int) -> _Node:
    line = event.start_mark.line + 1
    if isinstance(event, yaml.AliasEvent):
        if event.anchor not in anchors:
            raise UserError(f"line {line}: `*` names no anchor. Put the value in quotes.")
        return anchors[event.anchor]
    if event.tag not in (None, "tag:yaml.org,2002:str"):
        raise UserError(f"line {line}: tags such as !secret are not read. Write the value.")
    if isinstance(event, yaml.ScalarEvent):
        node = _Node(line, None if not event.style and event.value in _NULLS else event.value)
    elif depth >= _MOST_DEPTH:
        raise UserError(f"line {line}: nested deeper than the limit of {_MOST_DEPTH} levels.")
    else:
        children, size = [], 1
        while not isinstance(child := next(events), yaml.CollectionEndEvent):
            children.append(_node(child, events, anchors, depth + 1))
            if (size := size + children[-1].size) > _MOST_NODES:
                raise UserError(f"line {line}: expands past the limit of {_MOST_NODES} values.")
        pairs = zip(children[::2], children[1::2], strict=True)
        is_list = isinstance(event, yaml.SequenceStartEvent)
        node = _Node(line, children if is_list else tuple(pairs), size)
    if event.anchor:
        anchors[event.anchor] = node
    return node


def _syntax_mistake(error: yaml.MarkedYAMLError) -> str:
    mark, problem = error.problem_mark, error.problem or ""
    if "'\\t'" in problem:
        remedy = "there is a tab. Indent with spaces."
    elif "escape" in problem:
        remedy = "a backslash in double quotes. Use single quotes."
    elif "end of stream" in problem or "stream end" in problem or "expected ',' or" in problem:
        mark, remedy = (
            error.context_mark or mark,
            "a quote or bracket is never closed, or lacks a comma.",
        )
    else:
        remedy = (
            "this is not valid YAML. Check the indentation, put a space after each colon, "
            "and quote values that hold any of : # [ ] { } % @ *"
        )
    return f"line {mark.line + 1}, column {mark.column + 1}: {remedy}" if mark else remedy


class _Builder:
    """Builds the values that annotations ask for. `key` is the path to a node, as users see it."""

    def __init__(self, folder: Path, finish: Finish | None) -> None:
        self._folder, self._finish = folder, finish
        self.mistakes: set[tuple[int, str]] = set()
        self._nodes: dict[str, _Node] = {}  # by key

    def build(self, node: _Node, kind: Any, key: str) -> Any:
        content, options, self._nodes[key] = node.content, _options(kind), node
        if content is None and NoneType in options:
            return None
        if isinstance(content, str) and content.startswith(_CURLY_QUOTES):
            return self._note(node, key, "has curly quotes. Type straight ones.")
        for option in options:
            plain = _plain(option)
            if isinstance(content, str):
                with suppress(ValueError, KeyError, OSError, RuntimeError, msgspec.ValidationError):
                    return self._scalar(content.strip("\xa0"), option)
            elif plain is list and not isinstance(content, tuple):
                return self._list(node, get_args(option)[0], key)
            elif plain is dict and not isinstance(content, list):
                entries = self._entries(node, key, str).items()
                built = {k: self.build(v, get_args(option)[1], f"{key}.{k}") for k, v in entries}
                return _WRONG if _WRONG in built.values() else built
            elif _is_struct(plain) and not isinstance(content, list):
                return self._struct(node, option, key)
        return self._note(node, key, f"expected {_wanted(kind, content)}.")

    def _note(self, node: _Node, key: str, text: str) -> object:
        self.mistakes.add((node.line, f"{key}: {text}" if key else text))
        return _WRONG

    def _scalar(self, text: str, kind: Any) -> object:
        text.encode()  # an escape can spell half a character
        plain, word = _plain(kind), text.lower()
        if plain in (int, float, str):
            return msgspec.convert(plain(text), kind)
        if plain is Literal:
            return {str(value): value for value in get_args(kind)}[word]
        if plain is bool and any(word in words for words in _BOOLEANS):
            return word in _BOOLEANS[True]
        if plain in (ZoneInfo, Path) and text and text.isprintable():
            return _zone(text) if plain is ZoneInfo else self._folder / Path(text).expanduser()
        raise ValueError

    def _list(self, node: _Node, item_kind: Any, key: str) -> Any:
        nodes = node.content if isinstance(node.content, list) else []
        if len(nodes) > _MOST_ITEMS:
            return self._note(node, key, f"has more than the limit of {_MOST_ITEMS} entries.")
        items = [self.build(item, item_kind, f"{key}[{n}]") for n, item in enumerate(nodes)]
        return _WRONG if _WRONG in items else items

    def _entries(self, node: _Node, key: str, tidy: Callable[[str], str]) -> dict[str, _Node]:
        """Return a mapping's values by name, with those that `<<` brings in where it lacks them."""
        entries, merged = dict[str, _Node](), dict[str, _Node]()
        for name_node, value in node.content if isinstance(node.content, tuple) else ():
            name = tidy(name_node.content) if isinstance(name_node.content, str) else "?"
            if name == "<<":
                for other in value.content if isinstance(value.content, list) else [value]:
                    if not isinstance(other.content, tuple):
                        self._note(name_node, key, "`<<` takes the alias of a mapping.")
                    merged = self._entries(other, key, tidy) | merged
            elif name in entries:
                text = f"is already given on line {entries[name].line}. Keep one, or join them."
                self._note(name_node, _below(key, name), text)
            else:
                entries[name] = _Node(name_node.line, value.content)
        return merged | entries

    def _struct(self, node: _Node, kind: Any, key: str) -> Any:
        fields, given, meant = {field.encode_name: field for field in _fields(kind)}, Keys(), set()
        for name, value in self._entries(node, key, lambda n: n.lower().replace("-", "_")).items():
            if name not in fields:
                meant.update(get_close_matches(name[:40], fields, 1))
                self._note(value, _below(key, name), _unknown_key(name, fields))
            elif value.content is not None or fields[name].required:
                given[fields[name].name] = self.build(value, fields[name].type, _below(key, name))
        for name, field in fields.items():
            if field.required and not {field.name, _STAND_INS.get(name)} & given.keys():
                given[field.name] = _WRONG
                if name not in meant:
                    self._note(node, _below(key, name), f"is missing. Add {_wanted(field.type)}.")
        wrong = {name for name, value in given.items() if value is _WRONG}
        given = {name: value for name, value in given.items() if name not in wrong}
        if self._finish:
            try:
                given, mistakes = self._finish(kind, given, wrong, self._folder)
            except UserError as error:
                return self._note(node, key, str(error))
            for name, text in mistakes:
                below = ".".join(filter(None, (key, name)))
                self._note(self._nodes.get(below, node), below, text)
        return _WRONG if wrong else _plain(kind)(**given)


def _options(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


def _plain(kind: Any) -> Any:
    """Return `list` for `list[int]`, and `int` for one that is annotated with its bounds."""
    return get_args(kind)[0] if get_origin(kind) is Annotated else get_origin(kind) or kind


def _is_struct(plain: Any) -> bool:
    return isinstance(plain, type) and issubclass(plain, msgspec.Struct)


def _zone(name: str) -> ZoneInfo:
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(name)
    by_lower = {zone.lower(): zone for zone in available_timezones()}
    return ZoneInfo(by_lower[name.lower().replace(" ", "_")])


def _below(key: str, name: str) -> str:
    # After a colon comes a value that was typed without its space.
    name = repr(name.partition(":")[0][:40])[1:-1]
    return f"{key}.{name}" if key else name


def _unknown_key(name: str, known: Collection[str]) -> str:
    if ":" in name:
        return "needs a space after its colon."
    if not name.isascii():
        return "holds an unusual character, such as a no-break space. Type it again."
    return f"is not a key here. {_REMEDIES.get(name) or suggestion(name, known)}"


def _wanted(kind: Any, content: object = None) -> str:
    if len(options := _options(kind)) > 1:
        named = [one for one in options if _plain(one) not in (NoneType, list, msgspec.UnsetType)]
        return " or ".join(_wanted(option, content) for option in named) or "a list"
    if get_origin(kind) is Annotated and (description := get_args(kind)[1].description):
        return str(description)
    if _is_struct(plain := _plain(kind)):
        fields = [field for field in _fields(kind) if field.required] or _fields(kind)[:2]
        return "keys such as {" + ", ".join(f"{field.encode_name}: ..." for field in fields) + "}"
    if plain is Literal:
        return f"one of {', '.join(map(str, get_args(kind)))}"
    if plain is ZoneInfo:
        close = isinstance(content, str) and get_close_matches(content[:40], available_timezones())
        return f"a time zone's name, such as {close[0] if close else 'Europe/Berlin'}"
    return _WANTED.get(plain, "text")
