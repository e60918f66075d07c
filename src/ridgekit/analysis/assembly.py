"""From inputs to findings: weighing the terms, choosing alpha, and fitting each part."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ridgekit.analysis.bounding import pinned
from ridgekit.analysis.choosing import Chosen, choose, sorting_target
from ridgekit.analysis.covariance import Decomposed, Live
from ridgekit.analysis.findings import Findings, Training
from ridgekit.analysis.inputs import Inputs
from ridgekit.analysis.notes import notes
from ridgekit.analysis.parts import Part
from ridgekit.analysis.request import Request
from ridgekit.analysis.response import Choice, Response, categories
from ridgekit.analysis.weighing import has_one_alpha, weighed
from ridgekit.backend.arrays import Array
from ridgekit.data.base import Fingerprint
from ridgekit.data.centre import Centre
from ridgekit.data.cross_products import cross_products
from ridgekit.tables.encoding import Column, Encoder
from ridgekit.terms.layout import SHARED, Layout


def findings_of(inputs: Inputs, request: Request) -> Findings:
    layout, count = inputs.layout, len(inputs.targets)
    names = inputs.encoder.names if request.prior is not None or request.bounds is not None else []
    offset, limits = request.offset(names, layout.is_free), request.limits(names)
    given = request.term_alphas(layout, inputs.names)
    alphas, is_single = request.alphas(count), has_one_alpha(given[:, layout.is_penalised])
    if is_single and layout.is_penalised.any():
        alphas = None if np.isnan(given[:, layout.lead]).any() else given[:, layout.lead]
    with inputs.parts[0].solver.data.threads():
        orders = (sorting_target(part) for part in inputs.parts if not part.groups)
        order = next((j for j in orders if j is not None), None)
        parts = [part if offset is None else part.less(offset) for part in inputs.parts]
        if (
            not is_single
            or (alphas is None and request.alpha is not None)
            or _is_large(inputs, alphas)
        ):
            parts = [one for part in parts for one in weighed(part, layout, given[part.targets])]
            alphas = np.zeros(count)  # For a target whose every term is free.
        is_sorted, chosen = order is not None, []
        for part in parts:
            own = None if alphas is None or part.ratios else alphas[part.targets]
            chosen.append(choose(inputs, part, own, request, is_sorted))
        result = analyse(inputs, parts, chosen, is_sorted, limits)
    named = request.criterion if request.alpha is None and request.cv is None else None
    result.remarks, result.request = [*inputs.notes, *notes(inputs, named, order)], request
    return result


def _is_large(inputs: Inputs, alphas: Array | None) -> bool:
    """A lone category is weighed too if it is large, since that needs no decomposition."""
    layout = inputs.layout
    is_lone = layout.names[layout.lead] != SHARED and layout.is_penalised[layout.lead]
    return alphas is None and inputs.encoder.is_sparse and bool(is_lone)


def analyse(
    inputs: Inputs,
    parts: list[Part],
    chosen: list[Chosen],
    is_sorted: bool,
    limits: Array | None = None,
) -> Findings:
    """Fit each part at its chosen penalties."""
    responses, training = dict[int, Response](), []
    for part, (choices, score) in zip(parts, chosen, strict=True):
        responses.update(zip(part.targets, _responses(inputs, part, choices, limits), strict=True))
        fingerprint = None if inputs.is_own else Fingerprint(part.solver.data)
        training.append(Training(part, fingerprint, inputs.unit, is_sorted, score))
    longest = max(parts, key=lambda part: part.solver.data.n)
    centre = _centre(longest)
    return Findings(
        [responses[j] for j in range(len(responses))],
        _with_means(inputs.encoder, centre.x_origin + centre.x_offset),
        inputs.layout,
        rows=inputs.data.n,
        unpenalized=inputs.unpenalized,
        standardize=inputs.shape.standardize,
        array_width=inputs.array_width,
        dtype=np.dtype(longest.solver.data.dtype).name,
        formula=inputs.shape.formula.text if inputs.shape.formula else None,
        is_bounded=limits is not None,
        training=training,
        inputs=inputs,
    )


def _responses(
    inputs: Inputs, part: Part, choices: list[Choice], limits: Array | None
) -> Iterator[Response]:
    alphas, layout = np.array([choice.alpha for choice in choices]), inputs.layout
    whole = Decomposed(part, float(alphas.min()))
    if not (part.ratios and inputs.is_own):
        # The caller's array may change, and files may go.
        _ = whole.spectrum, whole.spread
    solution, levels = part.solve(alphas), categories(inputs.encoder)
    is_estimate = not part.solver.is_exact_at(float(alphas.min()))
    for j, choice in enumerate(choices):
        coef, intercept, held = solution.coef[:, j], float(solution.intercept[j]), None
        coef = coef if part.offset is None else coef + part.offset
        if limits is not None and (held := pinned(part.target(j), choice.alpha, coef, limits)):
            again = held.solve(alphas[j : j + 1])
            coef, intercept = np.clip(again.coef[:, 0] + held.offset, *limits), again.intercept[0]
        is_dependent = choice.is_series or bool(part.groups and not inputs.predicts_by_group)
        choice = choice._replace(is_estimate=is_estimate)
        covariance = Live(whole, j, choice, is_dependent, held)
        if not inputs.is_own and (part.ratios or held):
            _ = covariance.typical, covariance.quality
        own = part.ratios.at(choice.alpha) if part.ratios else _everywhere(choice.alpha, layout)
        at_bound = () if limits is None else np.flatnonzero((coef == limits).any(axis=0)).tolist()
        model = coef, float(intercept), own, levels, covariance, part.offset, tuple(at_bound)
        yield Response(inputs.targets[part.targets[j]], choice, *model)


def _everywhere(alpha: float, layout: Layout) -> Array:
    return np.where(layout.is_penalised, alpha, 0.0)


def _centre(part: Part) -> Centre:
    solver = part.solver
    if not part.ratios or solver.data.is_wide:
        return solver.spectrum(np.inf).centre
    has_products = solver.data.products or not solver.data.in_memory
    return cross_products(solver.data).centre if has_products else solver.problem.design.centre


def _with_means(encoder: Encoder, means: Array) -> Encoder:
    """Record the mean of every numeric column, in case it has gaps at prediction."""
    blocks = tuple(
        map(_with_mean, encoder.blocks, means[encoder.starts[:-1]].tolist(), strict=True)
    )
    return Encoder(blocks) if not encoder.derived else _with_blocks(encoder, blocks)


def _with_blocks(encoder: Encoder, blocks: tuple[Any, ...]) -> Encoder:
    own = {block.name: block for block in blocks if isinstance(block, Column)}
    return Encoder(tuple(own.get(column.name, column) for column in encoder.columns), blocks)


def _with_mean(block: Any, mean: float) -> Any:
    if not isinstance(block, Column) or block.has_missing or block.levels:
        return block
    return Column(block.name, block.kind, mean=mean, reading=block.reading, span=block.span)
