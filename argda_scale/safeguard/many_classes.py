"""The baseline for many classes, of which a sample holds too few rows each: class means come from the whole source."""

import numpy as np

from argda_scale.basics.domains import SOURCE, Domains
from argda_scale.basics.samples import Draws, sample_size
from argda_scale.basics.slates import best_class
from argda_scale.blocks.readers import RowRange, RowSubset
from argda_scale.blocks.runner import Runner
from argda_scale.blocks.sums import group_means
from argda_scale.preparation.working import WorkingSpace
from argda_scale.safeguard.baseline import NEIGHBORS, Baseline, known_sample, training_sample
from argda_scale.safeguard.classifiers import Classifier
from argda_scale.safeguard.training import discriminant, neighbors

_DISCRIMINANT = "linear discriminant analysis"
_HELD_ROWS = 2_048


def fit_many_classes(runner: Runner, draws: Draws, domains: Domains, space: WorkingSpace) -> Baseline:
    """The better, on up to a third of the source held out, of discriminant analysis and the nearest rows."""
    source, labels, classes = RowRange(space.rows, *domains.source), domains.labels, domains.n_classes
    own, known = domains.n_source - len(domains.copies), known_sample(draws, domains)
    sample = training_sample(draws, domains, source.shape[1])

    def train(name: str, left_out: np.ndarray) -> Classifier:
        if name == NEIGHBORS:
            kept = np.setdiff1d(np.r_[sample, known], left_out)
            return neighbors(source.take(kept), labels[kept], classes)
        groups = labels.copy()
        groups[left_out] = classes
        means, sizes = group_means(runner, source, groups, classes + 1)
        products = len(source) * space.moments[SOURCE]
        for _, block in RowSubset(source, left_out).blocks():
            products -= block.T.astype(np.float64) @ block
        return discriminant(means[:-1], sizes[:-1], products / sizes[:-1].sum())

    held = draws.sample("validation", own, min(sample_size(source.shape[1], _HELD_ROWS), max(1, own // 3)))
    unseen, rows = np.r_[held, domains.copies], source.take(held)
    accuracies = {
        name: float(np.mean(best_class(train(name, unseen)(rows)) == labels[held]))
        for name in (_DISCRIMINANT, NEIGHBORS)
    }
    name = max(accuracies, key=accuracies.__getitem__)
    classifier = train(name, domains.copies)
    informed = train(name, known[:0]) if len(known) else classifier
    return Baseline(name, accuracies[name], classifier, informed, len(domains.copies) / classes)
