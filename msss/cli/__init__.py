"""The `msss` command, its config, and a run's folder."""

import atexit
import gc
import sys

from msss.cli.commands import app
from msss.errors import InputError
from msss.runtime.scratch import unwind_on_signals

USER_MISTAKE = 2
_OBJECTS_A_COLLECTION = 100_000


def main() -> None:
    """Run the command line. A user's mistake gives one message and exit status 2."""
    unwind_on_signals()
    # Collecting the libraries' own objects, as they load and at exit, costs a short job a fifth.
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    atexit.register(gc.freeze)
    try:
        app(prog_name="msss")
    except InputError as error:
        print(f"msss: {error}", file=sys.stderr)
        sys.exit(USER_MISTAKE)
