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
from argda_scale.model.drift import Monitor
from argda_scale.model.prediction import Rows, map_projected, predict_labels, require_novelty, warn_of_lacking_baseline
from argda_scale.model.storage import Saved, read_model, write_model
from argda_scale.panel.pooling import recalibrated
from argda_scale.parameters import portable_settings
from argda_scale.preprocessing.baseline import check_baseline
from argda_scale.preprocessing.encoder import input_columns
from argda_scale.preprocessing.features import check_values, warn_of_gaps
from argda_scale.preprocessing.inputs import make_job, warn_of_no_target, warn_of_skipped_steps
from argda_scale.preprocessing.validation import check_new_rows
from argda_scale.preprocessing.vectors import aligned, domain_numbers, known_by_row, row_index, target_index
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
    memory : str or int, default=None
        The bound on the process's peak resident size, such as "1GB". None follows the free memory.
    standardize : {"auto", "joint", "domain", None}, default="auto"
        Scale columns to unit variance, over both domains or within each. "auto" scales only a table in mixed units.
    class_prior : "auto", None, list or dict, default="auto"
        The target's class priors, in `classes_` order or by label. "auto" allows for label shift, and None assumes
        the source's priors.
    class_weight : None, "balanced" or dict, default=None
        A row's label maximises probability × weight. "balanced" weighs a class by the inverse of its source prior,
        and a class that a dict omits weighs 1. The probabilities do not change.
    unknown : str or int, default=None
        The label of target rows that fit no source class. Those rows stay out of the alignment.
    safeguard : bool, default=True
        Pool ARG-DA with plain classifiers, weighted by the evidence. False gives ARG-DA alone.
    random_state : int, default=0
        The seed. The same seed gives the same output for any budget, threads or cluster.

    Other Parameters
    ----------------
    n_jobs : int, default=None
        The number of threads. None or -1 means all cores.
    work_dir : path, default=None
        A folder for scratch and checkpoints. With it, a killed fit resumes when repeated.
    scheduler : str, Client or cluster, default=None
        A dask.distributed cluster, whose workers must share `work_dir`.
    progress, verbose : bool, default=False
        Show the progress on standard error; log each round at level WARNING in place of INFO.
    callback : callable, default=None
        Called after each round with its record and its pseudo-labels.
    normalize : bool or "auto", default="auto"
        Scale rows to unit length. "auto" does unless that would merge the classes.
    max_rank : int, default=256
        The principal axes that are kept as the PCA space.
    n_components : int, default=None
        The columns of the embedding. None means max(40, 2 × classes).
    kernel, kernel_params, n_landmarks : str, dict and int, default=None, None and 1024
        Kernel ARG-DA, on this many Nyström features.
    base_estimator : "auto", "linear", "paper", None or classifier, default="auto"
        The classifier that makes each round's first guess. None is the neighbours' votes, "linear" is logistic
        regression, and "auto" tries both on the source.
    n_neighbors, n_votes : int, default=8 and 5
        The links from each row in the graph; the source rows that vote on a target row's first guess.
    regularization, compactness, repulsion : float, default=0.003, 0.5 and 0.25
        In the eigenproblem: the ridge, as a share of the total variance; the weight of the within-class scatter; and
        that of the distance between classes, under 1.
    alpha : float, default=None
        The α of label propagation. None grows it with the target, from 0.8 to 0.995.
    balance : float, default=0.8
        How strongly the target's labels are drawn to the class priors, from 0 to 1.
    attention, propagate, soft : bool, default=True
        Use the attention table; label propagation; and distance-weighted votes with soft pseudo-labels.
    feel : bool or "auto", default="auto"
        Use the graph term in the eigenproblem. "auto" leaves it out of a large job.
    max_iter, tol : int and float, default=10 and None
        The most rounds after round 0, and the share of changed labels under which they stop.
    neighbors : {"auto", "exact", "cells", "nndescent"}, default="auto"
        The neighbour search. "cells" is an inverted-list (IVF) index.
    n_probes : int, default=None
        The inverted lists that each query visits. None takes the fewest that reach a recall of 0.95.
    eigen_solver : {"auto", "eigh", "eigsh"}, default="auto"
        The eigensolver.

    Attributes
    ----------
    target_labels_, baseline_labels_ : ndarray of shape (n_target,)
        Each target row's label, and the baseline's. After `update`, the baseline is the model before.
    target_proba_ : ndarray of shape (n_target, n_classes)
        The class probabilities. With over 2,000 classes, a CSR array of each row's 8 likeliest.
    target_novelty_ : ndarray of shape (n_target,)
        How unlike every source class each target row is, from 0 to 1.
    class_shares_ : ndarray of shape (n_classes,)
        The target's estimated class priors.
    assessment_ : dict
        The verdict with its reason, the baseline, and the weights of the panel's members.
    history_ : list of dict
        A record of each round.
    variance_kept_ : float
        The share of the variance that the PCA space holds.
    classes_, n_features_in_, feature_names_in_, n_iter_
        As in scikit-learn.

    Notes
    -----
    If the memory budget has no room for the target's results, they are Zarr arrays in a temporary folder.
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
        """Adapt from the labelled rows to the target, and label it.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The source, or both domains if `sample_domain` is given. It is read a block at a time.
        y : array-like of shape (n_rows,)
            The labels. Those of target rows are never read.
        X_target : array-like of shape (n_target, n_features), default=None
            The rows to label.
        sample_domain : array-like of shape (n_rows,), default=None
            The id of each row's domain, negative for target rows.
        known : dict or Series, default=None
            The labels of some target rows, by row number.
        baseline : classifier or array-like of shape (n_target, n_classes), default=None
            The model to beat: a fitted classifier that takes the rows as given, or its probabilities.

        Returns
        -------
        ARGDA
            This model, fitted.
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
        """Adapt to the next batch from this model's memory of each class, without the source.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The batch, as for `predict`. It becomes the new model's target.
        sample_domain, known, baseline
            As for `fit`, about the rows of `X`. Without a `baseline`, the labels are compared with this model's.

        Returns
        -------
        ARGDA
            A new model. This one stays as it is.

        Notes
        -----
        A `class_prior` holds for one target. To give the batch's, set it on this model first.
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
        """Test whether a batch has moved from the fitted target by enough to matter.

        Parameters
        ----------
        X, sample_domain
            As for `predict`.

        Returns
        -------
        dict
            `drifted`, which is None for too few rows to judge; a `score` that is over 1 if so; the `reason`; and the
            `columns` that moved most, by name or else by number.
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
        """Fit, and embed `X`.

        Parameters
        ----------
        X, y, X_target, sample_domain, known, baseline
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_components)
        """
        self.fit(X, y, X_target, sample_domain=sample_domain, known=known, baseline=baseline)
        return self.transform(X, sample_domain=1 if sample_domain is None else sample_domain)

    def transform(self, X: Any, *, sample_domain: Any = None, allow_source: bool = True) -> Any:
        """Embed rows in the space that both domains share.

        Parameters
        ----------
        X, sample_domain, allow_source
            As for `predict`.

        Returns
        -------
        ndarray of shape (n_rows, n_components)
        """
        rows = self._new_rows(X, sample_domain)
        return map_projected(self._model, rows, lambda block: self._model.embed(block.pca_rows))

    def predict_proba(
        self, X: Any, *, sample_domain: Any = None, allow_source: bool = True, baseline: Any = None
    ) -> Any:
        """Give the class probabilities of new rows.

        Parameters
        ----------
        X, sample_domain, allow_source, baseline
            As for `predict`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            With over 2,000 classes, a CSR array of each row's 8 likeliest.
        """
        rows = self._new_rows(X, sample_domain, baseline)
        warn_of_lacking_baseline(self._saved, rows.baseline)
        stored = self._saved.calibration_for(baseline is not None)
        proba = map_projected(self._model, rows, lambda block: recalibrated(self._model.proba(block), stored))
        return as_matrix(proba, len(self.classes_))

    def predict(
        self, X: Any, *, sample_domain: Any = None, allow_source: bool = True, baseline: Any = None
    ) -> np.ndarray:
        """Label new rows from their nearest fitted rows. For the fitted target, `target_labels_` is more accurate.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            Rows with the columns of the fit. After `annotate`, an AnnData object will do.
        sample_domain : int or array-like of shape (n_rows,), default=None
            The domain of each row, or of all. None means the target.
        allow_source : bool, default=True
            Ignored. skada passes it.
        baseline : classifier or array-like of shape (n_rows, n_classes), default=None
            The fit's `baseline` again, or its probabilities for these rows. A model does not store it.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        rows = self._new_rows(X, sample_domain, baseline)
        warn_of_lacking_baseline(self._saved, rows.baseline)
        return predict_labels(replace(self._saved, settings={"unknown": self.unknown}), rows)

    def novelty(self, X: Any, *, sample_domain: Any = None) -> np.ndarray:
        """Score how unlike every source class each new row is, as `target_novelty_` does.

        Parameters
        ----------
        X, sample_domain
            As for `predict`.

        Returns
        -------
        ndarray of shape (n_rows,)
            From 0 to 1. Over 0.5, a row is of no known class.
        """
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
        """Give the accuracy of `predict`.

        Parameters
        ----------
        X, sample_domain, allow_source
            As for `predict`.
        y : array-like of shape (n_rows,)
            The true labels. For one that is no class, `unknown` is the right answer.
        sample_weight : array-like of shape (n_rows,), default=None
            The weight of each row.

        Returns
        -------
        float
        """
        said, y = self.predict(X, sample_domain=sample_domain), aligned(y, X, "y")
        if self.unknown is None:
            return float(accuracy_score(y, said, sample_weight=sample_weight))
        right = agreements(np.ravel(np.asarray(y, object)), said, self.classes_, self.unknown)
        return float(np.average(right, weights=sample_weight))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model for `load`, without the fitted target's results.

        Parameters
        ----------
        path : path or URL
            One file if the name ends in .zip, and otherwise a folder.
        """
        check_is_fitted(self)
        settings = portable_settings(self.get_params(deep=False), self.classes_)
        write_model(path, replace(self._saved, settings=settings))

    def __sklearn_clone__(self) -> Self:
        """The clone shares the `scheduler`, since a Client cannot be copied."""
        bare: Any = object.__new__(type(self))
        vars(bare).update(vars(self), scheduler=None)
        return BaseEstimator.__sklearn_clone__(bare).set_params(scheduler=self.scheduler)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if not isinstance(cluster := self.scheduler, str | None):  # a Client or a cluster cannot be pickled
            state["scheduler"] = getattr(cluster, "scheduler_address", None) or getattr(
                cluster.scheduler, "address", None
            )
        # A Zarr array's folder would not outlive this model.
        return {name: each[:] if isinstance(each, zarr.Array) else each for name, each in state.items()}

    def _fit_job(self, job: Job, watch: Watch, collect: Callable[["Fit"], None] | None = None) -> None:
        """Run the job, and set the fitted attributes. `collect` gets the `Fit` while its scratch lasts."""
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
    """Read a saved model, of this release or an earlier one.

    Parameters
    ----------
    path : path or URL
        What `ARGDA.save` wrote, or the model.zarr of a result.

    Returns
    -------
    ARGDA
        It predicts and transforms as the fitted model did.
    """
    saved, model = read_model(path), ARGDA()
    # A later release may record settings that this one lacks. They decide nothing after the fit.
    model.set_params(**{name: value for name, value in saved.settings.items() if name in model.get_params()})
    model._set_fitted(saved)
    return model
