"""Other packages, used as their manuals show: `python uses.py NAME RESULTS.npz`.

Nothing here knows Tensorkiln. Each function loads a model, and gives a call whose results are arrays.
"""

import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np

SENTENCES = [
    f"Sentence {k} is about {'the weather in spring, ' * (k % 5)}and little else." for k in range(32)
]
MINILM = "Xenova/all-MiniLM-L6-v2"


def speech(seconds):
    """A buzz whose pitch and loudness wander, at 16 kHz."""
    t = np.arange(16000 * seconds) / 16000
    phase = 2 * np.pi * np.cumsum(140 + 30 * np.sin(5 * t)) / 16000
    return (sum(np.sin(k * phase) / k for k in range(1, 20)) * np.sin(7 * t) ** 2 / 5).astype(np.float32)


def exported(kind, name):
    """Optimum's export of a model, which is made once."""
    folder = Path(sys.prefix, "exports", name)
    if not folder.exists():
        draft = folder.with_name("draft")
        kind.from_pretrained(name, export=True).save_pretrained(draft)
        draft.rename(folder)
    return kind.from_pretrained(folder)


def fastembed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(MINILM, PoolingType.MEAN, True, ModelSource(hf=MINILM), dim=384)
    model = TextEmbedding(MINILM, cache_dir=str(Path(sys.prefix, "exports")))
    return lambda: [np.stack(list(model.embed(SENTENCES)))]


def magika():
    import magika

    model = magika.Magika()
    files = [Path(__file__).read_bytes(), Path(sys.executable).read_bytes(), "\n".join(SENTENCES).encode()]

    def call():
        results = list(map(model.identify_bytes, files))
        return [[str(r.output.label) for r in results], [r.score for r in results]]

    return call


def rapidocr():
    import cv2
    import rapidocr

    page = np.full((400, 900, 3), 255, np.uint8)
    for k, line in enumerate(["The quick brown fox", "jumps over 13 lazy dogs", "Invoice No. 40721"]):
        cv2.putText(page, line, (30, 90 + 110 * k), cv2.FONT_HERSHEY_SIMPLEX, 1.8, (0, 0, 0), 3)
    engine = rapidocr.RapidOCR()
    return lambda: [(result := engine(page)).txts, result.scores, result.boxes]


def piper():
    import piper
    from huggingface_hub import hf_hub_download

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = piper.PiperVoice.load(
        *(hf_hub_download("rhasspy/piper-voices", name + end) for end in ("", ".json"))
    )
    without_noise = piper.SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda: [part.audio_float_array for part in voice.synthesize(SENTENCES[3], without_noise)]


def silero_vad():
    import silero_vad
    import torch

    model, audio = silero_vad.load_silero_vad(onnx=True), torch.from_numpy(speech(10))
    return lambda: [model.audio_forward(audio, 16000).numpy()]


def sentence_transformers():
    from huggingface_hub import snapshot_download
    from sentence_transformers import SentenceTransformer

    folder = snapshot_download(MINILM, allow_patterns=["*.json", "*.txt", "onnx/model.onnx"])
    model = SentenceTransformer(folder, backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"})
    return lambda: [model.encode(SENTENCES)]


def optimum_encoder():
    from optimum.onnxruntime import ORTModelForSequenceClassification
    from transformers import AutoTokenizer

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = exported(ORTModelForSequenceClassification, name)
    tokens = AutoTokenizer.from_pretrained(name)(SENTENCES[:8], padding=True, return_tensors="pt")
    return lambda: [model(**tokens).logits.numpy()]


def optimum_decoder():
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    name = "distilbert/distilgpt2"
    model = exported(ORTModelForCausalLM, name)
    tokens = AutoTokenizer.from_pretrained(name)(SENTENCES[2], return_tensors="pt")
    return lambda: [model.generate(**tokens, max_new_tokens=30, do_sample=False).numpy()]


def optimum_whisper():
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoProcessor

    name = "openai/whisper-tiny"
    model = exported(ORTModelForSpeechSeq2Seq, name)
    features = AutoProcessor.from_pretrained(name)(speech(5), sampling_rate=16000, return_tensors="pt")
    return lambda: [model.generate(**features, max_new_tokens=20, language="en").numpy()]


def main(name, path):
    call = globals()[name]()
    results = call()
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    first = {"first_result": time.time(), "peak_bytes": int(status["VmHWM"].split()[0]) * 1024}
    seconds = []
    for _ in range(int(os.environ.get("TIMED_CALLS", "1"))):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    session = sys.modules["onnxruntime"].InferenceSession.__module__
    np.savez(path, *results, **first, seconds=statistics.median(seconds), session=session)


if __name__ == "__main__":
    main(*sys.argv[1:])
