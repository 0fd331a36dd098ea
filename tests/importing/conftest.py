import pytest

from tests.support.history_files import ImportingHome


@pytest.fixture
def home(tmp_path):
    return ImportingHome(tmp_path)
