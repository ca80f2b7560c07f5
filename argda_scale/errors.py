"""The errors and warnings that users are meant to read. Each message names a cause and a remedy."""


class InputError(ValueError):
    """The data, a file or a setting cannot be used."""


class BudgetError(ValueError):
    """The job does not fit the memory budget or the disk. Raised before any work."""


class BusyError(RuntimeError):
    """Another run is using the same folder."""


class ScratchError(OSError):
    """A scratch file is missing or cut short. Repeating the run recomputes it."""


class AdaptationWarning(UserWarning):
    """The fit finished, but its input or its result deserves a look."""
