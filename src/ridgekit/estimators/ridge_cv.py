"""Ridge regression that chooses its penalty."""

from typing import Any, Self

from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.model_selection import check_cv

from ridgekit import validation
from ridgekit.estimators.base import LinearRegressor, require_flags
from ridgekit.linalg.route import solve
from ridgekit.stats import selection
from ridgekit.stats.criteria import CRITERIA
from ridgekit.stats.folds import Folds, as_splits


class RidgeCV(MultiOutputMixin, RegressorMixin, LinearRegressor):
    """Ridge regression with the penalty chosen from the data.

    Parameters
    ----------
    alphas : array of shape (n_alphas,), optional
        Penalties to try. By default the whole path is searched, zero and infinity included.
    criterion : {"loo", "gcv", "reml", "aicc", "bic"}, default="loo"
        What to minimise. "loo" is exact leave-one-out.
    cv : int, splitter or list of splits, optional
        Maximise the mean R² over these folds, in place of `criterion`.
    alpha_per_target : bool, default=False
        Give each target its own penalty.
    fit_intercept, standardize
        As in `Ridge`.

    Attributes
    ----------
    alpha_ : float or array of shape (n_targets,)
    best_score_ : float or array of shape (n_targets,)
        Minus the criterion at `alpha_`, or the mean score of the folds. Higher is better.
    coef_, intercept_, solver_, n_features_in_, feature_names_in_
        As in `Ridge`.
    """

    def __init__(
        self,
        alphas: Any = None,
        *,
        fit_intercept: bool = True,
        cv: Any = None,
        alpha_per_target: bool = False,
        criterion: str = "loo",
        standardize: bool = False,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.alpha_per_target = alpha_per_target
        self.criterion = criterion
        self.standardize = standardize

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose the penalty and fit. `groups` goes to the splitter."""
        validation.require_choice(self.criterion, "criterion", CRITERIA)
        require_flags(self, "alpha_per_target")
        alphas = self.alphas
        if alphas is not None:
            alphas = validation.as_alphas(alphas, "alphas").reshape(-1)
        rows, y = self._read(X, y, sample_weight)
        if self.cv is None:
            best = selection.select(rows, self.criterion, alphas, self.alpha_per_target)
            scores = -best.score
        else:
            folds = Folds(rows, as_splits(check_cv(self.cv).split(rows.X, y, groups), rows))
            best = folds.minimize(
                selection.pooled(folds.unexplained, self.alpha_per_target), alphas
            )
            scores = 1 - best.score
        several = len(best.alpha) > 1
        self.alpha_ = best.alpha if several else float(best.alpha[0])
        self.best_score_ = scores if several else float(scores[0])
        self._store(solve(rows, best.alpha), rows, y)
        return self
