"""EMHASS's MLForecaster with the temperature as an input, for the corpus's scoring tool.

    python emhass_peer.py RESULTS REGRESSOR EVERY HOME...

Runs in EMHASS's environment. Each EVERYth day is forecast at midnight by a model fitted just then
on all earlier hours, and given that day's temperature with 1.5 °C of error.
"""

import asyncio
import json
import logging
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from emhass.machine_learning_forecaster import MLForecaster

LAGS = 48  # EMHASS's default


async def forecast(home, regressor, every):
    tool = runpy.run_path(str(home.parents[2] / "tools" / "score_backtest.py"))
    about, actual = yaml.safe_load((home / "about.yaml").read_text()), tool["hourly_kwh"](home)
    weather = pd.read_csv(home.parents[1] / about["weather"])
    local = pd.to_datetime(weather.timestamp, utc=True).dt.tz_convert(about["timezone"])
    celsius = weather.temperature_c.groupby(local.dt.tz_localize(None).dt.floor("h")).mean()
    index = pd.date_range(actual.index[0], periods=actual.size + LAGS, freq="h")
    load_w = np.r_[1000 * actual.to_numpy().ravel(), [np.nan] * LAGS]
    hours = pd.DataFrame({"load": load_w, "temp_air": celsius.reindex(index)}, index)
    hours["temp_air"] = hours.temp_air.interpolate(limit_direction="both")
    hours, random = hours.tz_localize("UTC").asfreq("h"), np.random.default_rng(0)
    for day in tool["scored_days"](actual, "midnight", tool["SCORED_DAYS"], every):
        now = 24 * actual.index.get_loc(day)
        known = hours.iloc[:now].interpolate(limit_direction="both")
        model = MLForecaster(
            known.copy(), "load", "load", regressor, LAGS, {}, logging.getLogger(), ["temp_air"]
        )
        await model.fit()
        coming = hours.iloc[now : now + LAGS] + random.normal(0, 1.5)
        kwh = (await model.predict(known.iloc[-2 * LAGS :], coming)).iloc[:24].clip(lower=0) / 1000
        yield {"date": str(day.date()), "energy_kwh": kwh.sum(), "hourly_kwh": kwh.tolist()}


async def main(results, regressor, every, *homes):
    Path(results).mkdir(exist_ok=True)
    for home in map(Path, homes):
        lines = [json.dumps(line) + "\n" async for line in forecast(home, regressor, int(every))]
        Path(results, f"{home.name}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
