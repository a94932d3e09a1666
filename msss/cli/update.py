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
from msss.mapping import model_file
from msss.mapping.bands.fitted import FittedBands, first_of
from msss.mapping.bands.jobs import with_scenes
from msss.mapping.fill import fill_bands, fill_inputs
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
        settings, old = model_file.read_mapper(path)
        fitted, inputs = with_scenes(old, data, reading, settings)
        first = next(iter(inputs.values()))
        lines = [_in_words(first_of(old), first_of(fitted), first)]
        fields = fitted.fields if isinstance(fitted, FittedBands) else {"": fitted}

        def save() -> None:
            if fitted is not old:
                model_file.save(settings, fitted, path)
                lines.append(f"Wrote {path}")

        def part(name: str) -> FittedField:
            return _part(fields[name], inputs[name])

        if options.out is None:
            save()
            return Outcome(None, "\n".join(lines), {}, first)
        if isinstance(fitted, FittedBands):
            options = replace(options, draw_seed=first_of(fitted).seed)
            outcome = fill_bands(fitted.bands, inputs, options, part, path, save)
        else:
            outcome = fill_inputs(first, options, lambda _: part(""), path, lambda _: save())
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
