"""Forests and boosted trees, converted with the converters' defaults, beside ONNX Runtime."""

import itertools
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import lightgbm
import numpy as np
import xgboost
from sklearn import ensemble

from bench import classical, options, peers, recipes, timing
from bench.peers import US
from bench.table import Table
from tensorkiln import ort

ROWS = 10_000
MODELS: dict[str, tuple[Callable[[], Any], int]] = {
    "random forest, 4 classes": (partial(ensemble.RandomForestClassifier, random_state=0, n_jobs=-1), 4),
    "random forest, regression": (
        partial(ensemble.RandomForestRegressor, max_features=0.3, random_state=0, n_jobs=-1),
        0,
    ),
    "random forest, depth 8": (partial(ensemble.RandomForestClassifier, 101, max_depth=8, random_state=0), 2),
    "1,000 deep trees": (
        partial(
            ensemble.ExtraTreesRegressor, 1000, max_features=3, min_samples_leaf=4, random_state=0, n_jobs=-1
        ),
        0,
    ),
    "gradient boosting": (partial(ensemble.GradientBoostingRegressor, max_features=0.3, random_state=0), 0),
    "LightGBM, 2 classes": (partial(lightgbm.LGBMClassifier, verbose=-1), 2),
    "LightGBM, 500 of 255 leaves": (
        partial(lightgbm.LGBMRegressor, n_estimators=500, num_leaves=255, verbose=-1),
        0,
    ),
    "XGBoost, 4 classes": (xgboost.XGBClassifier, 4),
    "XGBoost, regression": (xgboost.XGBRegressor, 0),
}
"""Each with its number of classes."""


def in_turn(session: Any, requests: list[peers.Array]) -> timing.Contender:
    """Each call takes the next request. On one that never changed, a CPU would learn every branch."""
    feeds = itertools.cycle([{"X": rows} for rows in requests])
    return lambda: session.run(None, next(feeds))


def main(argv: list[str]) -> None:
    parser = options.basic_parser("trees", __doc__, timing.ROUNDS)
    options.add_models_dir(parser)
    given = parser.parse_args(argv)
    options.start(given)
    print("Each is fitted to 5,000 rows of 30 features. Above 1, Tensorkiln is faster.\n")
    table = Table(
        [
            "model".ljust(28),
            "file, MB",
            "compile, s",
            "10,000 rows, ms",
            "vs ONNX Runtime",
            "one row, us",
            "vs ONNX Runtime",
        ]
    )
    for name, (make, classes) in MODELS.items():
        path = given.models_dir / "trees" / f"{name}.onnx"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            model, _ = classical.fitted(make(), classes, rows=5000, columns=30, tests=ROWS)
            path.with_suffix(".part").write_bytes(model.SerializeToString())
            path.with_suffix(".part").rename(path)
        x = classical.make_data(5000 + ROWS, 30, classes)[0][-ROWS:]
        start = time.perf_counter()
        sessions = {US: ort.InferenceSession(path, ort.SessionOptions(intra_op_num_threads=given.threads))}
        cells = [name, f"{path.stat().st_size / 1e6:.1f}", f"{time.perf_counter() - start:.2f}"]
        sessions["peer"] = peers.onnxruntime_session(path, given.threads)
        # A tie between two classes' votes falls by the order of a sum, so only the scores are compared.
        ours, theirs = (classical.as_arrays(s.run(None, {"X": x}))[-1:] for s in sessions.values())
        if not recipes.agree(ours, theirs):
            sys.exit(f"{name}: the results differ")
        for requests, unit in ([x], 1e3), (np.split(x[:256], 256), 1e6):
            timings = timing.compare({key: in_turn(s, requests) for key, s in sessions.items()}, given.rounds)
            cells += [f"{timings.seconds(US) * unit:.1f}", f"{timings.speedup(US, over='peer'):.2f}x"]
        table.add(cells)
