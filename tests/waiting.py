"""Helpers for tests that wait for, and interrupt, other processes."""

import signal
import subprocess
import time


def wait_until(condition, timeout_seconds=180):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(0.02)


def start_interruptible(command, **options):
    """Start `command` with SIGINT enabled, even if a background shell ignores it for pytest."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(command, **options)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
