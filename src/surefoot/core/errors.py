"""What can go wrong, sorted by what the caller should do about it."""


class SurefootError(Exception):
    """Base of every error that Surefoot raises. `code` is stable; the text is for people."""

    def __init__(self, code: str, message: str, path: str | None = None) -> None:
        super().__init__(code, message, path)
        self.code = code
        self.message = message
        self.path = path

    def __str__(self) -> str:
        return self.message


class Refused(SurefootError):
    """Nothing was changed. Calls that return a receipt report this in the receipt instead."""


class Unsettled(SurefootError):
    """The journal could not record how an operation ended. Recovery will decide."""


class CorruptState(SurefootError):
    """The state folder is damaged, and Surefoot will not guess what it held."""
