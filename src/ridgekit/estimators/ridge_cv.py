"""Ridge regression that chooses its penalty."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from ridgekit.backend import validation
from ridgekit.estimators.base import Regressor, Transaction
from ridgekit.estimators.ridge import Ridge
from ridgekit.estimators.spread import WithSpread
from ridgekit.estimators.streaming import Streaming
from ridgekit.estimators.tuning import Tuned
from ridgekit.model.problem import Problem
from ridgekit.model.solution import Solution
from ridgekit.selection.criteria import CRITERIA
from ridgekit.selection.tuning import Tuning

_NO_PARTIAL_FIT = (
    "RidgeCV has no partial_fit with leave-one-out, cv, scoring or store_cv_results, which need "
    "the rows again. Use criterion='reml' or 'gcv'."
)


def _needs_no_rows(model: RidgeCV) -> bool:
    is_plain = model.cv is None and model.scoring is None and not model.store_cv_results
    return is_plain and model.criterion != "loo"


@dataclass(eq=False, repr=False)
class RidgeCV(MultiOutputMixin, Regressor, RegressorMixin, Tuned, Streaming, WithSpread):
    """Ridge regression with the penalty chosen from the data.

    Parameters
    ----------
    alphas : array of shape (n_alphas,), optional
        Penalties to try. By default the path is searched from zero to 100 times the largest
        eigenvalue of X'X, where predictions have almost, but not quite, stopped varying.
    scoring : str or callable, optional
        A scikit-learn scorer to maximise, or "correlation" for Pearson's r in each target.
        The default is minus the squared error, or R² with `cv`.
    cv : int, splitter or list of splits, optional
        Folds to use in place of `criterion`. With `groups`, a number gives grouped folds.
    store_cv_results : bool, default=False
        Keep `cv_results_`.
    alpha_per_target : bool, default=False
        Give each target its own penalty.
    criterion : {"loo", "gcv", "reml", "aicc", "bic"}, default="loo"
        What to minimise. "loo" is exact leave-one-out.
    fit_intercept, standardize, penalty, store_covariance
        As in `Ridge`.
    gcv_mode
        As in scikit-learn, and without effect.

    Attributes
    ----------
    alpha_ : float or array of shape (n_targets,)
    best_score_ : float or array of shape (n_targets,)
        Minus the criterion at `alpha_`, or the mean score of the folds. Higher is better.
    alpha_is_estimate_ : bool
        True if the data was too large to decompose, and the criterion was a randomised estimate.
    cv_results_ : array of shape (n, n_alphas) or (n, n_targets, n_alphas)
        Each row's weighted squared held-out error, or with `scoring` its held-out prediction.
        A row held out several times has their mean, and one never held out has NaN.
    cv_alphas_ : array of shape (n_alphas,)
        The penalties of `cv_results_`: `alphas`, or 50 that span the path.
    coef_, intercept_, solver_, n_features_in_, feature_names_in_
        As in `Ridge`.
    """

    _untuned = Ridge

    alphas: Any = None
    _: KW_ONLY
    fit_intercept: bool = True
    scoring: Any = None
    cv: Any = None
    gcv_mode: str | None = None
    store_cv_results: bool = False
    alpha_per_target: bool = False
    criterion: str = "loo"
    standardize: bool = False
    penalty: Any = None
    store_covariance: bool = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Choose the penalty and fit. `groups=` goes to the splitter.

        With metadata routing enabled, `params` go to the splitter or the scorer that asks for them.
        """
        with Transaction(self):
            self._check()
            problem = self._read(X, y, sample_weight)
            tuning = self._tuning(problem, X, y, sample_weight, params)
            self._store(self._tuned_fit(problem, tuning))
        return self

    @available_if(_needs_no_rows)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add a batch of rows. The model is the one that `fit` gives on all batches so far."""
        self._check()
        return self._add_batch(X, y, sample_weight)

    def __getattr__(self, name: str) -> Any:
        if name == "partial_fit":
            raise AttributeError(_NO_PARTIAL_FIT)
        return super().__getattr__(name)

    def _check(self) -> None:
        validation.require_choice(self.criterion, "criterion", CRITERIA)
        validation.require_choice(self.gcv_mode, "gcv_mode", (None, "auto", "svd", "eigen"))
        self._grid()

    def _solve(self, problem: Problem) -> Solution:
        alphas, each = self._grid(), self.alpha_per_target
        tuning = Tuning(self.criterion, alphas=alphas, per_target=each, is_finite=True)
        return self._tuned_fit(problem, tuning)
