import functools
import os
import signal

import hypothesis
import numpy as np
import pytest

import graphkiln as gk
from graphkiln import ops
from graphkiln_kernels.cpu.target import TARGETS
from simulator import simulating
from support import FENCED, python_for, serving

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
hypothesis.settings.load_profile("seeded")
# A background job ignores Ctrl-C, and so would the processes that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    meaning = "what the `client` fixture compiles for; `simulator` is the GPU engine over tests/simulator"
    parser.addoption("--engine", choices=["cpu", "gpu", "simulator"], default="cpu", help=meaning)
    parser.addoption("--arm-python", help="an emulated Python, as tests/emulate_arm.sh makes, to run Arm's targets on")


def pytest_collection_modifyitems(config, items):
    """On another engine, run each test that takes a client, and once rather than for each instruction set."""
    if config.option.engine != "cpu":
        kept = {}
        for item in items:
            fixtures = set(item.fixturenames)
            takes_engine = fixtures >= {"client", "address"} or fixtures & {"each_target", "gpu"}
            if takes_engine and not item.get_closest_marker("cpu_only"):
                target = item.callspec.params["each_target"] if "each_target" in fixtures else ""
                kept.setdefault((item.path, item.originalname, item.name.replace(target, "", 1)), item)
        items[:] = kept.values()


@pytest.fixture(scope="session", autouse=True)
def cache_folder(tmp_path_factory):
    os.environ["GRAPHKILN_CACHE_DIR"] = str(folder := tmp_path_factory.mktemp("cache"))
    return folder


@pytest.fixture(scope="session")
def address(pytestconfig):
    with (simulating if pytestconfig.option.engine == "simulator" else serving)() as (address, _):
        yield address


@pytest.fixture(scope="session")
def client(address, pytestconfig):
    with gk.connect(address) as client:
        if (engine := pytestconfig.option.engine) != "cpu":
            client.compile = functools.partial(client.compile, engine="gpu")
            client.primitive = functools.partial(client.primitive, engine="gpu")
            try:
                client.compile(ops.graph(y=-ops.input("x", "f32", [1])))
            except gk.Unimplemented as error:
                assert engine == "gpu", error
                pytest.skip(f"--engine {engine}: {error}")
        yield client


@pytest.fixture(scope="session", params=[target.name for target in TARGETS])
def each_target(request):
    """A client of a server for each instruction set, with guard pages. Three threads divide nothing evenly."""
    if request.config.option.engine != "cpu":
        yield request.getfixturevalue("client")
        return
    if not (python := python_for(request.param, request.config)):
        pytest.skip(f"this CPU cannot run {request.param}")
    with (
        serving("--target", request.param, "--threads", 3, program=FENCED, python=python) as (address, _),
        gk.connect(address) as client,
    ):
        assert client.describe().target == request.param
        yield client


@pytest.fixture
def random():
    generator = np.random.default_rng(0)
    return lambda *shape: generator.standard_normal(shape, np.float32)
