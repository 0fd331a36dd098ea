"""MQTT topic filters."""

from collections.abc import Iterable


def wildcard_levels(topic_filter: str, topic: str) -> str | None:
    """Return what the filter's wildcards stand for in `topic`, or None if it does not match."""
    if topic_filter == topic:
        return ""
    levels, wanted = topic.split("/"), topic_filter.split("/")
    taken: list[str] = []
    for at, level in enumerate(wanted):
        if level == "#":
            return "/".join(taken + levels[at:])
        if at == len(levels) or level not in ("+", levels[at]) or levels[at] == "#":
            return None
        if level == "+":
            taken.append(levels[at])
    return "/".join(taken) if len(levels) == len(wanted) else None


def fewest_filters(filters: Iterable[str]) -> list[str]:
    """Drop filters that another includes: a broker may send a message once for each."""
    unique = list(dict.fromkeys(filters))
    return [
        one
        for one in unique
        if not any(other != one and wildcard_levels(other, one) is not None for other in unique)
    ]
