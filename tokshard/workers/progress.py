"""How far a job is."""


class Progress:
    """Hears how far a scan is, in tokens, from any thread. This one does nothing with it."""

    def begin(self, total: int) -> None:
        pass

    def advance(self, done: int) -> None:
        pass
