"""Reads files as the command line does, into plain values that a test can compare."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import sparse

from argda_scale.io.hints import Hints
from argda_scale.io.staging import Staging
from argda_scale.preprocessing.domain_files import read_domains
from argda_scale.preprocessing.encoder import encode_domains

# Square, so that a wrong orientation cannot show in the shape. Exact in float16 and in decimal.
X = np.random.default_rng(0).integers(0, 40, (6, 6)) / 4
Y = [3, 7, 42, 3, 7, 42]


@dataclass
class Read:
    X: np.ndarray
    y: list | None
    ids: list | None
    columns: tuple | None
    is_sparse: bool
    domains: list | None
    rows: list | None
    encoding: dict | None


def _values(labels):
    return labels and [[*labels.names.tolist(), None][code] for code in labels.codes]


def _plain(domain):
    blocks = [block for _, block in domain.features.blocks(step=4)]
    is_sparse = sparse.issparse(blocks[0])
    return Read(
        np.concatenate([block.toarray() if is_sparse else block for block in blocks]),
        _values(domain.labels),
        domain.ids and [name for _, block in domain.ids.spans() for name in block.to_pylist()],
        domain.features.columns,
        is_sparse,
        _values(domain.domains),
        None if domain.rows is None else domain.rows.tolist(),
        domain.features.encoding,
    )


def read(source, target=None, budget=None, standardize=False, alone=False, **flags):
    """(source, target). One file is read against a dense target of its width, unless it stands `alone`."""
    with tempfile.TemporaryDirectory() as folder:
        if target is None:
            target = Path(folder, "target.npy")
            np.save(target, X)
        staging = Staging(Path(folder), budget)
        with read_domains(str(source), None if alone else str(target), Hints(**flags), staging) as (first, second):
            named = first.domains, second.domains
            ours, theirs = encode_domains(first.features, first.labels.codes, second.features, standardize, named)
            return _plain(replace(first, features=ours)), _plain(replace(second, features=theirs))
