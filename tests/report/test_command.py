import subprocess
import sys

from dayshape.storage.history import HistoryWriter
from tests.support.daemon import COMMAND, dayshape, write_config

WITHOUT_JINJA = "import sys; sys.modules['jinja2'] = None; import dayshape.__main__"


def failure(command, *arguments):
    done = subprocess.run([*command, "report", *arguments], capture_output=True, text=True)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return done.stderr


def test_three_years_make_one_file_of_under_one_and_a_half_megabytes(config_of, tmp_path):
    config = config_of("three years").state_dir.with_name("dayshape.yaml")

    assert dayshape("report", "-c", config, "--out", tmp_path / "home.html") == ""

    (page,) = tmp_path.iterdir()
    assert page.stat().st_size < 1_500_000
    assert page.read_text("utf-8").count("data-w=") == 1096


def test_an_empty_history_gives_a_page_that_says_so(tmp_path):
    config = write_config(tmp_path, 1883)
    HistoryWriter(tmp_path / "state").close()

    assert "No meter readings" in dayshape("report", "-c", config, "--out", "-")


def test_a_failure_leaves_the_old_page_alone(tmp_path):
    page = tmp_path / "home.html"
    page.write_text("old")

    assert "no history" in failure(COMMAND, "-c", write_config(tmp_path, 1883), "--out", page)
    assert page.read_text() == "old"


def test_without_the_extra_the_message_names_it(tmp_path):
    command = [sys.executable, "-c", WITHOUT_JINJA]

    assert "`report` extra" in failure(command, "-c", write_config(tmp_path, 1883), "--out", "-")
