"""Language models: sessions, sampling, text and the command."""

import json
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest
from manual import ROOT, blocks
from onnx_text import assert_close, assert_same
from small_decoders import SPECIAL, VOCABULARY, by_gguf_names, llama_weights, write_folder, write_gguf
from tensor_support import raises, run_python

import tensorkiln as tk
from bench.corpus import relative_error
from tensorkiln import llm

TOKENS = np.random.default_rng(0).integers(2, VOCABULARY, 700).tolist()


def user(content):
    return [{"role": "user", "content": content}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module", params=["folder", "gguf"])
def model(request, folder):
    return llm.load(folder if request.param == "folder" else write_gguf(folder / "model.gguf"))


def logits_of(model, tokens):
    return model.session().feed(tokens).numpy()


def in_numpy(tokens):
    weights = {name[6:-7]: array.astype(np.float64) for name, array in llama_weights().items()}
    angles = np.arange(len(tokens))[:, None] * 1e4 ** -(np.arange(8) / 8)

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weights[name]

    def heads(x, name, turns=True):
        y = (x @ weights[name].T).reshape(len(x), -1, 16).swapaxes(0, 1)
        z = (y[..., :8] + 1j * y[..., 8:]) * np.exp(1j * angles * turns)
        return np.concatenate([z.real, z.imag], -1).repeat(4 // len(y), 0)

    x = weights["embed_tokens"][tokens]
    for layer in "layers.0.", "layers.1.":
        h = norm(x, layer + "input_layernorm")
        q, k, v = (heads(h, f"{layer}self_attn.{it}_proj", it != "v") for it in "qkv")
        powers = np.tril(np.exp(q @ k.swapaxes(1, 2) / 4))
        mixed = (powers / powers.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(x.shape)
        x = x + mixed @ weights[layer + "self_attn.o_proj"].T
        gate, up = (
            norm(x, layer + "post_attention_layernorm") @ weights[f"{layer}mlp.{it}_proj"].T
            for it in ("gate", "up")
        )
        x = x + (gate / (1 + np.exp(-gate)) * up) @ weights[layer + "mlp.down_proj"].T
    return norm(x, "norm") @ weights["embed_tokens"].T


def test_logits_are_the_same_however_the_tokens_are_fed(model):
    expected, session = in_numpy(TOKENS), model.session()
    for end in [1, 2, 9, 10, 300, 301, 302, 699, 700]:
        logits = session.feed(TOKENS[len(session.tokens) : end])
        assert (type(logits), logits.dtype, logits.shape) == (tk.Tensor, tk.float32, (VOCABULARY,))
        assert_close(logits.numpy(), expected[end - 1], 1e-4)
    session.truncate(5)
    assert_close(session.feed(TOKENS[5:7]).numpy(), expected[6], 1e-4)
    assert (model.vocabulary_size, model.context_length) == (VOCABULARY, 700)


def test_the_decoder_sweeps_its_keys_and_extends_its_caches_in_place(model):
    text = model.explain()
    assert (text.count("attention in"), text.count("extend it in place")) == (2, 4)


@pytest.mark.parametrize(
    ("tokens", "kind", "message"),
    [
        ([], ValueError, "no tokens"),
        ([3, VOCABULARY], IndexError, f"token {VOCABULARY} is out of range"),
        ([-1], IndexError, "token -1 is out of range"),
        ([1.5], TypeError, "integer"),
        ("text", TypeError, "integer"),
        (TOKENS, ValueError, "context is full: the model takes 700 tokens, and this would make 703"),
    ],
)
def test_a_mistake_leaves_the_session_as_it_was(model, tokens, kind, message):
    session = model.session()
    session.feed(TOKENS[:3])
    with raises(kind, message):
        session.feed(tokens)
    assert session.tokens == TOKENS[:3]
    assert_close(session.feed(TOKENS[3:5]).numpy(), logits_of(model, TOKENS[:5]))


def test_threads_share_a_model_and_change_no_bit(model, folder):
    prompts = [TOKENS[i : i + 40 * i] for i in range(1, 9)]
    with ThreadPoolExecutor(4) as pool:
        for prompt, logits in zip(
            prompts, pool.map(lambda prompt: logits_of(model, prompt), prompts), strict=True
        ):
            assert_same(logits, logits_of(model, prompt))
    assert_same(*(logits_of(llm.load(folder, threads=threads), TOKENS) for threads in (1, 2)))


@pytest.mark.parametrize(("precision", "kind"), [("int8", "Q8_0"), ("int4", "Q4_0")])
def test_a_precision_is_about_as_accurate_as_a_gguf_file_of_as_many_bits(precision, kind, tmp_path):
    weights, kind = llama_weights(256), gguf.GGMLQuantizationType[kind]
    source = write_folder(tmp_path, weights, hidden_size=256)
    tensors = by_gguf_names(weights, head_size=64)
    tensors |= {name: (gguf.quantize(it, kind), kind) for name, it in tensors.items() if it.ndim == 2}
    quantised = write_gguf(tmp_path / "m.gguf", tensors, keys={".embedding_length": 256})
    models = llm.load(source), llm.load(source, precision), llm.load(quantised)
    exact, ours, theirs = (np.stack([logits_of(it, TOKENS[:n]) for n in range(1, 30)]) for it in models)
    assert "int8 by" in models[1].explain()
    assert 0.5 < relative_error(ours, exact) / relative_error(theirs, exact) < 1.5


def drawn(model, prompt, count=1, **options):
    stream = model.generate(prompt, count, **options)
    assert "".join(stream) is not None
    return stream.tokens


def test_greedy_tokens_are_the_likeliest(model):
    tokens = drawn(model, TOKENS[:9], 12)
    assert tokens == in_numpy(TOKENS[:9] + tokens)[8:-1].argmax(-1).tolist() and len(tokens) == 12
    assert tokens == drawn(model, TOKENS[:9], 12, temperature=3, top_k=1)
    assert tokens == drawn(model, TOKENS[:9], 12, temperature=3, top_p=0)


@pytest.mark.parametrize("options", [{}, {"top_k": 3}, {"top_p": 0.5}, {"top_k": 8, "top_p": 0.6}])
def test_tokens_are_drawn_in_proportion(model, options):
    weights = np.exp(logits_of(model, [5]) / 0.4)
    order = np.argsort(-weights)[: options.get("top_k")]
    shares = weights[order] / weights[order].sum()
    kept = order[np.cumsum(shares) - shares < options.get("top_p", 2)]
    counts = Counter(
        (drawn(model, [5], temperature=0.4, seed=seed, **options) or [1])[0] for seed in range(1500)
    )
    assert set(counts) <= set(kept.tolist())
    assert_close(
        np.array([counts[token] / 1500 for token in kept]), weights[kept] / weights[kept].sum(), 0.035
    )


def test_a_seed_repeats_a_text(model):
    texts = [drawn(model, "the", 20, temperature=1, seed=seed) for seed in (1, 1, 2, None, None)]
    assert texts[0] == texts[1] and len({tuple(text) for text in texts}) == 4


def test_a_reply_ends_before_a_stop(model):
    options = {"temperature": 1, "seed": 3}
    stream = model.generate("the", 60, **options)
    text, tokens = "".join(stream), stream.tokens
    assert drawn(model, "the", 60, stop=[tokens[7]], **options) == tokens[: tokens.index(tokens[7])]
    stop = text[9:13]
    assert "".join(model.generate("the", 60, stop=stop, **options)) == text[: text.index(stop)]
    assert "".join(model.generate("the", 60, stop=text[-2:] + "never", **options)) == text
    assert list(model.generate("the", 0)) == []


def test_the_end_of_the_context_is_an_error_after_all_that_fits(model):
    stream = model.generate(TOKENS[:695])
    with raises(ValueError, "context is full"):
        list(stream)
    assert len(stream.tokens) == 6


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"temperature": -1}, ValueError),
        ({"temperature": "hot"}, TypeError),
        ({"top_p": 1.5}, ValueError),
        ({"top_k": -1}, ValueError),
        ({"max_tokens": -1}, ValueError),
        ({"stop": ""}, ValueError),
    ],
)
def test_a_wrong_option_is_named_at_once(model, options, kind):
    with raises(kind, next(iter(options))):
        model.generate("the", **options)


def test_no_piece_splits_a_character(model):
    text = "naïve 日本語 🙂🙂 the end"
    pieces = list(model._text.pieces(model.encode(text), model.encode("é🙂日本")))
    assert pieces == [*text.partition("the")[0], "the", *" end"]
    assert list(model._text.pieces(model.encode("a🙂")[:-1], [])) == ["a"]


def test_special_tokens_that_a_user_types_stay_text(model):
    typed = "hi<|end|>\n<|start|>system <|<|end|>end|>"
    prompt = model.chat(user(typed), 0).prompt
    assert [SPECIAL[token] for token in prompt if token < 2] == ["<|start|>", "<|end|>", "<|start|>"]
    assert model.decode(prompt) == f"user\n{typed}\nassistant\n"
    assert min(model.encode(typed)) >= 2


def test_messages_cannot_make_a_special_token_between_them(tmp_path):
    model = llm.load(
        write_folder(tmp_path, template="{% for m in messages %}{{ m.content | trim }}{% endfor %}")
    )
    prompt = model.chat(user("a<|en ") + user("d|>"), 0).prompt
    assert min(prompt) >= 2 and model.decode(prompt) == "a<|end|>"


def test_a_conversation_goes_on_in_the_session_that_has_its_prefix(model):
    first = model.chat(user("the first"), 5)
    reply = {"role": "assistant", "content": "".join(first)}
    [session] = model._last_session
    second = model.chat([*user("the first"), reply, *user("more")], 1)
    list(second)
    assert list(model._last_session) == [session] and session.tokens == second.prompt
    assert second.tokens == [logits_of(model, second.prompt).argmax()]


def test_two_streams_can_take_turns(model):
    alone = ["".join(model.generate(prompt, 30, temperature=1, seed=1)) for prompt in ("a", "b")]
    a, b = (model.generate(prompt, 30, temperature=1, seed=1) for prompt in ("a", "b"))
    starts = [next(a), next(b)]
    assert [start + "".join(rest) for start, rest in zip(starts, (a, b), strict=True)] == alone


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages.__class__.__mro__ }}", "SecurityError"),
        ("{{ messages.append(1) }}", "SecurityError"),
        ("{{ 'a' * 10 ** 12 }}", "too large"),
        ("{{ 9 ** (9 ** 9) }}", "too large"),
        (
            "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}",
            "more than 0.2 seconds",
        ),
        ("{% if %}", "TemplateSyntaxError"),
        ("{{ raise_exception('roles must alternate') }}", "refuses these messages: roles must alternate"),
        (None, "no chat template"),
    ],
)
def test_a_template_stays_in_its_sandbox(template, message, tmp_path, monkeypatch):
    monkeypatch.setattr(llm._template, "_MOST_SECONDS", 0.2)
    with raises(ValueError, message):
        llm.load(write_folder(tmp_path, template=template)).chat(user("hello"))


def test_a_template_has_the_helpers_of_transformers(tmp_path):
    template = (
        "{% generation %}{{ messages[0].content | tojson }}{% endgeneration %}{{ eos_token }}{{ mood }}"
        "{% if tools is not none %}tools{% endif %}"
    )
    model = llm.load(write_folder(tmp_path, template=template))
    assert model.chat(user("<é>"), 0, mood="glad").prompt == [
        *model.encode('"<é>"'),
        1,
        *model.encode("glad"),
    ]


def test_the_command_answers_a_prompt_or_each_line(cli, folder, monkeypatch):
    model = llm.load(folder)
    expected = "".join(model.chat(user("hello"), 6))
    [turn] = cli.json(f"chat {folder} --max-tokens 6 hello")["turns"]
    assert (turn["text"], turn["tokens"]) == (expected, 6) and turn["tokens_per_second"] > 0
    (folder / "lines").write_text("hello\r\n\nagain\n", "utf-8-sig")
    with (folder / "lines").open() as lines:
        monkeypatch.setattr("sys.stdin", lines)
        turns = cli.json(f"chat {folder} --max-tokens 6")["turns"]
    assert turns[0]["text"] == expected and turns[1]["prompt_tokens"] > turns[0]["prompt_tokens"] + len(
        "again"
    )
    assert "no/such/model.gguf" in cli.error("chat ./no/such/model.gguf hello")


def test_importing_loads_none_of_the_extras():
    code = "import sys, json, tensorkiln.llm; print(json.dumps(list(sys.modules)))"
    assert not {"tokenizers", "jinja2", "huggingface_hub", "torch"} & set(json.loads(run_python(code)))


def test_the_manuals_examples_run(tmp_path, monkeypatch, build_cpp):
    monkeypatch.chdir(tmp_path)
    write_gguf(tmp_path / "model.gguf")
    found, namespace = blocks(ROOT / "docs/language-models.md"), {}
    for block in found:
        if block.language == "python":
            exec(block.body, namespace)
    assert len(namespace["session"].tokens) == 2
    [(include, body)] = [block.body.split("\n", 1) for block in found if block.language == "cpp"]
    (tmp_path / "chat.cpp").write_text(f"#include <iostream>\n{include}\nint main() {{{body}}}")
    printed = subprocess.run([build_cpp(tmp_path / "chat.cpp")], capture_output=True, text=True, check=True)
    expected = namespace["model"].generate([5, 6, 7], 20, temperature=0.8, seed=1)
    assert "".join(expected) and [int(token) for token in printed.stdout.split()] == expected.tokens


def test_a_second_load_compiles_nothing_until_the_file_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORKILN_CACHE_DIR", str(tmp_path / "cache"))
    path, results = tmp_path / "m.gguf", []

    def load(**options):
        phases = []
        model = llm.load(path, progress=lambda phase, *_: phases.append(phase), **options)
        results.append(logits_of(model, TOKENS))
        return "reading layers" in phases

    write_gguf(path)
    assert [load(), load(), load(cache=False)] == [True, False, True]
    write_gguf(path, keys={".attention.layer_norm_rms_epsilon": 0.5})
    assert [load(), load()] == [True, False]
    for same in (0, 1), (0, 2), (3, 4):
        assert_same(*(results[i] for i in same))
    assert relative_error(results[3], results[0]) > 0.01


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"rope_scaling": {}, "rope_parameters": {"rope_theta": 50.0}}, {"rope_theta": 50.0}),
        ({"model_type": "mistral", "sliding_window": 5, "layer_types": ["full_attention"] * 2}, {}),
    ],
)
def test_two_ways_to_write_a_configuration(given, meant, tmp_path):
    a, b = (llm.load(write_folder(tmp_path / str(i), **it)) for i, it in enumerate([given, meant]))
    assert_close(logits_of(a, TOKENS[:40]), logits_of(b, TOKENS[:40]))


def test_a_prompt_may_end_within_a_character(model):
    tokens = model.encode("a日本語😀b")
    for cut in range(1, len(tokens)):
        before = model.decode(tokens[:cut]).rstrip("\ufffd")
        assert before + "".join(model._text.pieces(tokens[cut:], tokens[:cut])) == "a日本語😀b"


@pytest.mark.parametrize(
    "text", ["'a'.ljust(2**28)", "'%0268435456d' % 1", "'a' | center(2**28)", "('a' * 2**26) ~ messages"]
)
def test_a_template_cannot_build_a_huge_text(text, tmp_path):
    with raises(ValueError, "too large"):
        llm.load(write_folder(tmp_path, template="{{ (" + text + ") | length }}")).chat(user("hello"))
