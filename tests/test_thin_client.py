"""The client as a package of its own: what it needs, and what it imports."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CLEAN = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}


def uv(*arguments, **environment):
    command = [sys.executable, "-m", "uv", "--quiet", "--no-python-downloads", *map(str, arguments)]
    return subprocess.check_output(command, text=True, env=CLEAN | environment).strip()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    uv("build", "--wheel", ROOT / "client", "--out-dir", folder := tmp_path_factory.mktemp("wheel"))
    [wheel] = folder.glob("graphkiln_client-*-py3-none-any.whl")
    return wheel


def oldest_python():
    """Python 3.10 where it is installed. Elsewhere, `dev.py check` still holds the source to that version."""
    try:
        return uv("python", "find", "--no-project", "3.10", PYENV_VERSION="3.10")
    except subprocess.CalledProcessError:
        return sys.executable


@pytest.mark.parametrize("resolution", ["lowest-direct", "highest"])
def test_the_wheel_alone_runs_a_model_at_each_end_of_its_version_ranges(wheel, address, tmp_path, resolution):
    uv("venv", "--python", sys.executable if resolution == "highest" else oldest_python(), tmp_path / "venv")
    python, requirements = tmp_path / "venv" / "bin" / "python", ROOT / "client" / "pyproject.toml"
    uv("pip", "install", "-p", python, "--only-binary=:all:", f"--resolution={resolution}", "-r", requirements, wheel)
    subprocess.run([python, "-I", ROOT / "tests" / "thin_client.py", address], check=True, env=CLEAN, timeout=120)


def test_importing_brings_in_nothing_heavy():
    script = """
import sys, grpc, google.protobuf.message, ml_dtypes, numpy
before = set(sys.modules)
import graphkiln
print(*set(sys.modules) - before)
"""
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    packages = {name.partition(".")[0] for name in modules}
    assert packages - sys.stdlib_module_names <= {"graphkiln", "google", "numpy"}
    assert not packages & {"email", "http", "multiprocessing", "ssl", "unittest", "xml"}
    assert not {"graphkiln.ops", "graphkiln.commands", "numpy.ma", "numpy.random"} & set(modules)
