"""The demo's simulated pumps."""

import numpy as np
import pandas as pd

PUMPS, DAYS, PER_DAY = 12, 14, 288
PLANTED = "a bearing that runs hot, a flow meter that sticks, a leak, and a pump that stops reporting"


def simulated_fleet() -> pd.DataFrame:
    """Their load follows the day. The column `fault` marks the records of what is PLANTED."""
    rng, day = np.random.default_rng(0), np.arange(DAYS * PER_DAY) / PER_DAY
    time, pumps = pd.date_range("2025-03-03", periods=len(day), freq="5min"), []
    for number in range(1, PUMPS + 1):
        load = 40 + 3 * number + 12 * np.sin(2 * np.pi * (day - 0.3)) + rng.normal(0, 1.5, len(day))
        flow, current, heat = np.array([load, load / 8, 45 + load / 5]) + rng.normal(size=(3, len(day))) * [
            [0.6],
            [0.08],
            [0.5],
        ]
        began = {3: 9.55, 7: 6.3, 10: 11.8, 5: 12.6}.get(number, np.inf)
        fault = (day >= began) & (day < began + 0.35)
        match number:
            case 3:
                heat[fault] += np.linspace(3, 14, fault.sum())
            case 7:
                flow[fault] = flow[fault][0]
            case 10:
                flow[fault] -= 7
        columns = {"flow": flow.round(1), "current": current.round(2), "heat": heat.round(1), "fault": fault * 1}
        pump = pd.DataFrame({"time": time, "pump": f"pump-{number:02}", **columns})
        # Its last record before the silence stands for that fault.
        pumps.append(pump[day < began + 1 / PER_DAY] if number == 5 else pump)
    return pd.concat(pumps).sort_values("time", kind="stable")
