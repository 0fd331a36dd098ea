"""EMHASS's MLForecaster, refitted weekly and asked each midnight. Runs in EMHASS's environment.

    python emhass_replay.py HOURS.csv

reads `dayshape export --step 1h`, and prints the CPU seconds spent after its imports.
"""

import asyncio
import logging
import sys
import time

import pandas as pd
from emhass.machine_learning_forecaster import MLForecaster

DAY = 24
FIRST_DAY = 7  # it holds back the last two days of each fit, and needs some before them


async def replay(hours):
    for day in range(FIRST_DAY, len(hours) // DAY):
        known = hours.iloc[: day * DAY]
        if day % 7 == 0:
            model = MLForecaster(
                known.copy(), "load", "power_w", "KNeighborsRegressor", DAY, {}, logging.getLogger()
            )
            await model.fit()
        await model.predict(known.iloc[-2 * DAY :])


if __name__ == "__main__":
    started = time.process_time()
    table = pd.read_csv(sys.argv[1], usecols=["timestamp", "power_w"])
    table.index = pd.to_datetime(table.pop("timestamp"), utc=True)
    asyncio.run(replay(table.asfreq("h").interpolate(limit_direction="both")))
    print(time.process_time() - started)
