"""Splitters and scorers, and the arguments of `fit` that go to each."""

import numbers
from typing import Any

import numpy as np
import sklearn
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer, make_scorer
from sklearn.model_selection import LeaveOneOut, StratifiedGroupKFold, check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from ridgekit.backend.arrays import Array, host, is_dask, on_device
from ridgekit.data.base import Data
from ridgekit.data.groups import as_labels
from ridgekit.data.splits import Split, as_splits, balanced, consecutive, require_folds, splits_of
from ridgekit.estimators.base import Estimator
from ridgekit.estimators.scoring import correlation_score
from ridgekit.solvers.held_out.stand_ins import Splits


class Routing(Estimator):
    """Sends `fit`'s further arguments to the splitter and the scorer."""

    cv: Any
    scoring: Any = None

    def _scorer(self) -> Any:
        if not (self.scoring is None or isinstance(self.scoring, str) or callable(self.scoring)):
            raise ValueError(
                f"scoring must be the name of a scorer, or a callable, not {self.scoring!r}."
            )
        if self.scoring == "correlation" and not is_classifier(self):
            scorer = make_scorer(correlation_score)
            routes = sklearn.get_config()["enable_metadata_routing"]
            return scorer.set_score_request(sample_weight=True) if routes else scorer
        scorer = get_scorer(self.scoring or ("accuracy" if is_classifier(self) else "r2"))
        routes = self.scoring is None and sklearn.get_config()["enable_metadata_routing"]
        return scorer.set_score_request(sample_weight=True) if routes else scorer

    def get_metadata_routing(self) -> MetadataRouter:
        """Return what the estimator, its scorer and its splitter ask `fit` to be given."""
        score, split = (MethodMapping().add(caller="fit", callee=one) for one in ("score", "split"))
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        router.add(scorer=self._scorer(), method_mapping=score)
        return router.add(splitter=self.cv, method_mapping=split)

    def _route(
        self, weights: Array | None, params: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the arguments for the splitter, and those for the scorer."""
        given = {} if weights is None else {"sample_weight": weights}
        if params.get("groups") is not None and self.cv is None:
            raise ValueError(
                "groups has no effect without cv. Pass cv=5 to keep groups together in 5 folds."
            )
        if sklearn.get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **params, **given)
            return dict(routed.splitter.split), dict(routed.scorer.score)
        if others := sorted(params.keys() - {"groups"}):
            raise ValueError(
                f"Passing {others} to {type(self).__name__}.fit "
                "is only supported if enable_metadata_routing=True."
            )
        return params, given

    def _splits(
        self, data: Data, X: Any, y: Any, weights: Any, params: dict[str, Any]
    ) -> Splits | None:
        cv, classifier = self.cv, is_classifier(self)
        if cv is None:
            return None
        if isinstance(cv, LeaveOneOut) and (splits := Splits.of_single_rows(data)):
            return splits
        given = np.ones(data.n) if weights is None else np.asarray(host(weights))
        used = given > 0 if given.ndim else np.ones(data.n, dtype=bool)
        params = {name: np.asarray(host(one)) for name, one in params.items() if one is not None}
        X = np.empty((len(used), 0)) if is_dask(X) or on_device(X) else X
        y = None if is_dask(y) else host(y)
        if isinstance(cv, numbers.Integral):
            pairs = _counted(int(cv), used, y if classifier else None, params.get("groups"))
        else:
            pairs = as_splits(check_cv(cv, y, classifier=classifier).split(X, y, **params), used)
        return Splits.of_pairs(data, pairs, used)


def _counted(count: int, used: Array, classes: Any, groups: Any) -> list[Split]:
    """Cut a number of folds among the rows in use, as if the others had been dropped."""
    n = int(np.count_nonzero(used))
    require_folds(count, n)
    groups = None if groups is None else as_labels(groups, len(used))[used]
    if classes is not None:
        y = np.asarray(classes)[used]
        cv = check_cv(count, y, classifier=True) if groups is None else StratifiedGroupKFold(count)
        return as_splits(cv.split(np.empty((n, 0)), y, groups), used[used])
    if groups is None:
        return splits_of(consecutive(np.arange(n), n, count))
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return splits_of(balanced(sizes, count)[codes])
