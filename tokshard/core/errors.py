from tokshard.core.urls import without_secrets
from tokshard.core.wording import printable


class TokshardError(Exception):
    """Something that the user can fix. The message says how."""

    details: tuple[str, ...] = ()  # further lines, such as choices

    def __init__(self, *parts: object) -> None:
        super().__init__(*(without_secrets(p) if isinstance(p, str) else p for p in parts))

    def __str__(self) -> str:
        return printable(super().__str__())


class DamagedDataError(TokshardError):
    """A job was refused because of the data."""


class UnreadableError(TokshardError):
    def __init__(self, path: str, cause: str, advice: str) -> None:
        super().__init__(path, cause, advice)
        self.path, self.cause, self.advice = path, cause, advice

    def __str__(self) -> str:
        return printable(without_secrets(f"{self.path}: {self.cause}; {self.advice}"))


class RefusedError(UnreadableError):
    """A store would not even say whether the object exists."""


class MisreadError(UnreadableError):
    """Decoding has shown that a file is not as its headers say. A thorough opening tells how."""
