"""`partial_fit`: batches are compressed as they come, and solved for only when asked."""

from dataclasses import replace
from functools import cache
from typing import Any, Self

from ridgekit.backend import validation
from ridgekit.backend.arrays import Array, host, is_single
from ridgekit.data.rows import Rows
from ridgekit.estimators.base import LinearModel, Transaction, read_matrix
from ridgekit.exceptions import warn
from ridgekit.inference.posterior import Posterior
from ridgekit.model.penalty import Penalty, as_penalty
from ridgekit.model.problem import Problem
from ridgekit.model.solution import Solution
from ridgekit.solvers.compress import Compressed

_FITTED = {"coef_", "intercept_", "solver_", "n_iter_"}
_FITTED |= {"alpha_", "best_score_", "alpha_is_estimate_", "_posteriors"}


class Streaming(LinearModel):
    _stream: Compressed | None

    def _solve(self, problem: Problem) -> Solution:
        raise NotImplementedError

    def _penalty(self, p: int) -> Penalty:
        validation.require_flags(fit_intercept=self.fit_intercept, standardize=self.standardize)
        return as_penalty(self.penalty, p, bool(self.standardize))

    def _add_batch(self, X: Any, y: Any, sample_weight: Any) -> Self:
        with Transaction(self):
            fitted, first = self.__sklearn_is_fitted__(), "_stream" not in vars(self)
            X = validation.as_matrix(host(read_matrix(self, X, reset=not fitted)))
            y = validation.as_targets(y, X.shape[0])
            rows = Rows.of(X, y, validation.as_weights(sample_weight, X.shape[0], start=0))
            self._penalty(rows.p)
            if first:
                if fitted:
                    warn("partial_fit does not continue from fit: this batch starts a new model.")
                self._stream, self._single, self._y_ndim = None, is_single(X), y.ndim
            if self._stream and len(self._stream.y_origin) != rows.k:
                raise ValueError(
                    f"y has {rows.k} targets, but earlier batches had {len(self._stream.y_origin)}."
                )
            if rows.n:
                self._stream = self._stream.add(rows) if self._stream else Compressed.of(rows)
            kind: Any = type(self)
            self._stream_params = {name: getattr(self, name) for name in _parameters(kind)}
            for name in _FITTED:
                self.__dict__.pop(name, None)
        return self

    def __getattr__(self, name: str) -> Any:
        state = self.__dict__
        if name in _FITTED and "_stream" in state and "solver_" not in state:
            if (stream := self._stream) is None:
                raise ValueError("Every row so far has weight zero, so there is no model yet.")
            # The model is that of the last batch's parameters, whenever it is asked for.
            model: Any = object.__new__(type(self))
            vars(model).update(state | self._stream_params)
            if model.fit_intercept:
                data = stream.data()
            else:
                stream = stream.about(0 * stream.x_origin, 0 * stream.y_origin)
                data = replace(stream.rows(), fit_intercept=False)
            solution = model._solve(Problem(data, model._penalty(data.p)))
            intercept = solution.intercept + (stream.y_origin - stream.x_origin @ solution.coef)
            model._store(solution._replace(intercept=intercept))
            if "_posteriors" in vars(model):
                model._posteriors = [_shifted(one, stream.x_origin) for one in model._posteriors]
            # What the caller has set by hand stays.
            state.update({key: vars(model)[key] for key in _FITTED & vars(model).keys()} | state)
        return object.__getattribute__(self, name)


@cache
def _parameters(kind: Any) -> list[str]:
    # `get_params` inspects the signature at each call, which takes longer than a small batch.
    return kind._get_param_names()


def _shifted(posterior: Posterior, origin: Array) -> Posterior:
    """Return the posterior for rows that still have their origin."""
    spectrum = posterior.spectrum
    centre = replace(
        spectrum.centre,
        x_origin=origin,
        x_offset=spectrum.centre.x_origin + spectrum.centre.x_offset,
    )
    return replace(posterior, spectrum=replace(spectrum, centre=centre))
