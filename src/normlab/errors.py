"""Errors that the user can fix. The command line prints them without a traceback."""

from pathlib import Path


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


class Damaged(RunError):
    """A run folder no longer holds what was written to it."""

    def __init__(self, folder: Path, cause: str) -> None:
        super().__init__(folder, cause)
        self.folder, self.cause = folder, cause

    def __str__(self) -> str:
        return (
            f"{self.folder} is damaged: {self.cause}. Restore it from a copy. To train this run again, "
            "move its folder away, or add fresh=true to the command that made it."
        )
