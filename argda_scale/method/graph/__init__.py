"""The attention-regularised graph: affinities, the attention table and the symmetric weights."""
