import pytest

from dayshape.cli import init
from dayshape.setup.dashboard import fill_from_dashboard
from dayshape.setup.new_config import NewConfig
from tests.support.home_assistant import NOW_S, TOKEN, SimulatedCounters, StandInHass


@pytest.fixture
def counters():
    return SimulatedCounters(NOW_S, 6)


@pytest.fixture
def hass(counters):
    with StandInHass(counters) as hass:
        yield hass


@pytest.fixture
def link(hass, tmp_path):
    """The config's `home_assistant` section."""
    (tmp_path / "token").write_text(f"\ufeff{TOKEN}\r\n")
    return {"url": hass.url, "token_file": str(tmp_path / "token")}


@pytest.fixture
def configured(link, tmp_path):
    """Write the config as `init` does with these flags, but at a fixed time, and return it."""

    def write(*arguments):
        given = ["--offline", f"--home-assistant={link['url']}", "--token-file", link["token_file"]]
        flags = init.command.make_context("init", [*given, *arguments]).params
        new = NewConfig(tmp_path / "dayshape.yaml", flags, may_ask=False)
        fill_from_dashboard(new, NOW_S)
        return new.write()

    return write
