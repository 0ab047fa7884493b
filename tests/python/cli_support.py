"""Running the command line in the test's own process."""

import json
import re

import pytest

from tensorkiln._cli import main


class CommandLine:
    def __init__(self, capsys):
        self.capsys = capsys

    def attempt(self, command, *more):
        """Its status, stdout and stderr. `command` is split at spaces, and `more` are not."""
        try:
            status = main([*command.split(), *more])
        except SystemExit as stop:
            status = stop.code
        return status, *self.capsys.readouterr()

    def __call__(self, command, *more):
        status, out, err = self.attempt(command, *more)
        assert (status, err) == (0, "")
        return out

    def json(self, command, *more, status=0):
        actual, out, err = self.attempt(command, *more, "--json")
        assert actual == status, err
        return json.loads(out, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))

    def error(self, command, *more, status=1):
        actual, _, err = self.attempt(command, *more)
        assert actual == status, err
        assert re.fullmatch(r"tensorkiln: error: .*\n", err), err
        return err
