"""YAML to a tree of text, with line numbers and within limits.

Nothing is typed here. The schema says what each value is, so `NO` stays Norway, `0123` keeps
its zero and `22:00` is no number.
"""

from collections.abc import Iterator
from typing import Final

import yaml
from msgspec import Struct

MOST_BYTES: Final = 128 * 1024
MOST_DEPTH: Final = 16
MOST_NODES: Final = 20_000  # with aliases expanded
_NULLS: Final = ("", "~", "null", "Null", "NULL")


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
