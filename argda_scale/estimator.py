"""The scikit-learn estimator."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import zarr
from sklearn.base import BaseEstimator, ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from argda_scale.class_scores import as_matrix
from argda_scale.errors import InputError
from argda_scale.evaluation.audit import agreements, restored_assessment
from argda_scale.evaluation.methods import Reviewing, reviewable, with_memory_for_review
from argda_scale.evaluation.verdict import of_update
from argda_scale.io.readers import Reader
from argda_scale.job import Job
from argda_scale.jobs import make_job, warn_of_no_target, warn_of_skipped_steps
from argda_scale.model.drift import Monitor
from argda_scale.model.prediction import Rows, map_projected, predict_labels, require_novelty, warn_of_lacking_baseline
from argda_scale.model.storage import Saved, read_model, write_model
from argda_scale.panel.calibration import recalibrated
from argda_scale.parameters import portable_settings
from argda_scale.preprocessing.baseline import check_baseline
from argda_scale.preprocessing.encoder import input_columns
from argda_scale.preprocessing.known import known_by_row
from argda_scale.preprocessing.sample_domain import domain_numbers
from argda_scale.preprocessing.validation import check_new_rows
from argda_scale.preprocessing.values import check_values, warn_of_gaps
from argda_scale.preprocessing.vectors import aligned, row_index, target_index
from argda_scale.report.document import Reporting
from argda_scale.report.progress import Watch, watching
from argda_scale.settings import Parameters

if TYPE_CHECKING:
    from argda_scale.results import Fit


class ARGDA(
    Parameters, Reporting, Reviewing, ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, BaseEstimator
):
    """Label a target domain from a labelled source domain, and embed both in one space.

    Parameters
    ----------
    memory : the bound on the process's peak resident size, such as "1GB". None follows what is free.
    standardize : "joint" or "domain" scales columns to unit variance, together or in each domain. "auto" scales
        those of a data frame or table file if they are in mixed units. None never scales.
    class_prior : the target's class priors, in `classes_` order or by label. "auto" allows for label shift, and None
        assumes the source's.
    unknown : the label of target rows that fit no source class, which then stay out of the alignment.
    safeguard : pool ARG-DA with plain classifiers, weighted by the evidence. False gives ARG-DA alone.
    random_state : the seed. The same one gives the same output for any budget, threads or cluster.

    Other Parameters
    ----------------
    Resources, which never change a label:

    n_jobs : threads. None or -1 means all cores.
    work_dir : a folder for scratch and checkpoints. With it, a killed fit resumes when repeated.
    scheduler : a dask.distributed address. Its workers must share `work_dir`.
    progress : show where the fit is and the time left, on standard error.
    verbose : log each round at level WARNING, which shows without any logging set-up, in place of INFO.
    callback : called after each round with its record and its pseudo-labels.

    The features and the embedding:

    normalize : scale rows to unit length. "auto" does unless that would lose the classes.
    max_rank : principal axes kept as the PCA space. `variance_kept_` reports what they hold.
    n_components : columns of the embedding. None means max(40, 2 × classes).
    kernel, kernel_params, n_landmarks : kernel ARG-DA, on this many Nyström features.

    The method:

    base_estimator : what makes the first guess. None is the votes, "linear" is logistic regression, and "auto"
        tries both on the source. Or any scikit-learn classifier; a copy is trained on a sample in each round.
    n_neighbors, n_votes : links from each row in the graph; source rows that vote on a target row's first guess.
    regularization : the ridge of SP.1, as a share of the total variance.
    compactness : weight of the within-class scatter in SP.1.
    repulsion : how hard classes are pushed apart, from 0 to under 1.
    alpha : the α of label propagation. None grows it with the target, from 0.8 to 0.995.
    balance : how hard the target's labels are drawn to the class priors, from 0 to 1.
    attention, feel, propagate : the attention table, the graph term of SP.1, and label propagation. "auto" leaves
        the graph term out of a large job.
    soft : weigh votes by distance, and share a doubtful target row among its likely classes in SP.1.
    max_iter, tol : rounds after round 0, and the share of changed labels under which they stop. None means 0.002,
        or more for a large job, whose rounds run on a sample first.
    neighbors : the search: "exact", "cells" (inverted lists), "nndescent" or "auto".
    n_probes : lists that each query visits. None takes the fewest that reach a recall of 0.95.
    eigen_solver : "eigh", "eigsh" or "auto".

    Attributes
    ----------
    classes_, n_features_in_, feature_names_in_, n_iter_ : as in scikit-learn.
    target_labels_ : one label for each target row, in input order.
    target_proba_ : n_target × classes. If too large for the budget, a Zarr array in a temporary folder.
        With over 2,000 classes, a CSR array of each row's 8 best.
    target_novelty_ : from 0 to 1 for each target row: how unlike every source class it is.
    baseline_labels_ : what the baseline says of the target. After `update`, that is the model before.
    class_shares_ : the target's estimated class priors, in `classes_` order.
    assessment_ : a dict: the verdict with its reason, the baseline, and the weights of the panel's members.
    history_ : a dict for each round.
    variance_kept_ : the share of the variance that the PCA space holds.
    """

    _DOMAIN: ClassVar = {"sample_domain": True}
    _DOMAIN_AFTER_FIT: ClassVar = {"sample_domain": True, "allow_source": True}
    __metadata_request__fit: ClassVar = _DOMAIN
    __metadata_request__transform: ClassVar = _DOMAIN_AFTER_FIT
    __metadata_request__predict: ClassVar = _DOMAIN_AFTER_FIT
    __metadata_request__predict_proba: ClassVar = _DOMAIN_AFTER_FIT
    __metadata_request__score: ClassVar = _DOMAIN_AFTER_FIT | {"sample_weight": True}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def fit(
        self,
        X: Any,
        y: Any,
        X_target: Any = None,
        *,
        sample_domain: Any = None,
        known: Any = None,
        baseline: Any = None,
    ) -> Self:
        """Adapt from the labelled rows `X` to `X_target`, or to the rows whose `sample_domain` is negative.

        Each id in `sample_domain` is a domain of its own. `known` maps target row numbers to their labels.
        `baseline` is the model to beat: a fitted classifier that takes the rows as given, or its probabilities.
        """
        with watching(self.progress) as watch:
            if X_target is not None:
                warn_of_skipped_steps(self)
            given = {"sample_domain": sample_domain, "known": known, "baseline": baseline}
            job = make_job(self.get_params(deep=False), X, y, X_target, **given)
            if not len(job.target):
                warn_of_no_target(job.classes)
            self._fit_job(job, watch)
            self._target_index = target_index(X, X_target, sample_domain)
        return self

    def update(self, X: Any, *, sample_domain: Any = None, known: Any = None, baseline: Any = None) -> Self:
        """A new model, adapted to the batch `X` from this one's memory of each class. This one stays as it is.

        `X` is as for `predict`, and becomes the new model's target. `sample_domain` and `known` are about its rows.
        """
        from argda_scale.update import Update, batch_domains, by_label, inherited_settings

        with watching(self.progress) as watch:
            batch, inherited = self._checked(X), inherited_settings(self._saved)
            update = Update(self._saved, batch, batch_domains(aligned(sample_domain, X, "sample_domain"), batch))
            params, known = self.get_params(deep=False), known_by_row(known, row_index(X))
            if self.class_prior is self._fitted_prior:  # if not, it was set since the fit, for this batch
                params["class_prior"] = inherited["class_prior"]
            later = clone(self).set_params(**by_label(params, self.classes_))
            later._fit_job(update.job(params, update.labels, known, baseline, X), watch)
            later._target_index = row_index(X)
        later.assessment_.update(of_update(later.assessment_))  # in place: the saved model and the report share it
        return later

    def drift(self, X: Any, *, sample_domain: Any = None) -> dict[str, Any]:
        """Whether the batch `X` has moved from the fitted target, in its features or class priors, enough to matter.

        A dict of `drifted`, a `score` that is over 1 if so, and the `reason`. `X` is read a block at a time.
        """
        rows = self._new_rows(X, sample_domain)
        if self._saved.reference is None:
            raise InputError("This model is from a release before 0.4.0, and cannot tell drift; fit it again.")
        monitor = Monitor(self._saved, rows.reader)
        for first, block in rows.reader.blocks():
            check_values(rows.reader, first, block)
            monitor.add(first, block, rows.domains[first : first + block.shape[0]])
        return monitor.result()

    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        X_target: Any = None,
        *,
        sample_domain: Any = None,
        known: Any = None,
        baseline: Any = None,
    ) -> Any:
        """Fit, and embed `X`."""
        self.fit(X, y, X_target, sample_domain=sample_domain, known=known, baseline=baseline)
        return self.transform(X, sample_domain=1 if sample_domain is None else sample_domain)

    def transform(self, X: Any, *, sample_domain: Any = None, allow_source: bool = True) -> Any:
        """Embed rows. They are taken as target rows unless `sample_domain` says otherwise."""
        rows = self._new_rows(X, sample_domain)
        return map_projected(self._model, rows, lambda block: self._model.embed(block.pca_rows))

    def predict_proba(
        self, X: Any, *, sample_domain: Any = None, allow_source: bool = True, baseline: Any = None
    ) -> Any:
        """Class probabilities of unseen rows, from their nearest fitted rows. With over 2,000 classes, a CSR array.

        A model holds no classifier of the user's, so the fit's `baseline` has its say only if it is given again.
        """
        rows = self._new_rows(X, sample_domain, baseline)
        warn_of_lacking_baseline(self._saved, rows.baseline)
        stored = self._saved.calibration_for(baseline is not None)
        proba = map_projected(self._model, rows, lambda block: recalibrated(self._model.proba(block), stored))
        return as_matrix(proba, len(self.classes_))

    def predict(
        self, X: Any, *, sample_domain: Any = None, allow_source: bool = True, baseline: Any = None
    ) -> np.ndarray:
        """Labels of unseen rows. For the fitted target, `target_labels_` is the better answer."""
        rows = self._new_rows(X, sample_domain, baseline)
        warn_of_lacking_baseline(self._saved, rows.baseline)
        return predict_labels(replace(self._saved, settings={"unknown": self.unknown}), rows)

    def novelty(self, X: Any, *, sample_domain: Any = None) -> np.ndarray:
        """How unlike every source class each new row is, from 0 to 1, as `target_novelty_`."""
        rows = self._new_rows(X, sample_domain)
        require_novelty(self._model)
        return map_projected(self._model, rows, self._model.novelty)

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        sample_domain: Any = None,
        allow_source: bool = True,
    ) -> float:
        """The accuracy of `predict`. With `unknown`, that is the right answer for a label that is no class."""
        said, y = self.predict(X, sample_domain=sample_domain), aligned(y, X, "y")
        if self.unknown is None:
            return float(accuracy_score(y, said, sample_weight=sample_weight))
        right = agreements(np.ravel(np.asarray(y, object)), said, self.classes_, self.unknown)
        return float(np.average(right, weights=sample_weight))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model for `load`: as one file if `path` ends in .zip, and otherwise as a folder.

        The fitted target's results are not in it.
        """
        check_is_fitted(self)
        settings = portable_settings(self.get_params(deep=False), self.classes_)
        write_model(path, replace(self._saved, settings=settings))

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        # A Zarr array's folder would not outlive this model.
        return {name: each[:] if isinstance(each, zarr.Array) else each for name, each in state.items()}

    def _fit_job(self, job: Job, watch: Watch, collect: Callable[["Fit"], None] | None = None) -> None:
        """`collect` sees the fit while its scratch lasts."""
        # Late, so that a loaded model predicts without waiting for dask and numba.
        from argda_scale.pipeline import run_job
        from argda_scale.report.digest import digest_of, with_memory_for_digest

        watch.expect_rounds(self.max_iter)
        with run_job(with_memory_for_review(with_memory_for_digest(job)), watch.progress) as fit:
            self._digest = digest_of(job, fit, watch)
            if collect:
                collect(fit)
            self._reviewable, folder = reviewable(job, fit), job.resources.work_dir
            self._set_fitted(fit.saved)
            self.target_labels_ = fit.kept(fit.answers, folder, fit.saved.answers)
            self.baseline_labels_ = fit.kept(fit.baseline_labels, folder, job.classes)
            self.target_novelty_, self.target_proba_ = fit.kept(fit.novelty, folder), fit.kept(fit.proba, folder)

    def _set_fitted(self, fitted: Saved) -> None:
        for stale in ("feature_names_in_", "target_proba_"):
            self.__dict__.pop(stale, None)
        width, names = input_columns(fitted.n_features, fitted.feature_names, fitted.encoding)
        if names:
            self.feature_names_in_ = np.array(names, object)
        self._saved, self._fitted_prior = fitted, self.class_prior
        self._model, self.classes_, self.n_features_in_ = fitted.model, fitted.classes, width
        self.history_, self.n_iter_ = fitted.history, max(1, len(fitted.history))
        self.variance_kept_ = fitted.variance_kept
        self.assessment_ = restored_assessment(fitted.assessment, fitted.classes)
        self.class_shares_ = None if fitted.class_shares is None else np.array(fitted.class_shares)

    @property
    def _n_features_out(self) -> int:
        return int(self._model.mapping.shape[1])

    def _checked(self, X: Any) -> Reader:
        """Unseen rows, checked against the fitted ones and encoded."""
        check_is_fitted(self)
        return check_new_rows(X, self._saved)

    def _new_rows(self, X: Any, sample_domain: Any, baseline: Any = None) -> Rows:
        source = self._checked(X)
        warn_of_gaps(source)
        domains = domain_numbers(self._saved.domain_names, aligned(sample_domain, X, "sample_domain"), source)
        if baseline is not None:
            baseline = check_baseline(baseline, self.classes_, self.classes_, source, X)
        return Rows(source, domains, self.n_jobs, baseline=baseline)


def load(path: str | os.PathLike[str]) -> ARGDA:
    """Read a model that `ARGDA.save` wrote. It predicts and transforms as the fitted one did."""
    saved, model = read_model(path), ARGDA()
    # A later release may record settings that this one lacks. They decide nothing after the fit.
    model.set_params(**{name: value for name, value in saved.settings.items() if name in model.get_params()})
    model._set_fitted(saved)
    return model
