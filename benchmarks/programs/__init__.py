"""One measurement a program. Run one with `python -m benchmarks.programs.NAME --help`."""

import time

#: `python -m` imports this package before the program, so no heavy import has been made yet.
STARTED = time.perf_counter()
