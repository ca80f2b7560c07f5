"""The usual ways to transfer cell types, for bench.cells and bench.pancreas. It needs nothing of argda_scale.

`python -m bench.cell_peers NAME REFERENCE QUERY GRID` prints, as JSON, the accuracy of the first and of the best
combination in GRID, which lists values for each setting. Its last line on stderr is its peak resident size in kB.
"""

import itertools
import json
import os
import sys
import warnings
from functools import partial
from pathlib import Path

import anndata
import numpy as np
from scipy import sparse

LABELS = "cell_type"
THREADS = int(os.environ.get("OMP_NUM_THREADS", 1))
_PCA_CELLS = 50_000  # enough for 50 axes, and far quicker than all cells
_EXACT_CELLS = 20_000  # in a reference. Past it, the search is by inverted lists


def _scale(*studies):
    """Each gene to unit variance within its study, in place. The components are centred instead, so X stays sparse."""
    import scanpy

    for adata in studies:
        scanpy.pp.scale(adata, zero_center=False, max_value=10)


def ingest(reference, query, scale=False, n_pcs=50, k=15, metric="euclidean"):
    import scanpy

    scanpy.settings.n_jobs = THREADS
    if scale:
        _scale(reference, query)
    scanpy.pp.pca(reference, n_comps=n_pcs)
    scanpy.pp.neighbors(reference, n_neighbors=k, n_pcs=n_pcs, metric=metric)
    unlabelled = anndata.AnnData(query.X, obs=query.obs[[]], var=query.var)
    scanpy.tl.ingest(unlabelled, reference, obs=LABELS, embedding_method="pca")  # a UMAP would add only time
    return unlabelled.obs[LABELS].to_numpy()


def _components(reference, query, n_pcs, centre_each):
    from sklearn.decomposition import PCA

    step = -(-(len(reference) + len(query)) // _PCA_CELLS)
    pca = PCA(n_pcs, svd_solver="arpack", random_state=0).fit(sparse.vstack([reference.X[::step], query.X[::step]]))
    parts = [pca.transform(each.X) for each in (reference, query)]
    return np.vstack([part - centre_each * part.mean(axis=0) for part in parts])


def _vote(rows, labels, k, metric):
    """The labels of the rows after the labelled ones."""
    import faiss

    rows = np.ascontiguousarray(rows, np.float32)
    if metric == "cosine":
        faiss.normalize_L2(rows)
    known, wanted = np.split(rows, [len(labels)])
    index = faiss.index_factory(rows.shape[1], "Flat" if len(known) <= _EXACT_CELLS else "IVF512,Flat")
    index.train(known)
    index.add(known)
    nearest = index.search(wanted, k, params=faiss.SearchParametersIVF(nprobe=8))[1]
    codes, classes = labels.cat.codes.to_numpy()[nearest], labels.cat.categories.to_numpy()
    return classes[np.argmax([(codes == code).sum(axis=1) for code in range(len(classes))], axis=0)]


def uncorrected(reference, query, scale=False, n_pcs=50, k=15, metric="euclidean"):
    """k-NN on the principal components of both studies, whose genes share one `scale`."""
    if scale:
        both = anndata.concat([reference, query])
        _scale(both)
        reference, query = both[: len(reference)], both[len(reference) :]
    return _vote(_components(reference, query, n_pcs, centre_each=False), reference.obs[LABELS], k, metric)


def neighbours(reference, query, scale=False, n_pcs=50, k=15, metric="euclidean", theta=2, correct=False):
    """The same, but `scale` also centres each study by itself, which is a correction. Harmony may `correct` more."""
    if scale:
        _scale(reference, query)
    rows = _components(reference, query, n_pcs, centre_each=scale)
    if correct:
        from harmonypy import run_harmony

        study = {"study": np.repeat(["reference", "query"], [len(reference), len(query)])}
        rows = run_harmony(rows, study, "study", theta=theta, verbose=False, ncores=THREADS).Z_corr
    return _vote(rows, reference.obs[LABELS], k, metric)


PEERS = {"uncorrected": uncorrected, "knn": neighbours, "harmony": partial(neighbours, correct=True), "ingest": ingest}


def _accuracy(name, files, settings):
    reference, query = map(anndata.read_h5ad, files)
    return float(np.mean(PEERS[name](reference, query, **settings) == query.obs[LABELS].to_numpy()))


def main(name, reference, query, grid):
    warnings.simplefilter("ignore")
    grid = json.loads(grid)
    tried = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    scores = [_accuracy(name, (reference, query), settings) for settings in tried]
    best = int(np.argmax(scores))
    print(json.dumps({"accuracy": scores[0], "best": scores[best], "settings": tried[best], "tried": len(tried)}))
    print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0], file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
