"""The standard deviation of a new observation, for estimators that keep their covariance."""

from typing import Any

import numpy as np

from ridgekit.backend import validation
from ridgekit.backend.arrays import Array, host, is_dask, like, namespace
from ridgekit.estimators.base import LinearRegressor, read_matrix
from ridgekit.exceptions import Undefined
from ridgekit.inference.functionals import Noise
from ridgekit.inference.posterior import Posterior
from ridgekit.solvers.chooser import AutoSolver


class WithSpread(LinearRegressor):
    store_covariance: bool
    _posteriors: list[Posterior]

    def _keep_covariance(self, solver: AutoSolver, alphas: Array, is_chosen: bool) -> None:
        validation.require_flags(store_covariance=self.store_covariance)
        self.__dict__.pop("_posteriors", None)
        if not self.store_covariance:
            return
        if solver.problem.positive or (spectrum := solver.spectrum(alphas.min())).is_estimate:
            raise Undefined(
                "store_covariance needs a decomposition, which there is not with positive=True, "
                "or for huge sparse data."
            )
        spectrum, self._posteriors = spectrum.moved(host), []
        # Without the rows of U it holds nothing of the data but their cross-products.
        spectrum = spectrum.leading(spectrum.rank)
        _ = spectrum.whitened  # Formed once, for all targets.
        for j, alpha in enumerate(np.broadcast_to(alphas, solver.data.k).tolist()):
            own = spectrum.targets(slice(j, j + 1))
            noise = Noise.estimated(own, np.array([alpha]))
            self._posteriors.append(Posterior(own, alpha, noise, is_chosen))

    def predict(self, X: Any, return_std: bool = False) -> Array:
        """Return predictions for the rows of X, with shape (n,) or (n, n_targets).

        With `return_std`, also return the standard deviation of a new observation of weight 1,
        in the same shape. That needs a fit with `store_covariance=True`.
        """
        if not return_std:
            return self._decision(X)
        mean = self._decision(X := X.compute() if is_dask(X) else X)
        if not hasattr(self, "_posteriors"):
            raise ValueError("return_std needs a fit with store_covariance=True.")
        X = validation.as_matrix(host(read_matrix(self, X, reset=False)))
        variances = [one.predictive(X, np.ones(X.shape[0])) for one in self._posteriors]
        std = like(np.sqrt(variances).T.reshape(mean.shape), mean)
        return mean, namespace(mean).astype(std, mean.dtype)
