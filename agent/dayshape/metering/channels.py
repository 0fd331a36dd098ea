"""The names under which sources' slots are stored: `<role>/<source key>`."""

from collections import Counter
from collections.abc import Sequence

from dayshape.config.sources import MeterSource, Role


def file_channel(role: Role) -> str:
    return f"{role}/file"


def live_channels(meters: Sequence[MeterSource]) -> list[str]:
    """Return each meter's channel. Its key is its topic, numbered where that is taken."""
    taken = Counter({file_channel(meter.role) for meter in meters})
    names = []
    for meter in meters:
        name = f"{meter.role}/{meter.topic}"
        taken[name] += 1
        names.append(name if taken[name] == 1 else f"{name}#{taken[name]}")
    return names
