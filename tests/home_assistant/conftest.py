import time

import pytest

from tests.support.home_assistant import TOKEN, SimulatedCounters, StandInHass


@pytest.fixture
def counters():
    return SimulatedCounters(time.time(), 6)


@pytest.fixture
def hass(counters):
    with StandInHass(counters) as hass:
        yield hass


@pytest.fixture
def link(hass, tmp_path):
    """The config's `home_assistant` section."""
    (tmp_path / "token").write_text(f"\ufeff{TOKEN}\r\n")
    return {"url": hass.url, "token_file": str(tmp_path / "token")}
