"""The domain ai.onnx.ml: seeded nodes against ONNX Runtime, and what is refused."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper, parser

import tensorkiln as tk
from tensorkiln import ort

TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
# Few values, so that features often equal a threshold.
VALUES = [-np.inf, -2, -1, -0.0, 0, 0.1, 1, 2, 3, np.inf]


def node_model(kind, x, outputs=1, version=3, **attributes):
    names = ["y", "z"][:outputs]
    code = TensorProto.STRING if x.dtype == object else helper.np_dtype_to_tensor_dtype(x.dtype)
    graph = helper.make_graph(
        [helper.make_node(kind, ["x"], names, domain="ai.onnx.ml", **attributes)],
        "g",
        [helper.make_tensor_value_info("x", code, ["n", *x.shape[1:]])],
        list(map(helper.make_empty_tensor_value_info, names)),
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", version)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()


def check(kind, x, outputs=1, **attributes):
    model = node_model(kind, x, outputs, **attributes)
    ours, theirs = ort.InferenceSession(model), onnxruntime.InferenceSession(model)
    for rows in x, x[:1]:
        for a, b in zip(ours.run(None, {"x": rows}), theirs.run(None, {"x": rows}), strict=True):
            assert (a.dtype, a.shape) == (b.dtype, b.shape)
            if a.dtype.kind == "f":
                np.testing.assert_allclose(a, b, rtol=2e-5, atol=2e-5)
            else:
                assert a.tolist() == b.tolist()
    return ours


def random_trees(rng, prefix, count, leaves, targets_of, mixes_modes=True):
    """Weights are multiples of 1/64, so their sums are exact in any order."""
    nodes, weights = [], []
    one_mode = rng.choice(MODES)
    for tree in range(count):
        children, open_nodes = {}, [0]
        for k in range(int(rng.integers(leaves // 2, leaves))):
            children[open_nodes.pop(rng.integers(len(open_nodes)))] = 2 * k + 1, 2 * k + 2
            open_nodes += [2 * k + 1, 2 * k + 2]
        for node in range(2 * len(children) + 1):
            mode = "LEAF" if node not in children else rng.choice(MODES) if mixes_modes else one_mode
            test = rng.integers(5), rng.choice(VALUES), rng.integers(2)
            nodes.append((tree, node, str(mode), *test, *children.get(node, (0, 0))))
        weights += [
            (tree, leaf, t, rng.integers(-20, 40) / 64) for leaf in open_nodes for t in targets_of(tree)
        ]
    names = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
    lists = zip([f"nodes_{name}" for name in names.split()], zip(*nodes, strict=True), strict=True)
    more = zip(
        [f"{prefix}_{n}" for n in ("treeids", "nodeids", "ids", "weights")],
        zip(*weights, strict=True),
        strict=True,
    )
    return {name: np.array(values).tolist() for name, values in [*lists, *more]}


def features(rng, rows, dtype=np.float32):
    return rng.choice([*VALUES, np.nan, 0.5], (rows, 5)).astype(dtype)


@pytest.mark.parametrize("leaves", [1, 9, 32, 64, 200])
@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_a_regressors_trees(leaves, aggregate):
    rng = np.random.default_rng([leaves, len(aggregate), ord(aggregate[1])])
    for targets, dtype in (1, np.float32), (3, np.float64):
        trees = random_trees(
            rng, "target", 7, leaves, lambda _, n=targets: rng.permutation(n)[:2], targets > 1
        )
        # ONNX Runtime drops the base value of a target that none of a row's leaves has.
        base = [0.25] if targets == 1 else [0.0] * targets
        session = check(
            "TreeEnsembleRegressor",
            features(rng, 150, dtype),
            **trees,
            n_targets=targets,
            aggregate_function=aggregate,
            base_values=base,
        )
        assert ("reduction across" in session.program.explain()) == (leaves <= 64)
        assert session.run(None, {"x": features(rng, 0, dtype)})[0].shape == (0, targets)


def test_more_trees_than_a_group_holds():
    rng = np.random.default_rng(0)
    check(
        "TreeEnsembleRegressor",
        features(rng, 70),
        **random_trees(rng, "target", 1100, 4, lambda _: [0]),
        n_targets=1,
    )


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("bases", [0, 1, 2])
@pytest.mark.parametrize("are_shares", [False, True])
def test_trees_with_one_score_for_two_classes(transform, bases, are_shares):
    rng = np.random.default_rng(bases)
    trees = random_trees(rng, "class", 3, 8, lambda _: [0])
    if are_shares:
        trees["class_weights"] = np.abs(trees["class_weights"]).tolist()
    base = {"base_values": [0.125, 0.25][:bases]} if bases else {}
    check(
        "TreeEnsembleClassifier",
        features(rng, 99),
        2,
        **trees,
        **base,
        classlabels_strings=["no", "yes"],
        post_transform=transform,
    )


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("leaves", [6, 90])
def test_trees_of_several_classes(transform, leaves):
    rng = np.random.default_rng(leaves)
    for targets_of in (lambda tree: [tree % 4]), (lambda _: range(4)):
        trees = random_trees(rng, "class", 8, leaves, targets_of)
        check(
            "TreeEnsembleClassifier",
            features(rng, 99),
            2,
            **trees,
            classlabels_int64s=[7, 3, 9, 1],
            post_transform=transform,
        )


STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [0, 0, 0],
    "nodes_values": [0.5, 0.0, 0.0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
}


def test_two_classes_that_each_have_weights_give_the_greater_ones_label():
    weights = {"class_treeids": [0] * 4, "class_nodeids": [1, 1, 2, 2], "class_ids": [0, 1, 0, 1]}
    x = np.float32([[0], [1]])
    model = node_model(
        "TreeEnsembleClassifier",
        x,
        2,
        **STUMP,
        **weights,
        class_weights=[0.75, 0.25, 0.0, 1.0],
        classlabels_int64s=[7, 9],
    )
    assert tk.compile(model)(x)[0].tolist() == [7, 9]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "a tree has a cycle"),
        ({"nodes_falsenodeids": [5, 0, 0]}, "tree 0 has no node 5"),
        ({"nodes_nodeids": [0, 1, 1]}, "tree 0 has node 1 twice"),
        ({"nodes_featureids": [1, 0, 0]}, "fewer features than the trees use"),
        ({"nodes_featureids": [-1, 0, 0]}, "the feature -1"),
        ({"nodes_values": [0.5]}, "'nodes_values' has 1 values, expected 3"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "the mode 'BRANCH'"),
        ({"target_ids": [0, 1]}, "a weight for target 1, of 1"),
        ({"n_targets": 2**40}, "targets or classes"),
    ],
)
def test_a_damaged_tree_is_refused(change, message):
    leaves = {
        "target_treeids": [0, 0],
        "target_nodeids": [1, 2],
        "target_ids": [0, 0],
        "target_weights": [1.0, 2.0],
    }
    with pytest.raises(ValueError, match=message):
        tk.compile(
            node_model(
                "TreeEnsembleRegressor", np.float32([[0]]), **STUMP | leaves | {"n_targets": 1} | change
            )
        )


def test_branches_that_share_their_children_are_not_multiplied_out():
    depth = 5000
    chain = {
        "nodes_treeids": [0] * (depth + 1),
        "nodes_nodeids": list(range(depth + 1)),
        "nodes_featureids": [0] * (depth + 1),
        "nodes_values": [0.0] * (depth + 1),
        "nodes_modes": ["BRANCH_LEQ"] * depth + ["LEAF"],
        "nodes_truenodeids": list(range(1, depth + 2)),
        "nodes_falsenodeids": list(range(1, depth + 2)),
    }
    leaf = {"target_treeids": [0], "target_nodeids": [depth], "target_ids": [0], "target_weights": [3.0]}
    x = np.float32([[-1], [1]])
    assert tk.compile(node_model("TreeEnsembleRegressor", x, **chain, **leaf, n_targets=1))(x).tolist() == [
        [3],
        [3],
    ]


def normal(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("count", [1, 2, 5])
def test_linear_models(transform, count):
    rng = np.random.default_rng(count)
    x = normal(rng, 40, 3)
    weights = {"coefficients": normal(rng, 3 * count).tolist(), "intercepts": normal(rng, count).tolist()}
    check(
        "LinearClassifier",
        x,
        2,
        **weights,
        classlabels_ints=[5, 8, 2, 4, 6][: max(count, 2)],
        post_transform=transform,
    )
    check("LinearRegressor", x, **weights, targets=count, post_transform=transform)


def test_the_probit():
    check("LinearRegressor", np.float32([[0.01], [0.3], [0.9]]), coefficients=[1.0], post_transform="PROBIT")


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("per_class", [[3, 4], [2, 5, 1, 3]])
def test_support_vector_machines(kernel, per_class):
    rng = np.random.default_rng(len(per_class))
    x, classes, vectors = normal(rng, 40, 3), len(per_class), sum(per_class)
    pairs = classes * (classes - 1) // 2
    shared = {
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, 3.0],
        "support_vectors": normal(rng, 3 * vectors).tolist(),
    }
    machine = {
        "coefficients": normal(rng, (classes - 1) * vectors).tolist(),
        "rho": normal(rng, pairs).tolist(),
        "vectors_per_class": per_class,
        "classlabels_strings": list("wxyz"[:classes]),
    }
    for more in {}, {"post_transform": "LOGISTIC"}, {"prob_a": [-1.5] * pairs, "prob_b": [0.1] * pairs}:
        check("SVMClassifier", x, 2, **shared, **machine, **more)
    for one_class in 0, 1:
        check(
            "SVMRegressor",
            x,
            **shared,
            coefficients=normal(rng, vectors).tolist(),
            rho=[0.2],
            n_supports=vectors,
            one_class=one_class,
        )
    check(
        "SVMClassifier",
        x,
        2,
        kernel_params=[0.0] * 3,
        coefficients=normal(rng, 3 * classes).tolist(),
        rho=[0.2],
        classlabels_ints=per_class,
    )


@pytest.mark.parametrize("count", [3, 100])
def test_encoders(count):
    rng = np.random.default_rng(count)
    keys, values = rng.integers(-count, count, count).tolist(), rng.integers(0, 99, count).tolist()
    numbers = rng.integers(-count - 2, count + 2, (60, 2))
    words, texts = [f"wörd {key}" for key in keys], np.char.add("wörd ", numbers.astype(str)).astype(object)
    check(
        "LabelEncoder",
        numbers,
        keys_int64s=keys,
        values_floats=normal(rng, count).tolist(),
        default_float=9.0,
    )
    check("LabelEncoder", texts, keys_strings=words, values_strings=words[::-1])
    reals = np.where(numbers == 1, np.nan, numbers).astype(np.float32)
    for version in 2, 4:
        check(
            "LabelEncoder", reals, version=version, keys_floats=[np.nan, *keys], values_int64s=[-5, *values]
        )
    distinct = list(dict.fromkeys(words))
    for x in numbers, texts:
        check("LabelEncoder", x, version=1, classes_strings=distinct, default_int64=-3, default_string="?")
        check(
            "CategoryMapper",
            x,
            cats_strings=distinct,
            cats_int64s=list(range(len(distinct))),
            default_int64=-3,
            default_string="?",
        )
    check("OneHotEncoder", numbers.astype(np.float32), cats_int64s=keys)
    check("OneHotEncoder", texts, cats_strings=words)


def test_an_unknown_category_can_be_an_error():
    x = np.array([[1], [4]])
    with pytest.raises(IndexError, match="the known categories"):
        tk.compile(node_model("OneHotEncoder", x, cats_int64s=[1, 2], zeros=0))(x)


@pytest.mark.parametrize(("norm", "size"), [("L1", 7), ("L2", 5), ("MAX", 4)])
@pytest.mark.parametrize("scale", [2.0**-140, 2.0**-80, 2.0**80, 1.25 * 2.0**125])
def test_normalizing_does_not_depend_on_the_scale(norm, size, scale):
    text = f'g (float[1,2] x) => (float[1,2] y) {{ y = ai.onnx.ml.Normalizer<norm = "{norm}">(x) }}'
    program = tk.compile(parser.parse_model(f'<ir_version: 8, opset_import: ["ai.onnx.ml": 1]> {text}'))
    np.testing.assert_allclose(program(np.float32([[3 * scale, 4 * scale]])), [[3 / size, 4 / size]], 1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_scalers(dtype):
    x = np.array([[-2, 1, 7], [0, 0, 0], [-1, -3, -4]], dtype)
    check("Scaler", x, offset=[1.0, 2.0, 3.0], scale=[0.5, 2.0, -1.0])
    check("Scaler", x, offset=[1.0], scale=[0.5])
    for norm in "MAX", "L1", "L2":
        check("Normalizer", x, norm=norm)
    check("FeatureVectorizer", x, inputdimensions=[5])
    check("FeatureVectorizer", x, inputdimensions=[2])


def test_imputers():
    x = np.float32([[np.nan, 0], [1, np.nan]])
    check("Imputer", x, imputed_value_floats=[4.0, 5.0], replaced_value_float=np.nan)
    check("Imputer", x, imputed_value_floats=[4.0], replaced_value_float=1.0)
    check("Imputer", np.array([[-1, 2], [3, -1]]), imputed_value_int64s=[7, 8], replaced_value_int64=-1)
    check("Binarizer", np.nan_to_num(x), threshold=0.5)


def test_a_test_for_membership():
    ensemble = {
        "n_targets": 1,
        "tree_roots": [0],
        "nodes_featureids": [0],
        "nodes_missing_value_tracks_true": [1],
        "nodes_modes": numpy_helper.from_array(np.uint8([6])),
        "nodes_splits": numpy_helper.from_array(np.float32([0])),
        "nodes_truenodeids": [0],
        "nodes_trueleafs": [1],
        "nodes_falsenodeids": [1],
        "nodes_falseleafs": [1],
        "leaf_targetids": [0, 0],
        "leaf_weights": numpy_helper.from_array(np.float32([1, 2])),
        "membership_values": numpy_helper.from_array(np.float32([*range(0, 300, 3), np.nan])),
    }
    x = np.float32([[0], [1], [297], [300], [np.nan]])
    assert tk.compile(node_model("TreeEnsemble", x, version=5, **ensemble))(x).tolist() == [
        [1],
        [2],
        [1],
        [2],
        [1],
    ]
