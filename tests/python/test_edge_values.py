"""Strings, sequences and maps as a model's inputs and outputs."""

import pickle

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from cli_support import CommandLine

import tensorkiln as tk
from tensorkiln import ort


def model(text):
    header = '<ir_version: 9, opset_import: ["" : 20, "ai.onnx.ml" : 3]>'
    return onnx.parser.parse_model(header + text).SerializeToString()


def plain(value):
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def same_as_onnx_runtime(source, **feed):
    ours, theirs = ort.InferenceSession(source), onnxruntime.InferenceSession(source)
    for side in "get_inputs", "get_outputs":
        assert [(p.name, p.type) for p in getattr(ours, side)()] == [
            (p.name, p.type) for p in getattr(theirs, side)()
        ]
    results = plain(ours.run(None, feed))
    assert results == plain(theirs.run(None, feed))
    return results


WORDS = model("""g (string[n] a, string[n] b) => (bool[n] same, string[n] chosen, string[m] both)
    <string[1] fixed = {"tea"}> {
    same = Equal(a, b)  is_tea = Equal(a, fixed)  other = Constant<value_string = "öther">()
    chosen = Where(is_tea, other, b)  both = Concat<axis = 0>(a, fixed) }""")


@pytest.mark.parametrize("kind", [object, str])
def test_strings_that_the_model_does_not_know_are_compared_and_returned(kind):
    a, b = np.array(["tea", "日本", "x", "", "a\nb"], kind), np.array(["y", "日本", "y", "", "a"], kind)
    assert same_as_onnx_runtime(WORDS, a=a, b=b)[:2] == [
        [False, True, False, True, False],
        ["öther", "日本", "y", "", "a"],
    ]


def test_a_program_keeps_its_strings_when_it_is_stored(tmp_path):
    program = tk.compile(WORDS)
    program.save(tmp_path / "program.kiln")
    tk.Graph.from_onnx(WORDS).save(tmp_path / "graph.kiln")
    copies = (
        pickle.loads(pickle.dumps(program)),
        tk.load(tmp_path / "program.kiln"),
        tk.compile(tmp_path / "graph.kiln"),
    )
    for copy in program, *copies:
        assert plain(copy(["tea", b"u"], b=["v", "u"])) == [
            [False, True],
            ["öther", "u"],
            ["tea", "u", "tea"],
        ]
        assert copy.metadata == {}


def test_numbers_are_not_taken_for_strings():
    with pytest.raises(TypeError, match="input 'a': expected strings"):
        tk.compile(WORDS)(np.array([1]), ["b"])


@pytest.mark.parametrize(
    ("body", "refused"),
    [
        ("y = Cast<to = 1>(x)", "Cast with such strings"),
        ("n = Shape(x)  y = Concat<axis = 0>(x, n)", "Concat with such strings"),
        ("y = Add(x, x)", "Add with such strings"),
        ("y = Unique(x)", "Unique with such strings"),
        ("y = Gather(x, x)", "Gather with such strings"),
        ("y = ai.onnx.ml.Scaler<offset = [0.0], scale = [1.0]>(x)", "Scaler with such strings"),
        ("y = ai.onnx.ml.OneHotEncoder<cats_int64s = [1]>(x)", "OneHotEncoder with such strings"),
        ("n = Shape(x)  y = Cast<to = 8>(n)", "string is not supported"),
        ("y = StringNormalizer(x)", "StringNormalizer"),
    ],
)
def test_no_arithmetic_is_done_on_codes(body, refused):
    with pytest.raises(NotImplementedError, match=refused):
        tk.compile(model(f"g (string[n] x) => (float[] y) {{ {body} }}"))


def test_a_branch_may_give_strings():
    source = model("""g (bool c, string[1] x) => (string[1] y) { y = If(c) <
        then_branch = t () => (string[1] r) { r = Identity(x) },
        else_branch = e () => (string[1] r) { r = Constant<value_strings = ["no"]>() }> }""")
    for c in True, False:
        same_as_onnx_runtime(source, c=np.array(c), x=np.array(["yes"], object))


def test_words_are_counted():
    source = model("""g (string[n] x) => (float[3] y) { y = TfIdfVectorizer<mode = "TF", min_gram_length = 1,
        max_gram_length = 2, max_skip_count = 0, ngram_counts = [0, 2], ngram_indexes = [0, 1, 2],
        pool_strings = ["a", "b", "a", "b"]>(x) }""")
    assert same_as_onnx_runtime(source, x=np.array(list("abcaab"), object)) == [[3, 2, 2]]


SEQUENCES = model("""g (seq(float[]) s, float[] x) => (seq(float[]) longer, int64 n) {
    longer = SequenceInsert(s, x)  n = SequenceLength(s) }""")


@pytest.mark.parametrize("shapes", [[(2,), (0,), (3,)], [(2, 3), (1, 1)], [(), ()]])
def test_sequences(shapes):
    *items, last = (np.random.default_rng(0).random(shape, np.float32) for shape in shapes)
    same_as_onnx_runtime(SEQUENCES, s=items, x=last)


def test_a_sequences_parts_must_fit():
    program = tk.compile(SEQUENCES)
    for shapes in [[3], [2]], [[-1], [5]], [[2**62], [2**62]]:
        with pytest.raises(ValueError, match="the shapes do not fit the elements"):
            program.run({"s#elements": np.ones(4, "f"), "s#shapes": np.array(shapes), "x": np.ones(1, "f")})


def test_a_word_twice_in_a_vocabulary():
    source = """g (map(int64, float[]) m) => (float[1, 3] y) {
        y = ai.onnx.ml.DictVectorizer<int64_vocabulary = [5, -1, 5]>(m) }"""
    assert same_as_onnx_runtime(model(source), m={5: 1.0, -1: 2.0}) == [[[1, 2, 1]]]


@pytest.mark.parametrize("first", ["Identity", "Cast<to = 7>"])
def test_a_missing_value_is_no_category(first):
    source = f"""g (float[n] x) => (float[n, 2] y) {{
        c = {first}(x)  y = ai.onnx.ml.OneHotEncoder<cats_int64s = [0, 1]>(c) }}"""
    assert tk.compile(model(source))(np.float32([np.nan, 0, 1])).tolist() == [[0, 0], [1, 0], [0, 1]]


def test_a_saved_program_declares_its_strings_and_maps(tmp_path):
    source = model("""g (string[n] s, float[n, 2] x, map(int64, float[]) m) =>
        (string[n] t, seq(map(int64, float[])) y, float[1, 1] v) {
        t = Identity(s)  y = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 3]>(x)
        v = ai.onnx.ml.DictVectorizer<int64_vocabulary = [5]>(m) }""")
    first = ort.InferenceSession(source)
    first.program.save(tmp_path / "p.kiln")
    loaded = ort.InferenceSession(tmp_path / "p.kiln")
    assert loaded.get_inputs() == first.get_inputs()
    assert loaded.get_outputs() == first.get_outputs()
    t, y, _ = loaded.run(None, {"s": ["a1"], "x": [[1, 2]], "m": {5: 1.0}})
    assert (t.tolist(), list(y[0].items())) == (["a1"], [(3, 2), (7, 1)])


def test_maps_in():
    vectorizer = """g (map(string, float[]) m) => (float[1, 3] y) {
        y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b", "c"]>(m) }"""
    assert same_as_onnx_runtime(model(vectorizer), m={"c": 1.5, "z": 9.0, "a": 2.0}) == [[[2, 0, 1.5]]]
    for form in '"DENSE"', '"SPARSE", max_map = 5':
        cast = (
            f"g (map(int64, float[]) m) => (float[1, n] y) {{ y = ai.onnx.ml.CastMap<map_form = {form}>(m) }}"
        )
        same_as_onnx_runtime(model(cast), m={3: 1.5, 0: 2.0, 7: 4.0})


@pytest.mark.parametrize(
    ("key", "labels"), [("string", 'strings = ["b", "a"]'), ("int64", "int64s = [7, 3]")]
)
def test_maps_out(key, labels):
    source = model(
        f"g (float[n, 2] x) => (seq(map({key}, float[])) y) "
        f"{{ y = ai.onnx.ml.ZipMap<classlabels_{labels}>(x) }}"
    )
    same_as_onnx_runtime(source, x=np.float32([[1, 2], [3, 4]]))


def test_the_command_line_takes_them(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = CommandLine(capsys)
    (tmp_path / "m.onnx").write_bytes(
        model("""g (string[n] x, float[n, 2] p) => (string[n] y, seq(map(string, float[])) z) {
            y = Identity(x)  z = ai.onnx.ml.ZipMap<classlabels_strings = ["b", "a"]>(p) }""")
    )
    np.savez("in.npz", x=["tea"], p=np.float32([[1, 2]]))
    report = command.json("run m.onnx -i in.npz --compare -o out.npz")
    assert [port["first_values"] for port in report["outputs"].values()] == [["tea"], [2, 1]]
    assert report["comparison"]["agrees"]
    assert command.json("run m.onnx")["made_up"]["x"]["dtype"] == "string"
    assert [port["dtype"] for port in command.json("inspect m.onnx")["outputs"].values()] == [
        "string",
        "maps",
    ]
    (tmp_path / "o.onnx").write_bytes(
        model("g (optional(float[2]) x) => (bool y) { y = OptionalHasElement(x) }")
    )
    assert "an input of the type optional(tensor(float32))" in command.json("inspect o.onnx")["problem"]
