"""Timing that is fair to sides that share the cores."""

import contextlib
import statistics
import threading
import time

import numpy as np
import psutil

POLL_SECONDS, LONGEST_WAIT_SECONDS = 0.002, 5
FEWEST_CALLS = 3


def timed(work, *arguments, **options):
    started = time.perf_counter()
    return work(*arguments, **options), time.perf_counter() - started


def _is_running(thread_id):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(thread_id).status() == psutil.STATUS_RUNNING
    return False


def wait_until_asleep():
    """Every runtime's threads spin for a while after a call, here or in the server, and would slow the next side."""
    others, deadline = set(), time.monotonic() + LONGEST_WAIT_SECONDS
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            others |= {thread.id for thread in process.threads()} - {threading.get_native_id()}
    while any(map(_is_running, others)):
        if time.monotonic() > deadline:
            raise TimeoutError("a thread keeps running between turns, so that no timing would be fair")
        time.sleep(POLL_SECONDS)


def take_turn(call, seconds):
    """The median time in milliseconds. The earlier half of the calls wake threads and fill caches, and do not count."""
    wait_until_asleep()
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < FEWEST_CALLS or time.perf_counter() < deadline:
        times.append(timed(call)[1])
    return 1e3 * statistics.median(times[len(times) // 2 :])


def take_turns(calls, rounds, seconds):
    """The sides alternate, so that a change in the machine's speed meets them all."""
    return np.median([[take_turn(call, seconds) for call in calls] for _ in range(rounds)], axis=0)
