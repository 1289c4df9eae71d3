"""Errors that the user can fix. The command line prints them without a traceback."""


class NormlabError(Exception):
    """Bad configuration or input. The message names the cause and the fix."""


class ConfigError(NormlabError):
    """A setting is unknown or out of range."""


class Refused(ConfigError):
    """Valid settings that have no meaning together. A sweep skips such a cell."""


class DataError(NormlabError):
    """The text cannot be read or is unfit to train on."""


class RunError(NormlabError):
    """A run folder cannot be read or written."""
