import os

import hypothesis
import numpy as np
import pytest

import graphkiln as gk
from graphkiln_kernels.cpu.target import TARGETS, runnable_targets
from support import serving

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cache_folder(tmp_path_factory):
    os.environ["GRAPHKILN_CACHE_DIR"] = str(folder := tmp_path_factory.mktemp("cache"))
    return folder


@pytest.fixture(scope="session")
def address():
    with serving() as (address, _):
        yield address


@pytest.fixture(scope="session")
def client(address):
    with gk.connect(address) as client:
        yield client


@pytest.fixture(scope="session", params=[target.name for target in TARGETS])
def each_target(request):
    """A client of a server for each instruction set, with guard pages. Three threads divide nothing evenly."""
    if request.param not in runnable_targets():
        pytest.skip(f"this CPU cannot run {request.param}")
    with serving("--target", request.param, "--threads", 3, fenced=True) as (address, _), gk.connect(address) as client:
        assert client.describe().target == request.param
        yield client


@pytest.fixture
def random():
    generator = np.random.default_rng(0)
    return lambda *shape: generator.standard_normal(shape, np.float32)
