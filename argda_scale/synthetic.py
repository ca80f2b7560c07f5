"""A two-domain task of any size, for the demo and the benchmarks.

Each class is a curved manifold of 8 dimensions, and the classes overlap. The target is the source seen through a
mild linear map, an offset and a nuisance variation of its own, so that 1-NN without adaptation gets 50 to 80%.
"""

import numpy as np

_LATENT, _CURVES, _SIGNAL, _NUISANCE = 8, 16, 24, 4
_BLOCK = 4_096
_DOMAINS = ("source", "target")


class Generator:
    """Rows depend only on the seed and their number, so any range can be made alone."""

    def __init__(self, n_features: int = 64, n_classes: int = 10, seed: int = 0) -> None:
        self.n_features, self.n_classes, self.seed = n_features, n_classes, seed
        rng = np.random.default_rng(seed)

        def normal(*shape: int, scale: float) -> np.ndarray:
            return (scale * rng.standard_normal(shape)).astype(np.float32)

        self._centres = normal(n_classes, _SIGNAL, scale=0.62)
        self._planes = normal(n_classes, _LATENT + _CURVES, _SIGNAL, scale=0.2)
        self._planes[:, :_LATENT] *= 1.5
        self._waves = normal(_LATENT, _CURVES, scale=0.45)
        self._class_shifts = normal(n_classes, _SIGNAL, scale=0.25)
        self._distortion = np.eye(_SIGNAL, dtype=np.float32) + normal(_SIGNAL, _SIGNAL, scale=0.07)
        self._offset = normal(_SIGNAL, scale=1.15)
        self._nuisance = normal(_NUISANCE, _SIGNAL, scale=0.15)
        self._lift = normal(_SIGNAL, n_features, scale=n_features**-0.5)

    def rows(self, domain: str, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Features (float32) and labels (int32) of rows `start` to `stop` of "source" or "target"."""
        features = np.empty((stop - start, self.n_features), np.float32)
        labels = np.empty(stop - start, np.int32)
        for first in range(start - start % _BLOCK, stop, _BLOCK):
            low, high = max(first, start), min(first + _BLOCK, stop)
            for whole, block in zip((features, labels), self._block(domain, first // _BLOCK), strict=True):
                whole[low - start : high - start] = block[low - first : high - first]
        return features, labels

    def _block(self, domain: str, number: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng([self.seed, _DOMAINS.index(domain), number])
        labels = rng.integers(self.n_classes, size=_BLOCK, dtype=np.int32)
        latent = rng.standard_normal((_BLOCK, _LATENT), np.float32)
        curved = np.hstack([latent, np.sin(latent @ self._waves)])
        signal = self._centres[labels] + np.einsum("ik,ikj->ij", curved, self._planes[labels])
        if domain == "target":
            signal = (signal + self._class_shifts[labels]) @ self._distortion + self._offset
            signal += rng.standard_normal((_BLOCK, _NUISANCE), np.float32) @ self._nuisance
        noise = rng.random((_BLOCK, self.n_features), np.float32) - np.float32(0.5)
        return signal @ self._lift + noise * np.float32(1.5 * self.n_features**-0.5), labels
