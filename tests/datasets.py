"""Generated problems, and other people's data where it is at hand."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
DIABETES = ROOT / "examples" / "diabetes.csv"


def problem(seed, n, p, k=None, noise=1.0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) * rng.uniform(0.5, 2, p) + rng.uniform(-2, 2, p)
    shape = () if k is None else (k,)
    y = X @ rng.standard_normal((p, *shape)) + 3 + noise * rng.standard_normal((n, *shape))
    return X, y


def weights(seed, n):
    return np.random.default_rng(seed + 1000).uniform(0.2, 3, n)


def conditioned(seed, n, p, cond):
    """Columns of like size whose centred singular values fall from 1 to 1/cond."""
    rng = np.random.default_rng(seed)
    r = min(n - 1, p)
    A = rng.standard_normal((n, r))
    U, V = np.linalg.qr(A - A.mean(axis=0))[0], np.linalg.qr(rng.standard_normal((p, r)))[0]
    X = U * np.geomspace(1, 1 / cond, r) @ V.T
    return X, X @ rng.standard_normal(p) + rng.standard_normal(n) / cond


def shared(name):
    if not SHARED.is_dir():
        pytest.skip("the reference data in ../shared is absent")
    return SHARED / name


def reference(name):
    return json.loads(shared(f"reference/{name}.json").read_text())


def table(name):
    return pd.read_csv(shared(f"data/{name}"))


def load_case(case):
    """Return the X and y that a reference case describes."""
    frame = table(case["data"]).dropna(subset=case["target"])
    if case.get("rows") == "train == 1":
        frame = frame[frame.train == 1]
    for name in {"League", "Division", "NewLeague"} & set(frame):
        frame = frame.join(pd.get_dummies(frame[name]).add_prefix(name))
    return frame[case["features"]].to_numpy(float), frame[case["target"]].to_numpy(float)


def houses(n=60, seed=0):
    """A table with gaps, a category, dates and booleans."""
    rng = np.random.default_rng(seed)
    area, rooms, town = (
        rng.uniform(40, 200, n).round(1),
        rng.integers(1, 6, n),
        rng.integers(0, 4, n),
    )
    price = 150_000 + 1500 * area + 9000 * rooms + 20_000 * town + rng.normal(0, 15_000, n)
    return pd.DataFrame(
        {
            "area": np.where(np.arange(n) % 11 == 10, np.nan, area),
            "rooms": rooms,
            "town": np.array(["Bath", "None", "Orléans", None])[town],
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n), "D"),
            "garden": rng.random(n) < 0.5,
            "price": price.round(),
        }
    )


def plots(seed=0, n=300, sites=12):
    """A curve in x, a line in z, an effect and a slope for each site, and an idle category."""
    rng = np.random.default_rng(seed)
    x, z, site = rng.uniform(1, 7, n), rng.normal(2, 1, n), rng.integers(0, sites, n)
    mean = 8 + np.sin(x) + 0.5 * z + rng.normal(0, 0.8, sites)[site]
    mean += z * rng.normal(0, 0.3, sites)[site]
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "u": rng.normal(0, 50, n),
            "site": [f"s{level:03}" for level in site],
            "soil": rng.choice([*"abcdef"], n),
            "arm": rng.choice(["new", "old"], n),
            "w": rng.uniform(0.3, 3, n),
            "y": mean + rng.normal(0, 0.5, n),
        }
    )
