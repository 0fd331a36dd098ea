"""A model's patterns as a table, for `model show`."""

from typing import Final

from dayshape.cli.terminal import print_table
from dayshape.patterns.model import Pattern, PatternModel

BARS: Final = "▁▂▃▄▅▆▇█"


def print_patterns(model: PatternModel) -> None:
    top_w = max(max(_steps_w(pattern)) for pattern in model.patterns) or 1
    title = "Patterns"
    if model.reference_w is not None:
        title += f" of other homes, shown for one that uses {model.reference_w * 0.024:g} kWh a day"
    print_table(
        [">Id", "Name", ">Days", ">kWh", "0 to 24 h", "Usually"],
        (
            [
                str(pattern.id),
                pattern.name,
                str(pattern.days),
                f"{pattern.energy_kwh:.1f}",
                "".join(BARS[round(7 * power_w / top_w)] for power_w in _steps_w(pattern)),
                _usually(pattern),
            ]
            for pattern in model.patterns
        ),
        title,
    )


def _steps_w(pattern: Pattern) -> list[float]:
    """Return mean power by two hours, which leaves room for the name in 80 columns."""
    return [sum(pattern.mean_w[8 * step : 8 * step + 8]) / 8 for step in range(12)]


def _usually(pattern: Pattern) -> str:
    weekdays = " ".join(weekday[:3] for weekday in pattern.weekdays)
    return ", ".join(filter(None, (weekdays, pattern.season))) or "any day"
