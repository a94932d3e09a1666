"""The `msss` command, its config, and a run's folder."""

import sys

from msss.cli.commands import app
from msss.errors import InputError
from msss.runtime.scratch import unwind_on_signals

USER_MISTAKE = 2


def main() -> None:
    """Run the command line. A user's mistake gives one message and exit status 2."""
    unwind_on_signals()
    try:
        app(prog_name="msss")
    except InputError as error:
        print(f"msss: {error}", file=sys.stderr)
        sys.exit(USER_MISTAKE)
