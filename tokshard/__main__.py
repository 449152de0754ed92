"""The `tokshard` process. Its start and end are a fifth of a scan of 8 GB, so both are trimmed."""

import gc
import os
import signal
import sys


def main() -> None:
    gc.set_threshold(200_000)  # imports make many objects and no garbage
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's would only spin
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Slurm and systemd stop jobs so
    try:
        from tokshard.cli.main import run
        from tokshard.storage.guarded_maps import guard_this_process

        guard_this_process()
        status = run()
    except KeyboardInterrupt:
        status = 130
    gc.freeze()  # spares the collection on the way out
    sys.exit(status)


if __name__ == "__main__":
    main()
