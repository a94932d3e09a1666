"""`msss update`: replace a model file by one with more scenes, and write their maps."""

import os
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from msss.data.times import spoken
from msss.errors import listing
from msss.io.inputs import Data, Inputs
from msss.io.remote.recent import reusing_files
from msss.mapping import stored
from msss.mapping.fill import fill_inputs
from msss.mapping.update import open_new, updated
from msss.predict.field import FittedField
from msss.predict.options import FilePath, OutputOptions
from msss.predict.write import Outcome
from msss.runtime.cache import digest
from msss.runtime.progress import shown


@shown()
@reusing_files()
def update_file(
    path: FilePath, data: Data, reading: Mapping[str, object], options: OutputOptions
) -> Outcome:
    """Add scenes to a saved model, and perhaps write their maps. Updates of one file take turns."""
    with FileLock(Path(tempfile.gettempdir(), f"msss-{digest(os.path.realpath(path))}.lock")):
        settings, old = stored.read_mapper(path)
        inputs = open_new(data, reading, settings, old)
        fitted = updated(old, inputs, settings)
        lines = [_in_words(old, fitted, inputs)]

        def save() -> None:
            if fitted is not old:
                stored.save(settings, fitted, path)
                lines.append(f"Wrote {path}")

        if options.out is None:
            save()
            return Outcome(None, "\n".join(lines), {}, inputs)
        part = _part(fitted, inputs)
        outcome = fill_inputs(inputs, options, lambda _: part, path, lambda _: save())
        return replace(outcome, text="\n".join([lines[0], outcome.text, *lines[1:]]))


def _part(fitted: FittedField, inputs: Inputs) -> FittedField:
    """Return the field as it is reported for some inputs' dates alone."""
    counts = fitted.fit.counts(inputs.timeline.labels) + inputs.undated
    return FittedField(fitted.fit, fitted.domain, inputs.description, counts, {}, inputs)


def _in_words(old: FittedField, fitted: FittedField, inputs: Inputs) -> str:
    before, after = old.fit.summaries, fitted.fit.summaries
    added = [date.time for date in inputs.dates if before.get(date.time) != after[date.time]]
    known = len(inputs.dates) - len(added)
    first, last = spoken([fitted.fit.times.labels[0], fitted.fit.times.labels[-1]])
    return (
        f"Added {listing(spoken(added), 4) if added else 'nothing'}"
        + f" ({known:,} of the dates given were in the model already)" * bool(known)
        + f". The model has {len(after):,} dates, {first} to {last}."
    )
