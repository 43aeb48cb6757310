"""Reading the result of getrusage or wait4."""

import resource
import sys


def get_peak_bytes(usage: resource.struct_rusage) -> int:
    """`ru_maxrss` is in bytes on macOS, and in KiB elsewhere."""
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
