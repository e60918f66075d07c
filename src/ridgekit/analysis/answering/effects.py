"""One variable's effect: its levels, or its curve or line along its values."""

import numpy as np

from ridgekit.analysis.answering.combinations import Combinations
from ridgekit.backend import validation
from ridgekit.backend.arrays import Array
from ridgekit.exceptions import Undefined
from ridgekit.tables.encoding import Block, Encoder, Values, Writer
from ridgekit.tables.names import Header
from ridgekit.terms.blocks import Curve, Factor, Product

Spans = list[tuple[Block, slice]]
_POINTS = 100


def blocks_of(encoder: Encoder, name: str) -> Spans:
    """Return a variable's own blocks, or an interaction's. A curve's name is its variable's."""
    variables = {block.name: block.variables for block in encoder.blocks}
    variables |= {own[0]: own for own in variables.values() if len(own) == 1}
    header = Header(list(variables), "The model", None, "effect")
    if len(own := variables[name := header.spelling(header.numbered(name))]) == 1:
        return [pair for pair in encoder.spans() if pair[0].variables == own]
    spans = [pair for pair in encoder.spans() if pair[0].name == name]
    if not spans[0][0].has_levels:
        raise Undefined(f"{name!r} is a product of numbers. Its slope is in to_frame().")
    return spans


def effect_of(sums: Combinations, name: str, level: float) -> dict[str, Array]:
    """Debiased limits are widened where need be to take in the effect, which is shrunk."""
    response, spans, level = (
        sums.response,
        blocks_of(sums.fit.encoder, name),
        validation.as_level(level),
    )
    block, span = spans[0]
    if block.has_levels:
        value, effect = np.array(block.labels, object), response.coef[span]
        seen = (response.spread[span] > 0) & (block.kind == "category")
        mean = effect[seen].mean() if seen.any() else 0.0
        effect, columns = effect - mean, sums.errors.columns(level)
        shift = mean * (sums.errors.kind == "posterior")
        lower, upper = (columns[end][1:][span] - shift for end in ("lower", "upper"))
    else:
        value, rows = _along(sums, spans)
        effect, lower, upper = rows @ response.coef, value * np.nan, value * np.nan
        if response.has_covariance:
            columns = sums.estimates(np.pad(rows, ((0, 0), (1, 0))), is_curve=True).columns(level)
            lower, upper = columns["lower"], columns["upper"]
    if block.kind == "date":
        value = np.round(value * 86400).astype("datetime64[s]")
    lower, upper = np.minimum(lower, effect), np.maximum(upper, effect)
    return {"value": value, "effect": effect, "lower": lower, "upper": upper}


def _along(sums: Combinations, spans: Spans) -> tuple[Array, Array]:
    """Return values of a number, and the centred rows of the design that they give."""
    block, span = max(spans, key=lambda pair: isinstance(pair[0], Curve))
    ends = (
        np.array(block.knots)[[0, -1]] if isinstance(block, Curve) else sums.fit.ends[:, span.start]
    )
    factor = block.numbers[0] if isinstance(block, Product) else Factor(block.name)
    value = factor.invert(np.linspace(ends[0], ends[1], 2 if block.kind == "boolean" else _POINTS))
    width, spectrum = sums.fit.encoder.width, sums.response.spectrum
    writer, means = Writer(len(value), width, False, None), np.zeros(width)
    for block, span in spans:
        block.write(Values({factor.column: value}, None), writer, span.start)
        means[span.start], own = block.mean, slice(span.start, span.stop - block.has_missing)
        if spectrum:
            means[own] = (spectrum.centre.x_origin + spectrum.centre.x_offset)[own]
    return value, writer.design() - means
