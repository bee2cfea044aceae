"""Peak memory. Linux only."""

from pathlib import Path


def get_peak_gigabytes():
    # getrusage would report the parent's peak, which a child inherits.
    status = Path("/proc/self/status").read_text(encoding="ascii")
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9
