"""Import the public homes for the benchmarks and the starter model.

    python -m tests.benchmarks.homes FOLDER [PATTERN...]

prints the config of each home whose name matches, imported into FOLDER.
"""

import csv
import sys
from pathlib import Path

import yaml

from dayshape.config.loading import load_config
from dayshape.importing.load import import_files

HOMES = Path(__file__).parents[3] / "shared" / "homes"
CORPUS = HOMES.with_name("corpus")
COUNTRIES = {
    "America/Chicago": "US",
    "America/New_York": "US",
    "America/Vancouver": "CA-BC",
    "Australia/Sydney": "AU-NSW",
    "Europe/Brussels": "BE",
    "Europe/London": "GB-ENG",
}


def home_names(*patterns):
    if not HOMES.is_dir():
        raise SystemExit("The public data sets are not in ../shared.")
    return sorted(home.name for pattern in patterns or ["*"] for home in HOMES.glob(pattern))


def corpus_homes(use):
    """Return the corpus's `train` or `test` homes, each with its weather file or else ""."""
    with (CORPUS / "index.csv").open() as index:
        return {row["name"]: row["weather"] for row in csv.DictReader(index) if row["use"] == use}


def imported_home(name, folder):
    """Return the config file of a public home, importing it into `folder` the first time."""
    path = Path(folder, name, "dayshape.yaml")
    if not path.exists():
        source, files = HOMES / name, sorted((HOMES / name).glob("*.csv.gz"))
        if not files:
            source, weather = (
                CORPUS / "homes" / name,
                (corpus_homes("train") | corpus_homes("test"))[name],
            )
            files = [source / "meter.csv.gz", *([CORPUS / weather] if weather else [])]
        zone = yaml.safe_load((source / "about.yaml").read_text())["timezone"]
        home = {"name": name, "timezone": zone}
        if zone in COUNTRIES:
            home["country"] = COUNTRIES[zone]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(yaml.safe_dump({"home": home, "state_dir": "state"}))
        import_files(load_config(path), files)
    return path


if __name__ == "__main__":
    for home_name in home_names(*sys.argv[2:]):
        print(imported_home(home_name, sys.argv[1]))
