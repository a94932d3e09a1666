"""How long jobs tell the command line where they are."""

from collections.abc import Callable

#: Called once a step with the stage's name and, where it is known, its number of steps.
Progress = Callable[..., None]


def quiet(stage: str, total: int | None = None) -> None:
    """Show no progress."""
