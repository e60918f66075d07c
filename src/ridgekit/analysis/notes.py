"""What a fit found out about its table, in sentences."""

import numpy as np

from ridgekit.analysis.inputs import Inputs
from ridgekit.analysis.parts import Part
from ridgekit.analysis.response import Response
from ridgekit.backend.arrays import Array
from ridgekit.inference.aliases import aliased
from ridgekit.solvers.base import Wanted
from ridgekit.tables.encoding import Encoder
from ridgekit.terms.blocks import Crossing

_MOST_NAMES, _MOST_LEVELS = 12, 3


def notes(inputs: Inputs, criterion: str | None, order: int | None) -> list[str]:
    """`criterion` is the one that was asked for, and `order` the target that sorts the rows."""
    found = []
    if order is not None:
        found.append(
            f"The rows are sorted by {inputs.names[order]!r}, so their order was not taken for "
            "that of a time series."
        )
    for part in inputs.parts:
        if inputs.has_groups and not part.groups:
            found.append("All the rows are in one group, so the groups were not used.")
        if part.groups and criterion and not inputs.predicts_by_group:
            found.append(
                f"criterion={criterion!r} takes the rows as independent. With no criterion, "
                "alpha is chosen on folds that keep the groups together."
            )
    return found


def alias_notes(part: Part, response: Response, encoder: Encoder) -> list[str]:
    """An interaction adds up to its main effects by design, so it is not named."""
    spectrum, spread, levels = (
        part.solver.spectrum(np.inf, Wanted.COLUMNS),
        response.spread,
        response.levels,
    )
    if spectrum.reduction:
        # A large model's spectrum is that of its penalised columns.
        spread = spread * ~part.solver.penalty.free_columns
        levels = [some for some in levels if spread[some].any()]
    crossed = [span for block, span in encoder.compounds if isinstance(block, Crossing)]
    return [
        f"These columns are exact combinations of each other: {_names(encoder, some)}. "
        "Only the penalty splits their effects."
        for some in aliased(spectrum, spread, levels)
        if len(some) > 1 and not any(np.isin(some, np.r_[span]).any() for span in crossed)
    ]


def _names(encoder: Encoder, columns: Array) -> str:
    """Name the terms, or a whole category if more than a few of its levels are among them."""
    owners: Array = np.searchsorted(encoder.starts, columns, "right") - 1
    counts, names = np.bincount(owners), dict[str, None]()
    for owner, column in zip(owners.tolist(), columns.tolist(), strict=True):
        predictor = encoder.blocks[owner]
        is_whole = counts[owner] > min(_MOST_LEVELS, (predictor.width - 1) // 2)
        names[predictor.name if predictor.levels and is_whole else encoder.names[column]] = None
    more = f" and {len(names) - _MOST_NAMES:,} more" * (len(names) > _MOST_NAMES)
    return ", ".join(list(names)[:_MOST_NAMES]) + more
