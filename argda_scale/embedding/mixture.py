"""The class shares that the target's mean suggests, before any of its rows has a label."""

import numpy as np
from scipy import optimize

from argda_scale.basics.domains import Domains
from argda_scale.blocks.readers import Reader
from argda_scale.blocks.runner import Runner
from argda_scale.blocks.sums import group_means

_SUM_WEIGHT = 100  # of the equation that the shares sum to 1, in a space whose variance is 1


def mixture_shares(runner: Runner, domains: Domains, rows: Reader) -> np.ndarray:
    """The mix of the source's class means that lies nearest the target's mean.

    It is a poor estimate of the shares. Its use is that no choice of shares explains the gap that it leaves.
    """
    means = group_means(runner, rows, domains.groups(None), domains.n_classes + 1)[0]
    equations = np.column_stack([means, np.full(len(means), _SUM_WEIGHT)]).T
    shares = optimize.nnls(equations[:, :-1], equations[:, -1], maxiter=100 * len(means))[0]
    return shares / shares.sum()
