"""A run from files to a folder of results. `argda_scale.adapt` and the command line are both this code."""
