"""What a scan tells `run`, so that its report files can show a failure."""

import time


class Attempt:
    def __init__(self) -> None:
        self.began = time.time()
        self.owed: list[str] | None = None  # the reports not yet written, once they are known
