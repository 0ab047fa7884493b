"""Benchmarks that time Tensorkiln beside its peers. Run them with `./dev bench`."""
