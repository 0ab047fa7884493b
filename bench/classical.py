"""Pipelines of scikit-learn, LightGBM and XGBoost, converted to ONNX with their converters' defaults."""

from collections.abc import Callable
from functools import partial
from typing import Any

import lightgbm
import numpy as np
import onnxmltools
import pandas as pd
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx.common import data_types
from sklearn import (
    cluster,
    compose,
    decomposition,
    ensemble,
    feature_extraction,
    impute,
    linear_model,
    multiclass,
    multioutput,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.calibration import CalibratedClassifierCV
from sklearn.pipeline import make_pipeline

Case = tuple[Any, dict[str, Any]]
"""A model, and inputs that it was not fitted to."""
LABELS = np.array(["cat", "dog", "émeu", "fox"])


def make_data(rows: int, columns: int, classes: int, missing: float = 0) -> tuple[Any, Any]:
    """The first column has a few whole values. With no classes, the targets are real."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns)).astype(np.float32)
    x[:, 0] = rng.integers(0, 9, rows)
    scores = np.tanh(x @ rng.normal(size=(columns, 4)) / 4) + (x[:, :1] % 3 == np.arange(4)) * x[:, 1:2]
    scores += rng.normal(size=scores.shape) / 4
    x[:, 1:][rng.random((rows, columns - 1)) < missing] = np.nan
    return x, scores[:, :classes].argmax(1) if classes else scores[:, 0]


def fitted(
    estimator: Any,
    classes: int,
    missing: float = 0,
    rows: int = 400,
    columns: int = 8,
    tests: int = 300,
    **options: Any,
) -> Case:
    x, y = make_data(rows + tests, columns, classes, missing)
    library = type(estimator).__module__.partition(".")[0]
    estimator.fit(x[:rows], (LABELS[y] if classes and library != "xgboost" else y)[:rows], **options)
    if library == "sklearn":
        return skl2onnx.to_onnx(estimator, x[:1]), {"X": x[rows:]}
    convert = onnxmltools.convert_lightgbm if library == "lightgbm" else onnxmltools.convert_xgboost
    return convert(estimator, initial_types=[("X", FloatTensorType([None, columns]))]), {"X": x[rows:]}


def _table(encoder: Any, estimator: Any) -> Case:
    x, y = make_data(700, 4, 3, missing=0.1)
    towns = np.array([f"town {int(k)}" if k else "" for k in x[:, 0]], object)
    towns[-5:] = "a new town"
    frame = pd.DataFrame(
        {
            "town": towns,
            "sex": np.array(["f", "m"], object)[y % 2],
            "age": x[:, 1],
            "fare": x[:, 2],
            "rooms": x[:, 0].astype(np.int64) % 4,
        }
    ).astype({"town": object, "sex": object})
    numbers = make_pipeline(impute.SimpleImputer(strategy="median"), preprocessing.StandardScaler())
    words = make_pipeline(
        impute.SimpleImputer(missing_values="", strategy="constant", fill_value="none"), encoder
    )
    columns = compose.make_column_transformer(
        (numbers, ["age", "fare"]), (words, ["town", "sex"]), (preprocessing.OneHotEncoder(), ["rooms"])
    )
    pipeline = make_pipeline(columns, estimator).fit(frame[:400], LABELS[y[:400]])
    return skl2onnx.to_onnx(pipeline, frame[:1]), {name: frame[[name]].to_numpy()[400:] for name in frame}


def _dictionaries() -> Case:
    x, y = make_data(100, 6, 2)
    rows = [{f"f{k}": float(v) for k, v in enumerate(row) if v > 0} for row in x]
    pipeline = make_pipeline(feature_extraction.DictVectorizer(), linear_model.LogisticRegression()).fit(
        rows, y
    )
    kind = data_types.DictionaryType(data_types.StringTensorType([1]), data_types.FloatTensorType([1]))
    return skl2onnx.convert_sklearn(pipeline, initial_types=[("X", kind)]), {"X": rows[3] | {"unknown": 1.0}}


def _two_targets() -> Case:
    x, y = make_data(300, 5, 3)
    model = multioutput.MultiOutputClassifier(linear_model.LogisticRegression()).fit(x, np.c_[y, y % 2])
    return skl2onnx.to_onnx(model, x[:1]), {"X": x}


_scaled = partial(make_pipeline, preprocessing.StandardScaler())
_Light = partial(lightgbm.LGBMClassifier, verbose=-1)

PIPELINES: dict[str, Callable[[], Case]] = {
    "logistic regression": lambda: fitted(_scaled(linear_model.LogisticRegression()), 2),
    "multinomial regression": lambda: fitted(
        make_pipeline(preprocessing.Normalizer(), decomposition.PCA(4), linear_model.LogisticRegression()), 4
    ),
    "ridge": lambda: fitted(
        make_pipeline(preprocessing.PolynomialFeatures(), preprocessing.MinMaxScaler(), linear_model.Ridge()),
        0,
    ),
    "linear SVC": lambda: fitted(svm.LinearSVC(), 3),
    "SVC": lambda: fitted(_scaled(svm.SVC()), 4),
    "SVC with probabilities": lambda: fitted(svm.SVC(probability=True, kernel="poly", random_state=0), 3),
    "SVR": lambda: fitted(make_pipeline(impute.SimpleImputer(), svm.SVR()), 0, missing=0.1),
    "one-class SVM": lambda: fitted(svm.OneClassSVM(), 0),
    "calibrated SGD": lambda: fitted(CalibratedClassifierCV(linear_model.SGDClassifier(random_state=0)), 3),
    "one against the rest": lambda: fitted(
        multiclass.OneVsRestClassifier(linear_model.LogisticRegression()), 3
    ),
    "naive Bayes": lambda: fitted(make_pipeline(preprocessing.Binarizer(), naive_bayes.BernoulliNB()), 3),
    "nearest neighbours": lambda: fitted(neighbors.KNeighborsClassifier(), 3),
    "k-means": lambda: fitted(
        make_pipeline(preprocessing.RobustScaler(), cluster.KMeans(5, random_state=0)), 0
    ),
    "perceptron": lambda: fitted(_scaled(neural_network.MLPClassifier(max_iter=30, random_state=0)), 3),
    "binned tree": lambda: fitted(
        make_pipeline(
            preprocessing.KBinsDiscretizer(encode="onehot-dense"), tree.DecisionTreeClassifier(random_state=0)
        ),
        3,
    ),
    "random forest": lambda: fitted(ensemble.RandomForestClassifier(31, random_state=0), 2),
    "extra trees": lambda: fitted(ensemble.ExtraTreesRegressor(20, random_state=0), 0),
    "gradient boosting": lambda: fitted(ensemble.GradientBoostingClassifier(n_estimators=20), 3),
    "AdaBoost": lambda: fitted(ensemble.AdaBoostClassifier(n_estimators=10, random_state=0), 3),
    "isolation forest": lambda: (
        skl2onnx.to_onnx(
            ensemble.IsolationForest(n_estimators=4, random_state=0).fit(x := make_data(200, 4, 0)[0]),
            x[:1],
            target_opset={"": 18, "ai.onnx.ml": 3},
        ),
        {"X": x},
    ),
    "a table, one-hot": lambda: _table(
        preprocessing.OneHotEncoder(handle_unknown="ignore"), linear_model.LogisticRegression()
    ),
    "a table, ordinal": lambda: _table(
        preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
        ensemble.GradientBoostingClassifier(n_estimators=9),
    ),
    "dictionaries": _dictionaries,
    "two targets": _two_targets,
    "LightGBM": lambda: fitted(_Light(), 2, missing=0.1),
    "LightGBM with categories": lambda: fitted(
        _Light(n_estimators=20, min_data_per_group=5), 4, 0.1, 2000, categorical_feature=[0]
    ),
    "LightGBM regression": lambda: fitted(lightgbm.LGBMRegressor(verbose=-1), 0, missing=0.1),
    "XGBoost": lambda: fitted(xgboost.XGBClassifier(), 2, missing=0.1),
    "XGBoost of four classes": lambda: fitted(xgboost.XGBClassifier(n_estimators=20), 4, missing=0.1),
    "XGBoost regression": lambda: fitted(xgboost.XGBRegressor(), 0, missing=0.1),
}


def as_arrays(result: Any) -> list[Any]:
    """A session's result as arrays, with a sequence of maps as its keys and a matrix."""
    if isinstance(result, list) and result and isinstance(result[0], dict):
        keys = sorted(result[0])
        return [np.array(keys), np.array([[row[key] for key in keys] for row in result], np.float32)]
    return [x for item in result for x in as_arrays(item)] if isinstance(result, list) else [result]
