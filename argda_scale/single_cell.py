"""`adapt` for AnnData objects: the same reading and the same fit, with the result written into them."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from argda_scale.cli.options import budget_of
from argda_scale.errors import InputError
from argda_scale.estimator import ARGDA
from argda_scale.io.adapters import is_instance
from argda_scale.io.formats.anndata_store import open_object
from argda_scale.io.hints import Hints
from argda_scale.io.readers import Reader
from argda_scale.io.staging import Staging
from argda_scale.parameters import check_parameters
from argda_scale.preprocessing.baseline import check_baseline
from argda_scale.preprocessing.domain_files import read_domains
from argda_scale.preprocessing.genes import gene_hints, model_genes
from argda_scale.preprocessing.inputs import make_job
from argda_scale.preprocessing.vectors import known_by_row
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
    key_added: str = "argda",
    **settings: Any,
) -> ARGDA:
    """Label the cells of `query` from those of `reference`, and embed both in one space.

    `query.obs` gets `argda_label`, `argda_confidence` and `argda_novelty`, and the `obsm` of both gets `X_argda`.

    Parameters
    ----------
    reference, query : AnnData
        In memory or backed. Their genes are matched by name.
    labels, domain : str, optional
        The columns of `obs` that hold the reference's labels, and each cell's donor or batch.
    features, target_features : str, optional
        A layer, a key of `obsm` or "raw", in place of `X`; and the query's, if it differs.
    known : dict or Series, optional
        The labels of some query cells, by name or row number.
    baseline : classifier, array or DataFrame, optional
        Your own model, fitted on the reference's genes, or its probabilities for the query. A frame's rows are matched
        by `obs_names`.
    key_added : str, default "argda"
        The word in the names of what is written, so that a second annotation can stand beside the first.
    **settings
        Those of `ARGDA`.

    Returns
    -------
    ARGDA
        The fitted model, whose `predict` takes AnnData.
    """
    model = ARGDA(**settings)
    check_parameters(params := model.get_params(deep=False))
    objects = {"the reference": reference, "the query": query}
    for name, adata in objects.items():
        _check_object(adata, name)
    if not (isinstance(key_added, str) and key_added.strip()) or "/" in key_added:
        raise InputError(f"key_added is {key_added!r}; give a word without a slash, such as 'argda'.")
    known, hints = known_by_row(known, query.obs_names), Hints(features, target_features, labels, domain=domain)
    if model.work_dir:  # which a cluster's workers share
        Path(model.work_dir).mkdir(parents=True, exist_ok=True)
    with watching(model.progress) as watch, tempfile.TemporaryDirectory(prefix="argda-", dir=model.work_dir) as folder:
        staging = Staging(Path(folder), budget_of(params), watch.progress)
        first, second = (open_object(adata, name, hints, staging) for name, adata in objects.items())
        try:
            with read_domains(first, second, hints, staging) as (source, target):
                assert source.labels is not None
                X, X_target, named = source.features, target.features, (source.domains, target.domains)
                job = make_job(params, X, source.labels, X_target, known=known, named_domains=named)
                if baseline is not None:
                    rows = _genes_of(baseline, X, X_target) if hasattr(baseline, "classes_") else X_target
                    proba = check_baseline(baseline, job.classes, source.labels.names, rows, query)
                    job = replace(job, baseline=proba)
                n_cells = len(X) + len(X_target)
                job = replace(job, embeds=True, output_bytes=n_cells * (4 * job.layout.components + _CELL_BYTES))
                model._fit_job(job, watch, lambda fit: _write(fit, reference, query, key_added))
        except InputError as error:  # the readers name the command's flags
            raise InputError(_FLAG.sub(lambda flag: flag[1].replace("-", "_") + "=", str(error))) from None
    column = {"name": domain, "target": target.domains.texts if target.domains else []} if domain else None
    layer = {"features": target_features or features} if target_features or features else {}
    model._set_fitted(replace(model._saved, domain_column=column, file_hints=layer | gene_hints(X, X_target)))
    model._target_index = query.obs_names
    return model


def _check_object(adata: Any, name: str) -> None:
    if not is_instance(adata, "anndata", "AnnData"):
        raise InputError(
            f"{name.capitalize()} is of type {type(adata).__name__}; give an AnnData object. For files, use "
            "argda_scale.adapt, and for arrays or frames ARGDA().fit."
        )
    if adata.is_view and adata.isbacked:
        raise InputError(f"{name.capitalize()} is a view of a backed file, which takes no result; call .to_memory().")


def _genes_of(classifier: Any, reference: Reader, query: Reader) -> Reader:
    """The query's rows with the genes that a classifier was fitted on: those that it names, or the reference's."""
    whole, cells = (getattr(rows, "uncut", rows) for rows in (reference, query))
    genes = getattr(classifier, "feature_names_in_", None)
    if genes is None and getattr(classifier, "n_features_in_", None) == whole.shape[1]:
        genes = whole.columns
    return query if genes is None else model_genes(cells, list(genes), len(genes), "the baseline")[0]


def _write(fit: Fit, reference: Any, query: Any, key: str) -> None:
    embeddings = [rows[:] for rows in (fit.source_embedding, fit.target_embedding) if rows is not None]
    names = fit.saved.answers
    # As objects, since anndata 0.12 cannot write pandas 3's strings.
    categories = pd.Index(names, object if names.dtype.kind in "OUT" else None)
    query.obs[f"{key}_label"] = pd.Categorical.from_codes(fit.answers[:], categories).remove_unused_categories()
    query.obs[f"{key}_confidence"], query.obs[f"{key}_novelty"] = fit.confidence[:], fit.novelty[:]
    reference.obsm[f"X_{key}"], query.obsm[f"X_{key}"] = embeddings
