"""The guard against pooling what is not one field."""

import math
from collections import defaultdict
from collections.abc import Sequence

from msss.io.opening.opener import OpenedInput
from msss.io.opening.sources import Numbered, stated_traits
from msss.io.pooling.grids import Overlaps, compare_grids
from msss.io.pooling.rows import Lists, compare_rows, refuse_mixed_quantities
from msss.io.timeline import TimeStep

#: A window of so many minutes pools everything, on purpose.
POOL_ALL_MINUTES = 1e9
# Of a series with more pixels to compare, only some dates are.
_PIXELS = 20_000_000


def refuse_unless_one_field(
    steps: Sequence[TimeStep], opened: Sequence[OpenedInput], numbered: Numbered
) -> None:
    """Refuse steps or rows that give clearly different values at one place and time.

    Those of different sources are told apart, and so are not compared.
    """
    times = {step.time for step in steps} - {""}
    only = times.pop() if len(times) == 1 else ""
    sensors = [stated_traits(item.steps[0].scene) for item in opened]
    if len(numbered.sources) > 1:
        sensors = [
            (*numbered.sources[number].traits,) if isinstance(number, int) else ()
            for number in numbered.numbers
        ]
    moments: dict[tuple, list[TimeStep]] = defaultdict(list)
    for step in steps:
        is_list = len(step.scene.field.grid.dims) == 1
        moments[is_list, step.time or only, sensors[step.input]].append(step)

    by_grids: dict[tuple, list[list[TimeStep]]] = defaultdict(list)
    lists: Lists = defaultdict(list)
    for number, ((is_list, *_), members) in enumerate(moments.items()):
        if is_list:
            for step in members if len(members) > 1 or not members[0].scene.field.time_dim else ():
                lists[step.scene].append((number, step))
        elif len(members) > 1:
            by_grids[tuple(step.scene.locator for step in members)].append(members)
    overlaps = Overlaps()
    for repeats in by_grids.values():
        pixels = sum(step.size for members in repeats for step in members)
        for members in repeats[:: math.ceil(pixels / _PIXELS)]:
            compare_grids(members, opened, overlaps, numbered.numbers)
    refuse_mixed_quantities(scene.field for scene in lists)
    compare_rows(lists, opened, numbered.numbers)
