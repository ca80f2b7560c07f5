"""The propagators, and the choice among them."""

from argda_scale.blocks.layout import Layout
from argda_scale.propagation.diffusion import Diffusion
from argda_scale.propagation.relaxation import Relaxation
from argda_scale.propagation.scores import Propagator
from argda_scale.propagation.truncated import Truncated

PROPAGATORS: tuple[type[Propagator], ...] = (Truncated, Relaxation, Diffusion)


def propagator_for(layout: Layout) -> type[Propagator]:
    """The first that suits these sizes."""
    return next(kind for kind in PROPAGATORS if kind.suits(layout))
