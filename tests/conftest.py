import os
from pathlib import Path

# As the command line does, and before any test imports numpy.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests.support.mosquitto import Mosquitto, require_mosquitto

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis also draws constants from whichever modules are loaded, which differs from run to run.
providers._get_local_constants = lambda: providers._local_constants


@pytest.fixture(scope="session")
def shared():
    """The folder of public homes and sample files, which are not ours to commit."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "homes").is_dir():
        pytest.skip("the public data sets are not in ../shared")
    return folder


@pytest.fixture
def mosquitto(tmp_path_factory):
    require_mosquitto()
    with Mosquitto(tmp_path_factory.mktemp("mosquitto")) as broker:
        yield broker
