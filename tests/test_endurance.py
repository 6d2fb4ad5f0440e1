"""Short, seeded forms of the fuzzer and the soak."""

import subprocess
import sys
from pathlib import Path

import pytest

import soak
from fuzzing import Fuzzer, own_cases
from loads import watched


@pytest.fixture(scope="module")
def cases():
    return list(own_cases())


def test_no_mutant_causes_a_crash_a_hang_or_an_internal_error(cases):
    with Fuzzer(cases, seed=0) as fuzzer:
        fuzzer.messages(1000)
        fuzzer.graphs(600, optimized=0.1, served=0.04)
    assert not fuzzer.faults
    assert fuzzer.counts["messages accepted"] > 100
    assert fuzzer.counts["graphs run"] > 0


def test_one_of_a_fenced_buffer_s_ends_cannot_be_passed():
    script = (
        "import ctypes, fenced; b = fenced.fenced(100, ''); print(flush=True); ctypes.string_at(b.address - 1, 102)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, capture_output=True, timeout=60)
    assert (done.stdout, done.returncode) == (b"\n", -11)


def test_a_mixed_load_gives_no_wrong_answer_and_leaves_no_memory_behind():
    with watched(*soak.FLAGS) as server:
        done, _ = soak.soak(server, clients=32, seconds=2)
    assert len(done) == 8
