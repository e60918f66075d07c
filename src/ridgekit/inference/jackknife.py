"""The variance from noise of debiased estimates, from leaving out each group or run of rows."""

from functools import partial

import numpy as np

from ridgekit.backend.arrays import Array, column_dots
from ridgekit.data.base import Data
from ridgekit.data.groups import Groups
from ridgekit.inference.debiasing import Debiased, Debiasing
from ridgekit.inference.design_effects import MOST_SCATTER
from ridgekit.inference.group_deletion import GroupDeletion

# A direction is a group's own when the other rows hold less than this share of it.
_OWN = 1e-7
# An estimate that rests on fewer groups than this, and than this share, is rare. An ordinary column
# rests on a third of them.
_FEW_GROUPS, _FEW_SHARE = 8, 0.2


def plain(
    data: Data, debiasing: Debiasing, estimates: Debiased, groups: Groups
) -> tuple[Array, Array | None]:
    """Return the summed squared changes in the estimates, and the scatter, as in `Estimates`."""
    sums, scatter = _total(data, debiasing, estimates.weights, groups, 0)
    return sums[0], None if scatter is None else scatter / debiasing.noise_variance


@np.errstate(divide="ignore", invalid="ignore")
def corrected(
    data: Data, debiasing: Debiasing, estimates: Debiased, groups: Groups, least: Array = 1.0
) -> tuple[Array, Array | None]:
    """Return the same, with a model of the noise standing in where groups cannot show it.

    In the model the rows of a group are equally correlated. `least` is a floor for its design
    effect: its variance over that of independent rows.
    """
    spectrum, light, noise = debiasing.spectrum, np.array([debiasing.light]), estimates.noise
    sums, scatter = _total(data, debiasing, estimates.weights, groups, spectrum.residual_df)
    changes, own, totals, fourths, errors, sizes, squared_sizes = sums
    # Held-out errors exceed the noise even for independent rows, so only their excess counts.
    held_out, norms = spectrum.gcv(light)[0, 0], noise / debiasing.noise_variance
    correlation = np.maximum(errors / held_out - sizes, 0) / np.where(sizes, squared_sizes, 1)
    modelled = noise * np.maximum(1 + correlation * totals / norms, least)
    # The nearer the fit is to interpolating, the more of the leak the errors hold too.
    nearness = spectrum.df(light)[0] / (spectrum.n - spectrum.free)
    leak = nearness * estimates.leak
    variance = changes / (norms * held_out) * (noise + leak) - leak + own / norms * modelled
    is_rare = totals**2 < min(_FEW_GROUPS, _FEW_SHARE * len(groups)) * fourths
    variance = np.maximum(variance, np.where(is_rare, modelled, nearness * noise))
    return variance, None if scatter is None else scatter / held_out


def _total(
    data: Data, debiasing: Debiasing, weights: Array, groups: Groups, residual_df: float
) -> tuple[Array, Array | None]:
    deletion = GroupDeletion(debiasing.spectrum, debiasing.light, groups)
    total = deletion.total(data, partial(_sums, debiasing, weights, residual_df))
    sums, scatter = np.split(total, [7 * weights.shape[1]])
    return sums.reshape(7, -1), scatter.reshape(len(weights), -1) if scatter.size else None


def _sums(
    debiasing: Debiasing, weights: Array, residual_df: float, Z: Array, errors: Array
) -> Array:
    """Return seven sums over these groups, for each estimate Σay, and then their scatter.

    They are of its squared changes; of a² in the groups' own directions; of (Σa)² and (Σa)⁴; and,
    alike for all estimates, of the groups' (Σe)², sizes and squared sizes.
    """
    spectrum, pulls = debiasing.spectrum, (errors[:, None, :] @ Z)[:, 0]
    # Leaving out an effect's only group removes the whole effect, which is no measure of noise.
    owners, directions = _own_directions(Z, residual_df)
    along = np.einsum("ij,ij->i", pulls[owners], directions)
    np.subtract.at(pulls, owners, along[:, None] * directions)
    changes = pulls @ weights
    ones = Z[:, :, 0] * spectrum.intercepts
    totals, sizes = ((ones[:, None, :] @ Z)[:, 0] @ weights) ** 2, (ones * ones).sum(axis=1)
    each = [column_dots(changes, changes), ((directions @ weights) ** 2).sum(axis=0)]
    each += [totals.sum(axis=0), column_dots(totals, totals)]
    sums = np.broadcast_arrays(*each, pulls[:, 0] @ pulls[:, 0], sizes.sum(), sizes @ sizes)
    return np.append(sums, pulls.T @ pulls if len(weights) <= MOST_SCATTER else ())


def _own_directions(Z: Array, residual_df: float) -> tuple[Array, Array]:
    """Return the whitened directions that one group alone determines, and each one's group.

    A group with more rows than least squares has residual df owns some by its size. Those stay in.
    """
    (_, g, width), none = Z.shape, (np.zeros(0, dtype=np.intp), np.zeros((0, Z.shape[2])))
    some = np.flatnonzero(np.einsum("ijk,ijk->i", Z, Z) > 1 - _OWN)
    if g >= residual_df or not some.size:
        return none
    Z = Z[some]
    grams = Z @ Z.mT if g <= width else Z.mT @ Z
    try:
        np.linalg.cholesky((1 - _OWN) * np.eye(min(g, width)) - grams)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(grams)
        owners, places = np.nonzero(values > 1 - _OWN)
        directions = vectors.mT @ Z if g <= width else vectors.mT
        return some[owners], directions[owners, places]
    return none
