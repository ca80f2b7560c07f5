"""`adapt` for AnnData objects: the same reading and the same fit, with the result written into them."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from argda_scale.cli.options import budget_of
from argda_scale.errors import InputError
from argda_scale.estimator import ARGDA
from argda_scale.io.adapters import is_instance
from argda_scale.io.formats.anndata_store import open_object
from argda_scale.io.hints import Hints
from argda_scale.io.readers import Reader
from argda_scale.io.staging import Staging
from argda_scale.jobs import make_job
from argda_scale.parameters import check_parameters
from argda_scale.preprocessing.loading import read_domains
from argda_scale.report.progress import watching
from argda_scale.results import Fit

_FLAG = re.compile(r"--(labels|domain|features|target-features)\b")
_CELL_BYTES = 24  # a query cell's three columns of obs, with pandas' copies


def annotate(
    reference: Any,
    query: Any,
    labels: str | None = None,
    domain: str | None = None,
    *,
    features: str | None = None,
    target_features: str | None = None,
    known: Any = None,
    baseline: Any = None,
    **settings: Any,
) -> ARGDA:
    """Label the cells of `query` from those of `reference`, and return the fitted model.

    Both are AnnData objects, in memory or backed, whose genes are matched by name. `query.obs` gets `argda_label`,
    `argda_confidence` and `argda_novelty`, and the `obsm` of both gets `X_argda`, their joint embedding.

    `labels` and `domain` name columns of `obs`. `features` names a layer, a key of `obsm` or "raw", and
    `target_features` the query's, if it differs. `known` maps the names or numbers of query cells to their labels.
    `baseline` are your own model's probabilities for the query's cells. `settings` are those of `ARGDA`.
    """
    model = ARGDA(**settings)
    check_parameters(params := model.get_params(deep=False))
    objects = {"the reference": reference, "the query": query}
    for name, adata in objects.items():
        _check_object(adata, name)
    known, hints = _by_row(known, query), Hints(features, target_features, labels, domain=domain)
    if model.work_dir:  # which a cluster's workers share
        Path(model.work_dir).mkdir(parents=True, exist_ok=True)
    with watching(model.progress) as watch, tempfile.TemporaryDirectory(prefix="argda-", dir=model.work_dir) as folder:
        staging = Staging(Path(folder), budget_of(params), watch.progress)
        first, second = (open_object(adata, name, hints, staging) for name, adata in objects.items())
        try:
            with read_domains(first, second, hints, staging, model.standardize) as (source, target):
                assert source.labels is not None
                data, named = (
                    (source.features, source.labels.values(), target.features),
                    (source.domains, target.domains),
                )
                job = make_job(params, *data, known=known, named_domains=named, baseline=baseline)
                job = replace(job, output_bytes=job.layout.n * (4 * job.layout.components + _CELL_BYTES))
                model._fit_job(job, watch, lambda fit: _write(fit, reference, query))
        except InputError as error:  # the readers name the command's flags
            raise InputError(_FLAG.sub(lambda flag: flag[1].replace("-", "_") + "=", str(error))) from None
    if domain:
        column = {"name": domain, "target": target.domains.texts if target.domains else []}
        model._set_fitted(replace(model._saved, domain_column=column))
    return model


def _check_object(adata: Any, name: str) -> None:
    if not is_instance(adata, "anndata", "AnnData"):
        raise InputError(
            f"{name.capitalize()} is of type {type(adata).__name__}; give an AnnData object. For files, use "
            "argda_scale.adapt, and for arrays or frames ARGDA().fit."
        )
    if adata.is_view and adata.isbacked:
        raise InputError(f"{name.capitalize()} is a view of a backed file, which takes no result; call .to_memory().")


def _by_row(known: Any, query: Any) -> Any:
    """`known` with row numbers for the names of cells. The fit checks the rest."""
    if not hasattr(known, "items") or not (names := [key for key, _ in known.items() if isinstance(key, str)]):
        return known
    once = pd.Series(np.arange(query.n_obs), query.obs_names)[~query.obs_names.duplicated(keep=False)]
    if strange := [name for name in names if name not in once.index]:
        raise InputError(f"known names {strange[0]!r}, which is no single cell of the query; use its obs_names.")
    return pd.Series(
        [label for _, label in known.items()],
        [once[key] if isinstance(key, str) else key for key, _ in known.items()],
        object,
    )


def _whole(rows: Reader) -> np.ndarray:
    matrix = np.empty(rows.shape, np.float32)
    for first, block in rows.blocks(step=2**12):
        matrix[first : first + len(block)] = block
    return matrix


def _write(fit: Fit, reference: Any, query: Any) -> None:
    embeddings = _whole(fit.source_embedding), _whole(fit.target_embedding)
    names = fit.saved.answers
    # As objects, since anndata 0.12 cannot write pandas 3's strings.
    categories = pd.Index(names, object if names.dtype.kind in "OUT" else None)
    query.obs["argda_label"] = pd.Categorical.from_codes(fit.answers, categories).remove_unused_categories()
    query.obs["argda_confidence"], query.obs["argda_novelty"] = fit.confidence, fit.novelty
    reference.obsm["X_argda"], query.obsm["X_argda"] = embeddings
