"""The choice of route to the restricted likelihood."""

from ridgekit.solvers.banded import Banded
from ridgekit.solvers.likelihood.base import Likelihood
from ridgekit.solvers.likelihood.dense import factorised
from ridgekit.solvers.likelihood.sparse import eliminated, iterated


def likelihood_of(banded: Banded) -> Likelihood:
    return eliminated(banded) or (factorised if banded.can_decompose else iterated)(banded)
