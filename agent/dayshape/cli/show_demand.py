"""The demand part of `dayshape model show`: its classes and all its rules."""

import click

from dayshape.cli.terminal import print_table
from dayshape.forecast.model import WEEKDAYS, ForecastModel
from dayshape.forecast.paper import mamdani_texts
from dayshape.forecast.rules import rule_texts
from dayshape.records.forecasts import DEMAND_CLASSES


def print_demand(model: ForecastModel) -> None:
    first, second, third = (f"{edge:.1f}" for edge in model.class_edges_kwh)
    spans = [f"up to {first}", f"{first} to {second}", f"{second} to {third}", f"over {third}"]
    print_table(["Class", ">kWh a day"], zip(DEMAND_CLASSES, spans, strict=True), "Demand classes")
    if model.scales_to_home:
        click.echo(f"These are for {model.typical_kwh:g} kWh a day, and are scaled to the home.\n")
    if model.mamdani:
        print_table(["Rule"], ([text] for text in mamdani_texts(model.map)), "Mamdani rules")
        return
    print_table(
        ["Rule", f">kWh on a {model.typical_kwh:.1f} kWh day"],
        [
            [text, f"{effect * model.typical_kwh:+.2f}"]
            for rules in model.rules
            for text, effect in zip(rule_texts(rules), rules.effects, strict=True)
        ],
        "Weather rules",
    )
    click.echo("In a forecast, each rule is measured against the weather of recent days.\n")
    weights = model.horizons[0].weights
    changes = {name.capitalize(): weights.get(name, 0) for name in WEEKDAYS}
    changes["Public holiday"] = changes["Sunday"] + weights.get("holiday", 0)
    print_table(
        ["Day", ">Change, on top of the last weeks' routine"],
        [[name, f"{change:+.1%}"] for name, change in changes.items()],
        "Calendar",
    )
