"""One compile for every shape, beside a compile for just the shape that is run."""

from functools import partial

from bench import corpus, models, options, timing
from bench.peers import load_tensorkiln
from bench.table import Table


def main(argv: list[str]) -> None:
    parser = options.parser("shapes", __doc__, timing.ROUNDS, ("minilm", "bert_base"))
    parser.add_argument("--lengths", nargs="+", type=options.positive, default=[17, 128, 384])
    given = parser.parse_args(argv)
    if not set(given.names) <= set(corpus.SYMBOLIC):
        parser.error(f"the models with symbolic shapes are {', '.join(corpus.SYMBOLIC)}")
    options.start(given)
    table = Table(["model".ljust(20), "length", "fixed, ms", "symbolic, ms", "cost of symbols"])
    for name in given.names:
        for length in given.lengths:
            model = corpus.load(name, given.models_dir, length=length)
            shapes = {port: array.shape for port, array in model.inputs.items()}
            loaders: dict[str, models.Loader] = {
                "fixed": partial(load_tensorkiln, shapes=shapes),
                "symbolic": load_tensorkiln,
            }
            timings = models.measure(model, loaders, given.threads, given.rounds).timings
            times = [f"{timings.seconds(kind) * 1e3:.2f}" for kind in loaders]
            table.add([name, str(length), *times, f"{timings.speedup('fixed', over='symbolic') - 1:+.1%}"])
