"""The most that a saved model may claim to hold. It is checked before any array is read."""

from collections.abc import Mapping
from typing import Any

from argda_scale.basics.settings import MAX_CLASSES, MAX_DOMAINS, MAX_FEATURES, MAX_LANDMARKS, MAX_NEIGHBORS, MAX_RANK
from argda_scale.model.drift import AXES, MOST_CENTRES
from argda_scale.model.exemplars import most_exemplars

_TARGET_ROWS, _SOURCE_ROWS, _TARGET_ROWS_A_CLASS = 50_000, 5_000, 8


def most_kept(n_classes: int) -> tuple[int, int]:
    """The source rows and the target rows that a model may keep."""
    return max(_SOURCE_ROWS, n_classes), max(_TARGET_ROWS, _TARGET_ROWS_A_CLASS * n_classes)


def check_limits(shapes: Mapping[str, tuple[int, ...]], attributes: Mapping[str, Any]) -> None:
    """Raise ValueError for a size that no fit gives."""
    features, kept = attributes["n_features"], sum(most_kept(len(attributes["classes"])))
    mapped = MAX_LANDMARKS if "normalization" in shapes else features
    remembered = sum(most_exemplars(len(attributes["classes"])))
    limits = {
        "kept_rows": (kept, MAX_RANK),
        "kept_scores": (kept, MAX_CLASSES),
        "kept_proba": (kept, MAX_CLASSES),
        "mapping": (MAX_RANK, MAX_RANK),
        "origin": (MAX_RANK,),
        "mean": (mapped,),
        "basis": (mapped, MAX_RANK),
        "shift": (MAX_DOMAINS + 2, features),
        "scale": (MAX_DOMAINS + 2, features),
        "landmarks": (MAX_LANDMARKS, features),
        "normalization": (MAX_LANDMARKS, MAX_LANDMARKS),
        "exemplar_rows": (remembered, features),
        "exemplar_labels": (remembered,),
        "outlier_anchors": (4_096, 65),
        "outlier_levels": (4_096,),
        "drift_centres": (MOST_CENTRES, AXES),
    }
    claims = [
        ("it", features, "features", MAX_FEATURES),
        ("it", len(attributes["classes"]), "classes", MAX_CLASSES),
        ("it", attributes["n_neighbors"], "neighbours", MAX_NEIGHBORS),
    ]
    for name, most in limits.items():
        claims += [(name, *claim) for claim in zip(shapes.get(name, ()), ("rows", "columns"), most, strict=False)]
    for owner, size, unit, limit in claims:
        if size > limit:
            raise ValueError(f"{owner} claims {size:,} {unit}, and the limit is {limit:,}")
