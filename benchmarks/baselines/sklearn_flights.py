"""The flights example's features as a scikit-learn pipeline, from the same raw columns."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, KBinsDiscretizer, MinMaxScaler, StandardScaler, TargetEncoder


def joined(
    rows: pd.DataFrame, planes: pd.DataFrame, visibility: pd.Series, usual: pd.Series, ids: pd.Series
) -> pd.DataFrame:
    times, plane = pd.to_datetime(rows.time_hour, unit="s", utc=True), planes.reindex(rows.tailnum)
    angle = times.dt.tz_convert("America/New_York").dt.hour.to_numpy() * 2 * np.pi / 24
    return pd.DataFrame(
        {
            "plane_age": times.dt.year.to_numpy() - plane.year.to_numpy(),
            "seats": plane.seats.to_numpy(),
            "visibility": visibility.reindex(pd.MultiIndex.from_frame(rows[["origin", "time_hour"]])).to_numpy(),
            "hour_sin": np.sin(angle),
            "hour_cos": np.cos(angle),
            "route_risk": (rows.origin + "_X_" + rows.dest).to_numpy(),
            "usual_distance": usual.reindex(rows.carrier).to_numpy(),
            "departs": (rows.sched_dep_time // 100 * 60 + rows.sched_dep_time % 100).to_numpy(),
            **{name: ids.reindex(rows[name], fill_value=len(ids)).to_numpy() for name in ("origin", "dest")},
            "carrier": rows.carrier.to_numpy(),
        }
    )


def crossed(rows: pd.DataFrame) -> pd.DataFrame:
    buckets = pd.util.hash_pandas_object(rows[["plane_age", "carrier"]], index=False) % 256
    return rows.drop(columns="carrier").assign(age_by_carrier=buckets)


def fitted_pipeline(folder: Path) -> Pipeline:
    def seconds(times: pd.Series) -> pd.Series:
        return pd.to_datetime(times).dt.as_unit("s").astype("int64")

    rows = pd.concat(map(pd.read_csv, sorted(folder.glob("flights/*.csv")))).dropna(subset="arr_delay")
    rows = rows[rows.time_hour < "2013-11-01"].assign(time_hour=lambda frame: seconds(frame.time_hour))
    weather = pd.read_csv(folder / "weather.csv").assign(hour=lambda frame: seconds(frame.hour))
    counts = pd.concat([rows.origin, rows.dest]).value_counts()
    tables = {
        "planes": pd.read_csv(folder / "planes.csv", index_col="tailnum")[["year", "seats"]],
        "visibility": weather.set_index(["airport", "hour"]).visib,
        "usual": rows.groupby("carrier").distance.mean(),
        "ids": pd.Series(range(len(counts)), sorted(counts.index, key=lambda code: (counts[code], code), reverse=True)),
    }
    steps = [
        ("age", make_pipeline(SimpleImputer(strategy="median"), KBinsDiscretizer(8, encode="ordinal")), ["plane_age"]),
        ("scores", StandardScaler(), ["seats", "visibility", "usual_distance"]),
        ("risk", TargetEncoder(smooth=20), ["route_risk"]),
        ("range", MinMaxScaler(), ["departs"]),
    ]
    columns = ColumnTransformer(steps, remainder="passthrough", verbose_feature_names_out=False)
    pipeline = make_pipeline(FunctionTransformer(joined, kw_args=tables), columns, FunctionTransformer(crossed))
    return pipeline.set_output(transform="pandas").fit(rows, rows.arr_delay > 15)
