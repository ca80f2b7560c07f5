"""Whole methods. Each takes (X, y, target) and its settings, and returns target labels and what else it measured."""

from contextlib import ExitStack
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.neighbors import KNeighborsClassifier, kneighbors_graph
from sklearn.preprocessing import normalize

from argda_scale import ARGDA
from bench.speed import reference

_clusters = ExitStack()
_addresses = {}


def _unit(*domains):
    return normalize(np.vstack(domains).astype(np.float32))


def ours(X, y, target, workers=0, **settings):
    if workers and workers not in _addresses:  # started in the warm-up, and kept for the timed runs
        from bench.failures import loopback_cluster

        _addresses[workers] = _clusters.enter_context(loopback_cluster(workers)).scheduler_address
    fits = []
    with TemporaryDirectory() as folder:
        cluster = {"scheduler": _addresses[workers], "work_dir": folder} if workers else {}
        model = ARGDA(**settings, **cluster)
        model._run(X, y, target, deliver=fits.append)
    history = fits[0].history
    rounds = [sum(record["seconds"].values()) for record in history]
    return fits[0].labels, {
        "stages": {stage["stage"]: stage["seconds"] for stage in fits[0].stages},
        "round_seconds": float(np.mean(rounds[1:] or rounds)),
        "probes_by_round": [record["n_probes"] for record in history],
        "steps_by_round": [record["cg_steps"] for record in history],
        "shape": {
            "n": len(X) + len(target),
            "targets": len(target),
            "features": X.shape[1],
            "classes": len(history[0]["class_counts"]),
            "batches": len(model._job(X, y, target, None, 0, 0).layout.column_batches),
            **dict(zip(("rank", "dims"), fits[0].model.mapping.shape, strict=True)),
        },
        "spilled": fits[0].plan.spilled,
        **{key: float(np.mean([record[key] or 0 for record in history])) for key in ("recall", "n_probes", "cg_steps")},
    }


def stop_clusters():
    _clusters.close()


def _reference(form, X, y, target, **settings):
    return reference.adapt(form, X, y, target, **settings), {}


def exact_graph(X, y, target):
    """No adaptation method: the yardstick of one exact k-NN graph."""
    kneighbors_graph(_unit(X, target), 8, n_jobs=-1)
    return None, {}


def _skada(adapter, X, y, target, n_neighbors=1, **settings):
    import skada

    domains = np.repeat([1, -1], [len(X), len(target)])
    embedded = getattr(skada, adapter)(**settings).fit_transform(_unit(X, target), sample_domain=domains)
    return KNeighborsClassifier(n_neighbors).fit(embedded[: len(X)], y).predict(embedded[len(X) :]), {}


def label_spreading(X, y, target, **settings):
    from sklearn.semi_supervised import LabelSpreading

    model = LabelSpreading(kernel="knn", n_jobs=-1, max_iter=1000, **settings)
    return model.fit(_unit(X, target), np.concatenate([y, np.full(len(target), -1)])).transduction_[len(X) :], {}


CONTENDERS = {
    "argda": ours,
    "dense": partial(_reference, reference.Dense()),
    "stock parts": partial(_reference, reference.Stock()),
    "exact graph": exact_graph,
    "CORAL": partial(_skada, "CORALAdapter"),
    "subspace alignment": partial(_skada, "SubspaceAlignmentAdapter"),
    "TCA": partial(_skada, "TransferComponentAnalysisAdapter"),
    "LabelSpreading": label_spreading,
}
