"""Applying a fit to new rows, a batch at a time."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ridgekit.analysis.answering.combinations import Combinations
from ridgekit.analysis.arguments import is_named
from ridgekit.analysis.findings import Findings
from ridgekit.analysis.inputs import array_names
from ridgekit.backend import validation
from ridgekit.backend.arrays import Array
from ridgekit.exceptions import warn
from ridgekit.inference.deletion import Deletion
from ridgekit.inference.posterior import t_quantile
from ridgekit.model.solution import predict
from ridgekit.tables import matching
from ridgekit.tables.encoding import Encoded
from ridgekit.tables.options import ReadOptions
from ridgekit.tables.sources import is_table


@dataclass(eq=False)
class Predictor:
    """Predictions, and intervals too if there is a `level`."""

    fit: Findings
    level: float | None = None
    method: str = "normal"
    of: str = "observation"

    def __post_init__(self) -> None:
        validation.require_choice(self.method, "method", ("normal", "jackknife+"))
        validation.require_choice(self.of, "of", ("observation", "mean"))
        if self.of == "mean" and self.method != "normal":
            raise ValueError("The jackknife+ gives limits for an observation, not for the mean.")
        if self.level is not None:
            # Refuse now what a saved model cannot do.
            _ = self.fit.responses[0].posterior if self.method == "normal" else self._deletions

    def match(
        self, data: Any, reading: dict[str, Any], carried: Iterable[str] = ()
    ) -> matching.Matched:
        options = ReadOptions.of(reading).after(self.fit.missing, self.fit.reading)
        return matching.Matched.of(data, self.fit.encoder, options, carried)

    def collect(self, data: Any, reading: dict[str, Any], weights: Any = None) -> Array:
        """Return the predictions, or the limits, for all of `data`."""
        if weights is not None:
            weights = validation.as_real(weights, "weights").astype(np.float64)
            validation.refuse_any(~(weights > 0), "weights", "is not positive")
        if isinstance(rows := self._prepared(data, reading), Encoded):
            result, surprises = self._collected([rows], weights)
        else:
            scanned = rows.scan(lambda pairs: self._collected((one for _, one in pairs), weights))
            result, surprises = scanned[0]
        for note in matching.describe(surprises):
            warn(note)
        return result[:, 0] if len(self.fit.responses) == 1 else result

    def _collected(self, batches: Iterable[Encoded], weights: Any) -> tuple[Array, Any]:
        results, start, surprises = [], 0, Counter[tuple[str, str | None]]()
        for encoded in batches:
            stop = start + encoded.X.shape[0]
            some = 1.0 if weights is None else weights[start:stop] if weights.ndim else weights
            if np.ndim(some) and np.shape(some) != (stop - start,):
                raise ValueError("weights must be a number, or have one value for each row.")
            values = self.values(encoded, some)
            results.append(values[..., 0] if self.level is None else values[..., 1:])
            start, surprises = stop, surprises + encoded.surprises
        if np.ndim(weights):
            validation.require_length(weights, "weights", start)
        return np.concatenate(results).astype(self.fit.dtype, copy=False), surprises

    def _prepared(self, data: Any, reading: dict[str, Any]) -> Encoded | matching.Matched:
        if hasattr(data, "iloc") and data.ndim == 1 and is_named(data.index):
            data = data.to_dict()  # One row of a pandas frame.
        if not is_table(data):
            X = data if validation.is_sparse(data) else validation.as_real(data, "data")
            X = validation.as_matrix(X, "data")
            encoder = self.fit.encoder
            names = [column.name for column in encoder.columns]
            if X.shape[1] == self.fit.array_width != len(names):
                places = {name: place for place, name in enumerate(array_names(X.shape[1]))}
                X = X[:, [places[name] for name in names]]
            if X.shape[1] != len(names):
                raise ValueError(
                    f"data has {X.shape[1]} columns, but the model was fitted on {len(names)}."
                )
            if validation.is_sparse(X) and encoder.derived:
                raise ValueError("A model with a formula or curves needs a table, not sparse data.")
            if validation.is_sparse(X) or (encoder.is_plain and not np.isnan(X.sum())):
                return Encoded(X, {}, Counter())
            numbers = [column.name for column in encoder.columns if not column.has_levels]
            data, reading = dict(zip(names, X.T, strict=True)), {"numeric": numbers, **reading}
        return self.match(data, reading)

    def values(self, encoded: Encoded, weights: Array = 1.0) -> Array:
        """Return each row's and target's prediction, then any limits, with shape (n, k, 1 or 3)."""
        values = self._transformed(encoded, np.inf if self.of == "mean" else weights)
        for j, response in enumerate(self.fit.responses):
            if response.target.functions:
                values[:, j] = response.target.invert(values[:, j])
        return values

    def _transformed(self, encoded: Encoded, weights: Array) -> Array:
        fitted = predict(encoded.X, *self._model)
        if self.level is None:
            return fitted[:, :, None]
        result = np.repeat(fitted[:, :, None], 3, axis=2)
        weights = np.broadcast_to(weights, len(fitted))
        for j, response in enumerate(self.fit.responses):
            extra = np.zeros(len(fitted))
            for block, values in encoded.unseen.items():
                extra[values != 0] += self._level_variance(j, block) * values[values != 0] ** 2
            if self.method == "normal":
                half = response.half_width(encoded.X, self.level, weights, extra)
                if self.of == "mean":
                    half *= self._sums[j].widening(encoded.X, self.level)
                result[:, j, 1:] += half[:, None] * [-1, 1]
            else:
                limits = self._deletions[j].jackknife_plus(encoded.X, self.level, weights)
                widening = t_quantile(self.level, np.inf) * np.sqrt(extra)[:, None]
                widened = np.hypot(limits, widening) * [-1, 1]
                result[:, j, 1:] += np.where(widening > 0, widened, limits)
        return result

    @cached_property
    def _model(self) -> tuple[Array, Array]:
        responses = self.fit.responses
        return np.array([r.coef for r in responses]).T, np.array([r.intercept for r in responses])

    @cached_property
    def _sums(self) -> list[Combinations]:
        return [Combinations(self.fit, j) for j in range(len(self.fit.responses))]

    @cached_property
    def _deletions(self) -> list[Deletion]:
        return [target.deletion("The jackknife+") for target in self.fit.trained("The jackknife+")]

    def _level_variance(self, j: int, block: int) -> float:
        """An unseen level's effect has the prior's variance, or that of the unpenalised levels."""
        response, (start, stop) = self.fit.responses[j], self.fit.encoder.starts[block : block + 2]
        is_least_squares = (
            not response.alphas[self.fit.layout.term_of[start]] and response.alphas.any()
        )
        if self.fit.layout.is_free[start] or is_least_squares:
            return float(response.coef[start:stop].var())
        return response.quality.prior_variance / response.posterior.spectrum.scale[start] ** 2
