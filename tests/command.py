"""Running the `msss` command without starting a process."""

import sys

import pytest

from msss import cli


def in_process(monkeypatch, capsys):
    """Return a function that runs the command, and gives its status, stdout and stderr."""
    monkeypatch.setattr(cli, "unwind_on_signals", lambda: None)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["msss", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return call
