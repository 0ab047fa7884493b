"""Real inputs for trained models. What calibrates a model and what tests it have nothing in common."""

import sys
import wave
from collections.abc import Iterator, Sequence
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from bench.peers import Array

TEST_SENTENCES = (
    "The ferry was cancelled, so we spent the night in a guest house by the harbour.",
    "Please send me the invoice before Friday.",
    "Why does bread go stale faster in the fridge than on the counter?",
    "Interest rates rose by 0.25 points in March, the third increase in twelve months.",
    "She tuned the violin, waited for the hall to fall silent, and began to play.",
    "No, thanks.",
    "A glacier moves because the ice at its base deforms under the weight of the ice above.",
    "The patch fixes a race between the writer thread and the code that closes the socket.",
    "Take two tablets a day with food, and call your doctor if the rash has not gone within a week.",
    "I loved the first half of the film, but the ending made no sense at all!",
    "Our goalkeeper saved two penalties, and we still lost 3-2.",
    "The tenant shall return the keys on the last day of the lease, and leave the flat as it was found.",
    "Where can I buy a train ticket from Lisbon to Porto?",
    "Bees tell each other where the flowers are by dancing on the comb.",
    "My grandfather kept a diary for fifty years. Most entries give only the weather and the price of eggs, "
    "but now and then, between a frost and a thaw, he notes that somebody was born, or married, or left "
    "for Canada and was not heard from again.",
    "The council voted on Tuesday to close the old bridge to cars, after engineers found cracks in two of "
    "its five arches. Buses will be sent round by the ring road until the repairs are finished, which is not "
    "expected before next autumn.",
)
CALIBRATION_SENTENCES = (
    "Snow is forecast for the hills tonight, with rain nearer the coast.",
    "How many cups of rice do I need for six people?",
    "The museum's new wing holds maps, globes and instruments from the age of sail.",
    "Good morning!",
    "He missed the last bus and walked home along the canal, counting the locks.",
    "Sales fell by 8% in the second quarter, though the company still made a small profit.",
    "To reset the router, hold the button on the back for ten seconds until the light blinks.",
    "Volcanic soil is rich in minerals, which is why people go on farming the slopes of mountains that have "
    "buried their villages before. The harvests are certain, and the next eruption is not.",
)

# Files of the two packages that ship photographs.
_SKIMAGE, _SKLEARN = ("scikit-image", "skimage/data"), ("scikit-learn", "sklearn/datasets/images")
CALIBRATION_PHOTOGRAPHS = (
    (*_SKIMAGE, "astronaut.png"),
    (*_SKIMAGE, "coffee.png"),
    (*_SKIMAGE, "rocket.jpg"),
    (*_SKIMAGE, "coins.png"),
    (*_SKLEARN, "china.jpg"),
)
TEST_PHOTOGRAPHS = (
    (*_SKIMAGE, "chelsea.png"),
    (*_SKIMAGE, "motorcycle_left.png"),
    (*_SKIMAGE, "camera.png"),
    (*_SKLEARN, "flower.jpg"),
)

# Folders of Debian's pocketsphinx-testdata.
CALIBRATION_RECORDINGS = Path("/usr/share/pocketsphinx/test/data/cards")
TEST_RECORDINGS = CALIBRATION_RECORDINGS.with_name("librivox")
"""Five sentences of Sense and Sensibility, read by a LibriVox volunteer."""
SAMPLE_RATE = 16000


def crops(photographs: Sequence[tuple[str, ...]], count: int, height: int, width: int) -> Iterator[Array]:
    """`count` of each, as float32[1, 3, height, width] from 0 to 1: the widest view, then seeded parts."""
    from PIL import Image, ImageOps

    random = np.random.default_rng(0)
    for package, *file in photographs:
        whole = Image.open(str(distribution(package).locate_file(Path(*file)))).convert("RGB")
        for i in range(count):
            share = random.uniform(0.5, 0.9) if i else 1.0
            size = np.array(whole.size) * share
            corner = random.uniform(0, np.array(whole.size) - size)
            part = ImageOps.fit(whole.crop((*corner, *(corner + size))), (width, height))
            yield np.ascontiguousarray(np.asarray(part, np.float32).transpose(2, 0, 1)[None] / 255)


def recordings(folder: Path) -> Iterator[Array]:
    """From -1 to 1, at `SAMPLE_RATE`."""
    paths = sorted(folder.glob("*.wav"))
    if not paths:
        sys.exit(f"there are no recordings in {folder}: install Debian's pocketsphinx-testdata")
    for path in paths:
        with wave.open(str(path)) as file:
            yield np.frombuffer(file.readframes(file.getnframes()), "<i2").astype(np.float32) / 32768
