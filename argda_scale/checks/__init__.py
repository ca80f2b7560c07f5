"""The door: parameters and data are checked here, once."""
