"""The ridge path: every penalty's model and statistics, from one decomposition."""

from dataclasses import replace
from typing import Any

import numpy as np

from ridgekit import validation
from ridgekit.arrays import Array
from ridgekit.linalg.penalty import as_penalty
from ridgekit.linalg.predict import predict
from ridgekit.linalg.problem import Problem
from ridgekit.linalg.route import decompose
from ridgekit.linalg.rows import Rows
from ridgekit.linalg.spectrum import Spectrum
from ridgekit.linalg.watched import Watched, output_dtype
from ridgekit.memory import require_memory
from ridgekit.stats import bias_variance, leave_one_out, rules, selection, shrinkage
from ridgekit.stats.covariance import Noise, covariance
from ridgekit.stats.criteria import CRITERIA
from ridgekit.stats.deletion import Deletion


def ridge_path(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    penalty: Any = None,
) -> "RidgePath":
    """Decompose the problem of minimising Σw(y - b - x'β)² + alpha·‖β‖², for every alpha.

    Parameters
    ----------
    X : array of shape (n, p)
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
    X = validation.as_matrix(X)
    y = validation.as_targets(y, X.shape[0])
    weights = validation.as_weights(sample_weight, X.shape[0])
    validation.require_flags(fit_intercept=fit_intercept, standardize=standardize)
    rows = Rows.of(
        X,
        y,
        weights,
        fit_intercept=fit_intercept,
        standardize=standardize,
        penalty=as_penalty(penalty, X.shape[1]),
    )
    return RidgePath(rows, y.ndim == 1)


class RidgePath:
    """The result of `ridge_path`.

    Wherever `alpha` is an array, the result gains a leading axis. Zero and infinity are valid.
    The path refers to X and y without copying them, so leave them unchanged while it is in use.
    """

    def __init__(self, rows: Problem, one_target: bool) -> None:
        self._spectrum = decompose(rows)
        self._watched = Watched(rows)
        self._one_target = one_target
        self._dtype = output_dtype(rows)

    def __repr__(self) -> str:
        spectrum = self._spectrum
        return f"<RidgePath: {spectrum.n} rows, {len(spectrum.scale)} columns, rank {self.rank}>"

    @property
    def rank(self) -> int:
        """The rank r of the centred design."""
        return self._spectrum.rank

    @property
    def singular_values(self) -> Array:
        """The r positive singular values d of the centred, weighted, scaled design, descending."""
        return self._spectrum.d.astype(self._dtype)

    @property
    def directions(self) -> Array:
        """The principal directions of the scaled design, V', with shape (r, p)."""
        return (self._directed.expand(self._directed.V).T * self._spectrum.scale).astype(
            self._dtype
        )

    @property
    def explained_variance(self) -> Array:
        """The variance of the scaled design along each direction, d²/(n - 1)."""
        return self.singular_values**2 / max(self._spectrum.n - 1, 1)

    def coef(self, alpha: Any) -> Array:
        """Return the coefficients in the original units, with shape (p,) or (k, p)."""
        return self._shaped(alpha, self._coef(_alphas(alpha)).swapaxes(1, 2), targets=1)

    def intercept(self, alpha: Any) -> Array:
        """Return the intercept: a number, or one per target."""
        intercept = self._spectrum.centre.intercept(self._coef(_alphas(alpha)))
        return self._shaped(alpha, intercept, targets=1)

    def predict(self, X: Any, alpha: Any) -> Array:
        """Return predictions for the rows of X, with shape (n,) or (n, k)."""
        return self._shaped(
            alpha, self._predict(validation.as_matrix(X), _alphas(alpha)), targets=2
        )

    def shrinkage(self, alpha: Any) -> Array:
        """Return d²/(d² + alpha), the share of each direction that is kept, with shape (r,)."""
        return self._shaped(alpha, shrinkage.kept(self._spectrum.d, _alphas(alpha)).T)

    def df(self, alpha: Any) -> Array:
        """Return the effective degrees of freedom. The intercept is not counted."""
        return self._shaped(alpha, shrinkage.df(self._spectrum.d, _alphas(alpha)))

    def leverage(self, alpha: Any) -> Array:
        """Return the diagonal of the hat matrix, intercept included, with shape (n,)."""
        rows = self._rows
        leverage = np.zeros((rows.X.shape[0], np.size(alpha)))
        leverage[rows.numbers(slice(None))] = leave_one_out.leverage(
            rows, self._spectrum, _alphas(alpha)
        )
        return self._shaped(alpha, leverage.T)

    def loo_residuals(self, alpha: Any) -> Array:
        """Return y less its prediction from the other rows, with shape (n,) or (n, k)."""
        rows, alphas = self._rows, _alphas(alpha)
        errors = leave_one_out.errors(rows, self._spectrum, alphas)
        residuals = (errors / rows.root_weights()[:, None, None]).swapaxes(0, 1)
        if rows.index is not None:
            # The model has never seen a row of weight zero.
            used, residuals = residuals, np.empty((len(alphas), *rows.Y.shape))
            unused = np.setdiff1d(np.arange(len(rows.Y)), rows.index)
            residuals[:, rows.index] = used
            residuals[:, unused] = rows.Y[unused] - self._predict(
                rows.X[unused], alphas, check=False
            )
        return self._shaped(alpha, residuals, targets=2)

    def score(self, alpha: Any, criterion: str = "loo", *, per_target: bool = False) -> Array:
        """Return the criterion, averaged over targets unless `per_target`. Lower is better.

        `criterion` is "loo", "gcv", "reml", "aicc" or "bic".
        """
        validation.require_choice(criterion, "criterion", CRITERIA)
        scores = selection.score(self._watched.problem, self._spectrum, criterion, _alphas(alpha))
        if per_target:
            return self._shaped(alpha, scores, targets=1)
        return self._shaped(alpha, scores.mean(axis=1))

    def select(self, criterion: str = "loo", *, per_target: bool = False) -> Any:
        """Return the alpha that minimises the criterion over the whole path, ends included.

        `criterion` may also be "hkb" (Hoerl, Kennard and Baldwin) or "lw" (Lawless and Wang).
        """
        validation.require_choice(criterion, "criterion", CRITERIA + rules.RULES)
        alphas = selection.choose(self._watched.problem, criterion, per_target)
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
            alphas = rules.alpha_for_df(self._spectrum, goals)
        else:
            alphas = np.stack(
                [rules.alpha_for_fraction(one, goals) for one in self._each(self._spectrum)], 1
            )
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
        alphas, spectra = _alphas(alpha), self._each(self._directed)
        p, given = len(self._spectrum.scale), self._noise_variance(noise_variance)
        require_memory(
            (len(alphas) * len(spectra) + 4) * p * p,
            f"A {p:,} × {p:,} covariance",
            "rk.fit gives standard errors without it.",
        )
        result = np.empty((len(alphas), len(spectra), p, p))
        for i, j in np.ndindex(result.shape[:2]):
            one = alphas[i : i + 1]
            if kind == "hc3":
                deletion = Deletion(self._rows.targets(slice(j, j + 1)), spectra[j], alphas[i])
                result[i, j] = sum(
                    block[:, 1:].T @ block[:, 1:] for block in deletion.row_changes()
                )
            else:
                noise = (
                    Noise.estimated(spectra[j], one)
                    if given is None
                    else Noise.given(given[j], one)
                )
                result[i, j] = covariance(spectra[j], one, noise, kind)
        return self._shaped(alpha, result, targets=1)

    def bias_variance(
        self, alpha: Any, true_coef: Any = None, noise_variance: Any = None
    ) -> bias_variance.BiasVariance:
        """Return the bias, variance and mean squared error of the coefficients.

        They are exact for the given `true_coef` and `noise_variance`. Either one that is not
        given is taken from the REML fit, and the result is marked `estimated`.
        """
        spectrum = self._directed
        coef = validation.as_shaped(
            true_coef, "true_coef", (spectrum.z.shape[1], len(spectrum.scale))
        )
        whole = bias_variance.along_path(
            spectrum, _alphas(alpha), coef, self._noise_variance(noise_variance)
        )
        parts = {
            name: self._shaped(alpha, getattr(whole, name), targets=1)
            for name in ("bias", "bias_squared", "variance", "mse")
        }
        return replace(
            whole,
            **parts,
            least_squares_mse=self._shaped(0, whole.least_squares_mse[None], targets=1),
        )

    def _noise_variance(self, given: Any) -> Array:
        if given is None:
            return None
        variance = validation.as_alphas(given, "noise_variance")
        k = self._spectrum.z.shape[1]
        return validation.as_shaped(
            variance if variance.ndim else np.full(k, variance), "noise_variance", (k,)
        )

    @staticmethod
    def _each(spectrum: Spectrum) -> list[Spectrum]:
        return [spectrum.targets(slice(j, j + 1)) for j in range(spectrum.z.shape[1])]

    @property
    def _directed(self) -> Spectrum:
        """The spectrum with V formed. On wide data V is read off X, which must not have changed."""
        if "whitened" not in vars(self._spectrum):
            _ = self._watched.problem, self._spectrum.whitened
        return self._spectrum

    @property
    def problem(self) -> Problem:
        return self._watched.problem

    @property
    def _rows(self) -> Rows:
        return self._watched.rows("This")

    def _coef(self, alphas: Array) -> Array:
        if self._spectrum.left is not None:
            _ = self._rows  # On wide data the coefficients are read off X.
        return self._spectrum.coef_path(alphas)

    def _predict(self, X: Array, alphas: Array, *, check: bool = True) -> Array:
        coef = self._coef(alphas)
        m, p, k = coef.shape
        flat, intercept = (
            coef.swapaxes(0, 1).reshape(p, m * k),
            self._spectrum.centre.intercept(coef).ravel(),
        )
        fitted = predict(X, flat, intercept, check=check)
        return fitted.reshape(-1, m, k).swapaxes(0, 1)

    def _shaped(self, alpha: Any, result: Array, targets: int | None = None) -> Array:
        """Drop the axis of a single target and of a scalar alpha, and match X's precision."""
        if targets is not None and self._one_target:
            result = result.squeeze(targets)
        result = result.astype(self._dtype, copy=False)
        return result if np.ndim(alpha) else result[0]


def _alphas(alpha: Any) -> Array:
    return np.atleast_1d(validation.as_alphas(alpha))
