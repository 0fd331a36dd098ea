import json

import pytest
from click.testing import CliRunner

from dayshape.cli.main import dayshape
from tests.support.day_tables import bump_w, simulated_days, stored_home


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    power_w = simulated_days([19] * 60)
    power_w[20] += bump_w(3, 1, 20)
    power_w[40:] += 40
    config = str(stored_home(tmp_path_factory.mktemp("home"), power_w))
    return lambda *words: CliRunner().invoke(dayshape, [*words, "-c", config])


def test_the_table_has_every_day_and_tells_a_change_once(run):
    table = run("days").stdout

    assert table.count(" 2025-") == 60
    assert table.count("Unusual: ") == table.count("Base load up") == 1


@pytest.mark.parametrize(
    ("options", "dates"),
    [
        (["--unusual"], ["2025-01-26"]),
        (["--since", "2025-02-01", "--until", "2025-02-03"], ["2025-02-01", "2025-02-02"]),
        (["--since", "0001-01-01", "--until", "2025-01-07"], ["2025-01-06"]),
    ],
)
def test_days_can_be_chosen(run, options, dates):
    lines = run("days", "--json", *options).stdout.splitlines()

    assert [json.loads(line)["date"] for line in lines] == dates


def test_an_empty_range_says_what_is_stored(run):
    result = run("days", "--until", "0001-01-01")

    assert result.exit_code == 1
    assert "from 2025-01-06 to 2025-03-06" in result.stderr


def test_model_show_lists_the_pattern_that_a_day_got(run):
    name = json.loads(run("days", "--json").stdout.splitlines()[0])["pattern_name"]

    assert name in run("model", "show").stdout
