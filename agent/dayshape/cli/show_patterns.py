"""A model's patterns as a table, for `model show`."""

from typing import Final

from dayshape.cli.terminal import print_table
from dayshape.patterns.model import Pattern, PatternModel

BARS: Final = "▁▂▃▄▅▆▇█"


def print_patterns(model: PatternModel) -> None:
    top_w = max(max(_hourly_w(pattern)) for pattern in model.patterns) or 1
    title = "Patterns"
    if model.reference_w is not None:
        title += f" of other homes, shown for one that uses {model.reference_w * 0.024:g} kWh a day"
    print_table(
        [">Id", "Name", ">Days", ">kWh", "00:00 to 24:00", "Weekdays", "Season"],
        (
            [
                str(pattern.id),
                pattern.name,
                str(pattern.days),
                f"{pattern.energy_kwh:.1f}",
                "".join(BARS[round(7 * power_w / top_w)] for power_w in _hourly_w(pattern)),
                " ".join(weekday[:3] for weekday in pattern.weekdays) or "any",
                pattern.season or "any",
            ]
            for pattern in model.patterns
        ),
        title,
    )


def _hourly_w(pattern: Pattern) -> list[float]:
    return [sum(pattern.mean_w[4 * hour : 4 * hour + 4]) / 4 for hour in range(24)]
