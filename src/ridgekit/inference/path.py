"""The ridge path: every penalty's model and statistics, from one decomposition."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ridgekit.backend import validation
from ridgekit.backend.arrays import Array, host, is_dask
from ridgekit.backend.memory import require_memory
from ridgekit.data.base import Fingerprint
from ridgekit.data.cluster import as_row_blocks
from ridgekit.exceptions import Undefined
from ridgekit.inference.bias_variance import BiasVariance, along_path
from ridgekit.inference.deletion import Deletion
from ridgekit.inference.functionals import Noise
from ridgekit.inference.posterior import Posterior
from ridgekit.model import shrinkage
from ridgekit.model.problem import as_problem
from ridgekit.model.solution import predict
from ridgekit.model.spectrum import Spectrum
from ridgekit.selection.criteria import CRITERIA
from ridgekit.selection.rules import alpha_for_df, alpha_for_fraction
from ridgekit.selection.tuning import Tuning, may_leak, scores, tune
from ridgekit.solvers.base import Wanted
from ridgekit.solvers.chooser import AutoSolver
from ridgekit.solvers.held_out.leave_one_out import LeaveOneOut


def ridge_path(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    penalty: Any = None,
) -> RidgePath:
    """Decompose the problem of minimising Σw(y - b - x'β)² + alpha·‖β‖², for every alpha.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, p)
    y : array of shape (n,) or (n, k)
    sample_weight : array of shape (n,), optional
        Precision weights. A row of weight zero is left out.
    fit_intercept : bool
        Whether to fit the unpenalised intercept b.
    standardize : bool
        Penalise columns as if divided by their weighted standard deviation.
    penalty : array of shape (p,) or (p, p), optional
        A factor for each column's penalty, with 0 for none, or a positive semi-definite
        matrix P for the penalty alpha·β'Pβ.
    """
    X = as_row_blocks(X) if is_dask(X) else validation.as_matrix(host(X))
    problem, y_ndim = as_problem(X, y, sample_weight, fit_intercept, standardize, penalty)
    return RidgePath(AutoSolver(problem), y_ndim == 1)


class RidgePath:
    """The result of `ridge_path`.

    Wherever `alpha` is an array, the result gains a leading axis. Zero and infinity are valid.
    The path refers to X and y without copying them, and refuses to read them once they change.
    """

    def __init__(self, solver: AutoSolver, one_target: bool, offset: Array = None) -> None:
        # The solver's targets are less X @ offset, the coefficients that it shrinks toward.
        self._offset = offset
        self._solver, self._data, self._one_target = solver, solver.data, one_target
        with self._data.threads():
            self._spectrum = solver.spectrum(0.0, Wanted.PATH)
        self._fingerprint, self._dtype = Fingerprint(self._data), self._data.dtype

    def __repr__(self) -> str:
        rank = "estimated" if self.is_estimate else f"rank {self.rank}"
        return f"<RidgePath: {self._spectrum.n} rows, {len(self._spectrum.scale)} columns, {rank}>"

    @property
    def is_estimate(self) -> bool:
        """True for sparse data too large to decompose.

        Coefficients are then iterated to full accuracy, `df`, `score` and `select` are
        randomised estimates, and the rest is unavailable.
        """
        return self._spectrum.is_estimate

    @property
    def rank(self) -> int:
        """The rank r of the centred design."""
        return self._exact.rank

    @property
    def singular_values(self) -> Array:
        """The r positive singular values d of the centred, weighted, scaled design, descending."""
        return self._exact.d.astype(self._dtype)

    @property
    def directions(self) -> Array:
        """The principal directions of the scaled design, V', with shape (r, p)."""
        spectrum = self._directed
        return (spectrum.expand(spectrum.V).T * spectrum.scale).astype(self._dtype)

    @property
    def explained_variance(self) -> Array:
        """The variance of the scaled design along each direction, d²/(n - 1)."""
        return (self._exact.d**2 / max(self._data.n - 1, 1)).astype(self._dtype)

    def coef(self, alpha: Any) -> Array:
        """Return the coefficients in the original units, with shape (p,) or (k, p)."""
        coef = self._coef(_alphas(alpha)).swapaxes(1, 2)
        return self._shaped(alpha, coef if self._offset is None else coef + self._offset, targets=1)

    def intercept(self, alpha: Any) -> Array:
        """Return the intercept: a number, or one per target."""
        intercept = self._spectrum.centre.intercept(self._coef(_alphas(alpha)))
        return self._shaped(alpha, intercept, targets=1)

    def predict(self, X: Any, alpha: Any) -> Array:
        """Return predictions for the rows of X, with shape (n,) or (n, k)."""
        X = validation.as_matrix(host(X))
        fitted = self._predict(X, self._coef(_alphas(alpha)))
        if self._offset is not None:
            fitted += predict(X, self._offset[:, None], 0.0)
        return self._shaped(alpha, fitted, targets=2)

    def shrinkage(self, alpha: Any) -> Array:
        """Return d²/(d² + alpha), the share of each direction that is kept, with shape (r,)."""
        return self._shaped(alpha, shrinkage.kept(self._exact.d, _alphas(alpha)).T)

    def df(self, alpha: Any) -> Array:
        """Return the effective degrees of freedom. The free parameters are not counted."""
        solver, alphas = self._checked(self.is_estimate), _alphas(alpha)
        return self._shaped(alpha, solver.spectrum(alphas.min()).df(alphas))

    def leverage(self, alpha: Any) -> Array:
        """Return the diagonal of the hat matrix, intercept included, with shape (n,)."""
        rows, alphas = self._checked().data.at_hand("Leverage"), _alphas(alpha)
        leverage = np.zeros((rows.X.shape[0], len(alphas)))
        held_out = LeaveOneOut(self._solver, self._exact)
        leverage[rows.numbers(slice(None))] = held_out.leverage(alphas)
        return self._shaped(alpha, leverage.T)

    def loo_residuals(self, alpha: Any) -> Array:
        """Return y less its prediction from the other rows, with shape (n,) or (n, k)."""
        rows, alphas = self._checked().data.at_hand("loo_residuals"), _alphas(alpha)
        residuals = LeaveOneOut(self._solver, self._exact).residuals(alphas).swapaxes(0, 1)
        if rows.index is not None:
            # The model has never seen a row of weight zero.
            used, residuals = residuals, np.empty((len(alphas), *rows.Y.shape))
            unused = np.setdiff1d(np.arange(len(rows.Y)), rows.index)
            residuals[:, rows.index] = used
            fitted = self._predict(rows.X[unused], self._spectrum.coef_path(alphas), check=False)
            residuals[:, unused] = rows.Y[unused] - fitted
        return self._shaped(alpha, residuals, targets=2)

    def score(self, alpha: Any, criterion: str = "loo", *, per_target: bool = False) -> Array:
        """Return the criterion, averaged over targets unless `per_target`. Lower is better.

        `criterion` is "loo", "gcv", "reml", "aicc" or "bic".
        """
        validation.require_choice(criterion, "criterion", CRITERIA)
        solver, alphas = self._checked(criterion == "loo" or self.is_estimate), _alphas(alpha)
        each = scores(solver, criterion, alphas, alphas.min())
        if per_target:
            return self._shaped(alpha, each, targets=1)
        return self._shaped(alpha, each.mean(axis=1))

    def select(self, criterion: str = "loo", *, per_target: bool = False) -> Any:
        """Return the alpha that minimises the criterion over the whole path, ends included.

        `criterion` may also be "hkb" (Hoerl, Kennard and Baldwin) or "lw" (Lawless and Wang).
        """
        tuning = Tuning(criterion, per_target=per_target)
        solver = self._checked(criterion == "loo" or self.is_estimate or may_leak(self._data))
        alphas = tune(solver, tuning)[0].alpha
        return alphas if per_target and not self._one_target else float(alphas[0])

    def alpha_for(self, *, df: Any = None, fraction: Any = None) -> Any:
        """Return the alpha that leaves `df` degrees of freedom, or `fraction` of the norm.

        The norm is that of the scaled least-squares coefficients, and gives one alpha per target.
        """
        if (df is None) == (fraction is None):
            raise ValueError("Give either df or fraction.")
        goal, name = (fraction, "fraction") if df is None else (df, "df")
        goals = np.atleast_1d(validation.as_alphas(goal, name))
        if df is not None:
            alphas = alpha_for_df(self._exact, goals)
        else:
            alphas = np.stack([alpha_for_fraction(one, goals) for one in _each(self._exact)], 1)
            alphas = alphas[:, 0] if self._one_target else alphas
        return alphas if np.ndim(goal) else alphas[0]

    def covariance(self, alpha: Any, kind: str = "posterior", noise_variance: Any = None) -> Array:
        """Return the covariance of the coefficients, with shape (p, p) or (k, p, p).

        Parameters
        ----------
        kind : {"posterior", "sampling", "hc3"}
            With A = (X'X + alpha·I)⁻¹, the first is σ²A, which allows for the bias. The second is
            σ²AX'XA, the spread over repeated samples. The third lets σ² vary from row to row.
        noise_variance : float or array of shape (k,), optional
            σ². By default it is RSS/(n - df - free parameters). "hc3" does not use it.
        """
        validation.require_choice(kind, "kind", ("posterior", "sampling", "hc3"))
        alphas = _alphas(alpha)
        p, k = len(self._spectrum.scale), self._data.k
        given = self._noise(noise_variance)
        instead = "rk.fit gives standard errors without it."
        require_memory((len(alphas) * k + 4) * p * p, f"A {p:,} × {p:,} covariance", instead)
        result, spectra = np.empty((len(alphas), k, p, p)), _each(self._directed)
        rows = kind == "hc3" and self._checked().data.at_hand("HC3")
        for i, j in np.ndindex(len(alphas), k):
            if rows:
                held_out = LeaveOneOut(self._solver.targets(slice(j, j + 1)), spectra[j])
                result[i, j] = Deletion(held_out, alphas[i]).hc3()
            else:
                noise = None if given is None else given[j]
                result[i, j] = _covariance(spectra[j], alphas[i : i + 1], kind, noise)
        return self._shaped(alpha, result, targets=1)

    def bias_variance(
        self, alpha: Any, true_coef: Any = None, noise_variance: Any = None
    ) -> BiasVariance:
        """Return the bias, variance and mean squared error of the coefficients.

        They are exact for the given `true_coef` and `noise_variance`. Either one that is not
        given is taken from the REML fit, and the result is marked `estimated`.
        """
        coef = validation.as_shaped(true_coef, "true_coef", (self._data.k, self._data.p))
        coef = coef if coef is None or self._offset is None else coef - self._offset
        whole = along_path(self._directed, _alphas(alpha), coef, self._noise(noise_variance))
        names = ("bias", "bias_squared", "variance", "mse")
        parts = {name: self._shaped(alpha, getattr(whole, name), targets=1) for name in names}
        at_zero = self._shaped(0, whole.least_squares_mse[None], targets=1)
        return replace(whole, **parts, least_squares_mse=at_zero)

    @property
    def solver(self) -> AutoSolver:
        return self._checked()

    def _checked(self, reads_rows: bool = True) -> AutoSolver:
        if reads_rows:
            self._fingerprint.check()
        return self._solver

    @property
    def _exact(self) -> Spectrum:
        if self.is_estimate:
            raise Undefined(
                "This needs the whole decomposition, and the data is too large for it. "
                "coef, intercept, predict, df, score and select are available."
            )
        return self._spectrum

    @cached_property
    def _directed(self) -> Spectrum:
        """The spectrum with V formed. On wide data V is read off X, which must not have changed."""
        self._checked(self._exact.reads_rows)
        spectrum = self._spectrum.detached()
        _ = spectrum.whitened  # Formed once, for all targets.
        return spectrum

    def _noise(self, given: Any) -> Array:
        if given is None:
            return None
        variance, k = validation.as_alphas(given, "noise_variance"), self._data.k
        each = variance if variance.ndim else np.full(k, variance)
        return validation.as_shaped(each, "noise_variance", (k,))

    def _coef(self, alphas: Array) -> Array:
        if self.is_estimate:
            return np.array([one.coef for one in map(self._checked().solve, alphas[:, None])])
        self._checked(self._spectrum.reads_rows)
        return self._spectrum.coef_path(alphas)

    def _predict(self, X: Array, coef: Array, *, check: bool = True) -> Array:
        (m, p, k), intercept = coef.shape, self._spectrum.centre.intercept(coef).ravel()
        fitted = predict(X, coef.swapaxes(0, 1).reshape(p, m * k), intercept, check=check)
        return fitted.reshape(-1, m, k).swapaxes(0, 1)

    def _shaped(self, alpha: Any, result: Array, targets: int | None = None) -> Array:
        """Drop the axis of a single target and of a scalar alpha, and match X's precision."""
        if targets is not None and self._one_target:
            result = result.squeeze(targets)
        result = result.astype(self._dtype, copy=False)
        return result if np.ndim(alpha) else result[0]


def _alphas(alpha: Any) -> Array:
    return np.atleast_1d(validation.as_alphas(alpha))


def _each(spectrum: Spectrum) -> list[Spectrum]:
    return [spectrum.targets(slice(j, j + 1)) for j in range(spectrum.z.shape[1])]


def _covariance(spectrum: Spectrum, alphas: Array, kind: str, variance: Array | None) -> Array:
    has_prior = kind == "posterior" and spectrum.nullity
    if variance is None and not (alphas[0] or spectrum.residual_df or has_prior):
        raise Undefined(
            "At alpha = 0 no residual degrees of freedom are left. Give noise_variance."
        )
    noise = Noise.estimated(spectrum, alphas) if variance is None else Noise.given(variance, alphas)
    return Posterior(spectrum, alphas[0], noise).covariance(kind)
