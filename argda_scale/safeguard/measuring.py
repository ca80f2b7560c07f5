"""Moved to novelty/fitting.py."""

from argda_scale.novelty.fitting import target_lengths as target_lengths
from argda_scale.novelty.fitting import usual_lengths as usual_lengths
