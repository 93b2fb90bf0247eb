"""The flights example's features in pandas and scikit-learn, in memory, to Parquet. Nothing here can be served.

Usage: pandas_flights.py FOLDER OUTPUT
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold
from sklearn.preprocessing import MinMaxScaler, StandardScaler, TargetEncoder

COLUMNS = ["time_hour", "sched_dep_time", "arr_delay", "carrier", "tailnum", "origin", "dest", "distance"]
FRACTION = 0.3


def read(folder: Path) -> pd.DataFrame:
    flights = pd.concat(pd.read_csv(path, usecols=COLUMNS) for path in sorted(folder.glob("flights/*.csv")))
    planes = pd.read_csv(folder / "planes.csv", usecols=["tailnum", "year", "seats"])
    weather = pd.read_csv(folder / "weather.csv", usecols=["airport", "hour", "visib"])
    rows = flights.dropna(subset="arr_delay").merge(planes, "left", on="tailnum", validate="m:1")
    rows = rows.merge(weather, "left", left_on=["origin", "time_hour"], right_on=["airport", "hour"], validate="m:1")
    return rows.assign(time_hour=pd.to_datetime(rows.time_hour))


def features(rows: pd.DataFrame, train: pd.Series) -> pd.DataFrame:
    def scaled(scaler: StandardScaler | MinMaxScaler, values: pd.Series) -> np.ndarray:
        return np.nan_to_num(scaler.fit(values[train].to_frame()).transform(values.to_frame())[:, 0])

    out = pd.DataFrame({"late": (rows.arr_delay > 15).astype(int)})
    age = rows.time_hour.dt.year - rows.year
    age = age.fillna(age[train].median())
    out["plane_age"] = np.digitize(age, age[train].quantile(np.arange(1, 8) / 8))
    crossed = pd.DataFrame({"age": out.plane_age, "carrier": rows.carrier})
    out["age_by_carrier"] = (pd.util.hash_pandas_object(crossed, index=False) % 256).astype(int)
    out["seats"] = scaled(StandardScaler(), rows.seats)
    out["visibility"] = scaled(StandardScaler(), rows.visib)
    angle = rows.time_hour.dt.tz_convert("America/New_York").dt.hour * 2 * np.pi / 24
    out["hour_sin"], out["hour_cos"] = np.sin(angle), np.cos(angle)
    route = (rows.origin + "_X_" + rows.dest).to_frame()
    encoder = TargetEncoder(smooth=20, cv=KFold(5, shuffle=True, random_state=0))
    out.loc[train, "route_risk"] = encoder.fit_transform(route[train], out.late[train])[:, 0]
    out.loc[~train, "route_risk"] = encoder.transform(route[~train])[:, 0]
    out["usual_distance"] = scaled(StandardScaler(), rows.carrier.map(rows[train].groupby("carrier").distance.mean()))
    counts = pd.concat([rows.origin[train], rows.dest[train]]).value_counts()
    airports = pd.Series(range(len(counts)), sorted(counts.index, key=lambda code: (counts[code], code), reverse=True))
    for name in ("origin", "dest"):
        out[name] = rows[name].map(airports).fillna(len(airports)).astype(int)
    out["departs"] = scaled(MinMaxScaler(), rows.sched_dep_time // 100 * 60 + rows.sched_dep_time % 100)
    return out


def main(folder: str, output: str) -> None:
    rows = read(Path(folder))
    train = rows.time_hour < "2013-11-01"
    out = features(rows, train)
    thinned = train & (out.late == 0)
    out["sample_weight"] = np.where(thinned, 1 / FRACTION, 1)
    kept = ~thinned | (np.random.default_rng(0).random(len(out)) < FRACTION)
    for split, chosen in (("train", train & kept), ("eval", ~train)):
        path = Path(output, "transformed_examples", f"Split-{split}", "part.parquet")
        path.parent.mkdir(parents=True)
        out[chosen].sample(frac=1, random_state=0).to_parquet(path, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
