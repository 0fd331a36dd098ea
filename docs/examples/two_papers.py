"""Both papers, step by step, on a simulated home.

    python docs/examples/two_papers.py FOLDER

prints what each step finds, and writes the pictures and a model into FOLDER.
"""

import sys
from datetime import date
from pathlib import Path
from zoneinfo import ZoneInfo

import pandas as pd

from dayshape import Home
from dayshape.demo.home import SimulatedHome

ZONE = "Europe/Berlin"
folder = Path(sys.argv[1] if sys.argv[1:] else "two-papers")
folder.mkdir(parents=True, exist_ok=True)


def read(path: Path) -> pd.DataFrame:
    table = pd.read_csv(path, index_col="timestamp")
    return table.set_axis(pd.to_datetime(table.index, utc=True).tz_convert(ZONE))


# Put your own two files here.
meter, weather = SimulatedHome(1, ZoneInfo(ZONE)).write_history(folder, date(2025, 1, 1), 150)
home = Home(read(meter)["power_w"], read(weather), country="DE").train(method="paper", patterns=4)

print("The first paper: each day is a mixture of Gaussians over the time of day.")
print(home.mixtures().set_index("date").loc["2025-03-03"].round(2), end="\n\n")
print("Days differ by a divergence, in kWh.")
print(home.distances().iloc[:4, :4].round(1), end="\n\n")
print("Ward's clustering on it gives the patterns.")
print(home.patterns()[["id", "name", "days", "energy_kwh"]], end="\n\n")

print("The second paper: a self-organising map of demand and weather, cut into clusters.")
print(home.map().drop(columns=["x", "y"]).groupby("cluster").mean().round(1), end="\n\n")
print("Each cluster gives a fuzzy rule.", *home.rules()["text"], sep="\n", end="\n\n")
for method in ("paper", "default"):
    replay = home.backtest(since="2025-04-01", train_until="2025-04-01", method=method)
    errors = replay[["energy_kwh", "baseline_kwh"]].sub(replay["actual_kwh"], axis=0).abs().mean()
    print(
        f"Trained until April, the {method} method is out by {errors['energy_kwh']:.2f} kWh a day, "
        f"and the 7-day mean by {errors['baseline_kwh']:.2f}."
    )

for name, figure in home.figures("2025-03-03").items():
    figure.savefig(folder / f"{name}.png")
home.save(folder / "model.json", method="default")
print(f"\nThe pictures and model.json are in {folder}.")
