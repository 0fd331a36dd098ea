"""Size and cost of `dayshape report` on a simulated home, beside one matplotlib plot.

With `--picture FILE`, save the README's picture of the page instead.
"""

import argparse
import io
import os
import shutil
import subprocess
import sys
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

RUNS = 5
SPANS = {"1 day": 1, "1 year": 365, "3 years": 1096, "10 years": 3653}
ONE_PLOT = "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.savefig('plot.png')"
REPORT = ["-m", "dayshape", "report", "--out", "page.html"]
BUILD = """
import datetime, pathlib, sys
from tests.support.report_homes import build_home
days = int(sys.argv[2])
options = {"until": datetime.date.today(), "step_s": 300, "training": {} if days > 1 else None}
build_home(pathlib.Path(sys.argv[1]), days, **options)
"""


def cost(arguments, folder):
    """Return the CPU seconds and peak MiB of one run of Python."""
    process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def measure(folder):
    print(f"{'History':<10}{'kB':>7}{'CPU s':>8}{'MiB':>6}{'One plot, s':>13}{'Ratio':>7}")
    for name, days in SPANS.items():
        home = folder / str(days)
        # In a process of its own, since a child's peak memory starts from its parent's.
        subprocess.run([sys.executable, "-c", BUILD, home, str(days)], check=True)
        pairs = [(cost(REPORT, home), cost(["-c", ONE_PLOT], home)) for _ in range(RUNS)]
        (cpu_s, mib), (plot_s, _) = map(min, zip(*pairs, strict=True))
        kb = (home / "page.html").stat().st_size / 1000
        print(f"{name:<10}{kb:>7.0f}{cpu_s:>8.2f}{mib:>6.0f}{plot_s:>13.2f}{cpu_s / plot_s:>7.1f}")


def save_picture(folder, path):
    from PIL import Image
    from playwright.sync_api import sync_playwright

    from dayshape.report.page import render_page
    from tests.support.daemon import BERLIN
    from tests.support.report_homes import build_home

    now = datetime(2026, 12, 1, 0, 5, tzinfo=BERLIN)
    options = {"name": "A simulated home", "step_s": 300, "training": {}}
    config = build_home(folder, 365, until=now.date(), **options)
    picture = Image.new("RGB", (2100, 1500))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for left, width, scheme, top in (
            (0, 1020, "light", "html"),
            (1530, 380, "dark", "#calendar"),
        ):
            size = {"width": width, "height": 1000}
            page = browser.new_page(viewport=size, color_scheme=scheme, device_scale_factor=1.5)
            page.set_content(render_page(config.state_dir, config.home, now))
            page.eval_on_selector(top, "part => part.scrollIntoView()")
            picture.paste(Image.open(io.BytesIO(page.screenshot())), (left, 0))
    palette = picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2)
    picture.quantize(palette=palette).save(path, optimize=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", type=Path)
    picture = parser.parse_args().picture
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with TemporaryDirectory() as folder:
        if picture:
            save_picture(Path(folder), picture)
        else:
            measure(Path(folder))


if __name__ == "__main__":
    main()
