"""Whole methods. Each takes (X, y, target) and its settings, and returns target labels and what else it measured."""

import time
from contextlib import ExitStack
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.neighbors import KNeighborsClassifier, kneighbors_graph
from sklearn.preprocessing import normalize
from sklearn.semi_supervised import LabelSpreading

from argda_scale import ARGDA
from argda_scale.pipeline import run_job
from argda_scale.preprocessing import axes
from argda_scale.preprocessing.inputs import make_job
from bench.speed import floors, reference

_clusters = ExitStack()
_addresses = {}


def _unit(*domains):
    return normalize(np.vstack(domains).astype(np.float32))


def ours(X, y, target, workers=0, **settings):
    if workers and workers not in _addresses:  # started in the warm-up, and kept for the timed runs
        from bench.failures import loopback_cluster

        _addresses[workers] = _clusters.enter_context(loopback_cluster(workers)).scheduler_address
    with TemporaryDirectory() as folder, floors.counting() as (progress, compared):
        cluster = {"scheduler": _addresses[workers], "work_dir": folder} if workers else {}
        job = make_job(ARGDA(**settings, **cluster).get_params(), X, y, target)
        with run_job(job, progress) as fit:
            labels, core = np.array(fit.labels[:]), fit.core.job.layout
    rounds = [sum(record["seconds"].values()) for record in fit.history]
    return labels, {
        "stages": {stage["stage"]: stage["seconds"] for stage in fit.stages},
        "round_seconds": float(np.mean(rounds[1:] or rounds)),
        "compared": compared,
        "steps_by_round": [record["cg_steps"] for record in fit.history],
        "shape": {
            "n": core.n,
            "targets": core.n_target,
            "covariance_rows": axes.COVARIANCE_ROWS if axes.is_sampled(core) else core.n,
            "sharded_rows": len(target) * job.layout.sharded,
            "features": X.shape[1],
            "classes": core.n_classes,
            "input_bytes": X.nbytes + target.nbytes,
            **dict(zip(("rank", "dims"), fit.saved.model.mapping.shape, strict=True)),
        },
        "spilled": fit.plan.spilled,
        **{key: float(np.mean([each[key] or 0 for each in fit.history])) for key in ("recall", "n_probes", "cg_steps")},
    }


def stop_clusters():
    _clusters.close()


def _reference(form, X, y, target, **settings):
    started = time.perf_counter()
    rounds = [(time.perf_counter() - started, labels) for labels in reference.adapt(form, X, y, target, **settings)]
    return rounds[-1][1], {"rounds": rounds, "round_seconds": (rounds[-1][0] - rounds[0][0]) / (len(rounds) - 1)}


def _skada(adapter, X, y, target, fit_rows=None, **settings):
    """With `fit_rows`, the adapter is fitted on that many rows of each domain, and applied to all."""
    import skada

    rows, domains = _unit(X, target), np.repeat([1, -1], [len(X), len(target)])
    model = getattr(skada, adapter)(**settings)
    if fit_rows:
        rng = np.random.default_rng(0)
        some = np.concatenate([rng.permutation(np.flatnonzero(domains == each))[:fit_rows] for each in (1, -1)])
        model.fit(rows[some], sample_domain=domains[some])
        embedded = model.transform(rows, sample_domain=domains, allow_source=True)
    else:
        embedded = model.fit_transform(rows, sample_domain=domains)
    return KNeighborsClassifier(n_neighbors=5).fit(embedded[: len(X)], y).predict(embedded[len(X) :]), {}


def label_spreading(X, y, target, n_neighbors, alpha, symmetric):
    """Its own k-NN kernel is directed, so that few target rows hear from the source unless k is large."""

    def both_ways(rows, _):
        graph = kneighbors_graph(rows, n_neighbors, include_self=True, n_jobs=-1)
        return graph.maximum(graph.T)

    kernel = both_ways if symmetric else "knn"
    model = LabelSpreading(kernel, n_neighbors=n_neighbors, alpha=alpha, max_iter=1000, n_jobs=-1)
    return model.fit(_unit(X, target), np.concatenate([y, np.full(len(target), -1)])).transduction_[len(X) :], {}


CONTENDERS = {
    "argda": ours,
    "dense": partial(_reference, reference.Dense()),
    "stock parts": partial(_reference, reference.Stock()),
    "CORAL": partial(_skada, "CORALAdapter"),
    "linear optimal transport": partial(_skada, "LinearOTMappingAdapter"),
    "subspace alignment": partial(_skada, "SubspaceAlignmentAdapter"),
    "TCA": partial(_skada, "TransferComponentAnalysisAdapter"),
    "LabelSpreading": label_spreading,
}
