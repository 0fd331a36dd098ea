import pytest

from dayshape.setup.same_meter import counted_twice
from tests.support.metering import config_of

W, KWH = "power: {unit: W}", "energy: {unit: kWh}"
PLUGS = ", ".join(
    f"{{device: tasmota, topic: tele/{name}, role: solar}}" for name in ("pv", "pv_2")
)


def doubts(sources, shown=({}, {})):
    return [sentence for _, sentence in counted_twice(config_of(sources).meter, shown)]


@pytest.mark.parametrize(
    ("sources", "why"),
    [
        (f"{{topic: a, {W}}}, {{topic: b, {KWH}}}", "the other a counter"),
        (f"{{topic: m/+, {W}}}, {{topic: m/1, {W}}}", "the same number"),
        (f"{{topic: a, {W}}}, {{topic: a, role: solar, {W}}}", "the same number"),
        (f"{{topic: m/energy_today, {KWH}}}, {{topic: m/energy, {KWH}}}", "names differ only"),
        (f"{{topic: m/total_power, {W}}}, {{topic: m/l1_power, {W}}}", "a total that includes"),
        ("{device: glow, topic: glow/1}, {device: shelly-gen2, topic: s}", "the whole house"),
        ("{device: evcc, topic: evcc}, {device: victron, topic: N/1}", "the whole house"),
        ("{device: evcc, topic: evcc}, {device: openevse, topic: evse}", "already taken the car"),
    ],
)
def test_a_config_alone_can_show_that_a_meter_is_counted_twice(sources, why):
    (sentence,) = doubts(sources)

    assert why in sentence


@pytest.mark.parametrize(
    "sources",
    [
        PLUGS,
        f"{{topic: m/l1, {W}}}, {{topic: m/l2, {W}}}",
        f"{{topic: m/import, {W}}}, {{topic: m/export, invert: true, {W}}}",
        f"{{topic: m/import, {KWH}}}, {{topic: m/export, energy_export: {{unit: kWh}}}}",
        f"{{topic: a, {W}}}, {{topic: b, role: solar, {KWH}}}",
        "{device: evcc, topic: evcc}, {device: evcc, topic: evcc/site/grid/power}",
    ],
)
def test_separate_circuits_and_directions_are_left_alone(sources):
    assert doubts(sources) == []


def test_readings_that_agree_show_one_meter_unless_they_are_one_devices_clamps():
    same = [{"power": 400, "energy": 5_000_000}, {"power": 470, "energy": 5_000_020}]
    other = [same[0], {"power": 400, "energy": 900_000}]
    clamps = ", ".join(f"{{device: shelly-gen2, topic: 's/status/em1:{n}'}}" for n in (0, 1))

    assert [len(doubts(*case)) for case in ((PLUGS, same), (PLUGS, other), (clamps, same))] == [
        1,
        0,
        0,
    ]
