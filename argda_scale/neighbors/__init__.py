"""Nearest-neighbour search: one interface over three back ends, with recall measured at every build."""
