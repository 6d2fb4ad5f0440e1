"""Set up a virtual environment in .venv, and run one task in it. It needs only Python."""

import argparse
import hashlib
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"


def run(program: str, *arguments: str | Path) -> None:
    if status := subprocess.call([ENVIRONMENT / "bin" / program, *arguments], cwd=ROOT):
        sys.exit(status)


def install(extras: str) -> None:
    requirements = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    stamp = ENVIRONMENT / f"installed-{extras}-{requirements[:16]}"
    if not stamp.exists():
        print(f"Installing into {ENVIRONMENT} ...", file=sys.stderr)
        venv.create(ENVIRONMENT, with_pip=True, symlinks=True)
        run("python", "-m", "pip", "install", "--quiet", "--editable", f".[{extras}]" if extras else ".")
        stamp.touch()


def generate(client: Path = ROOT / "client", docs: Path = ROOT / "docs") -> None:
    run("python", "protos/generate.py", client)
    run("python", "-m", "graphkiln_server.ops.reference", docs / "ops.md")
    run("python", "-m", "graphkiln_server.ops.bindings", client)


def check() -> None:
    run("ruff", "check", ".")
    run("ruff", "format", "--check", ".")
    run("mypy")
    # The client promises Python 3.10, and nothing that only POSIX has. NumPy's types are looser there.
    run("mypy", "--platform=win32", "--python-version=3.10", "--no-warn-return-any", "client")
    run("lint-imports")
    with tempfile.TemporaryDirectory() as folder:
        fresh = Path(folder)
        for part in ("client", "docs"):
            (fresh / part).mkdir()
        generate(fresh / "client", fresh / "docs")
        for path in (path.relative_to(fresh) for path in fresh.rglob("*.*")):
            if (fresh / path).read_bytes() != (ROOT / path).read_bytes():
                sys.exit(f"{path} is out of date: run `python3 dev.py generate`")


# For each task: what it does, the extras that it needs, and how to run it on the remaining arguments.
TASKS = {
    "demo": ("embed sentences with MiniLM", "", lambda rest: run("graphkiln", "demo", *rest)),
    "example": ("run a small graph, with no download", "", lambda rest: run("python", "examples/matmul_relu.py")),
    "test": ("run the tests", "test", lambda rest: run("pytest", *rest)),
    "benchmark": ("race the peers", "benchmark", lambda rest: run("python", "benchmarks/compare.py", *rest)),
    "check": ("lint, and check types, imports and generated files", "lint", lambda rest: check()),
    "generate": ("write the protobuf modules, the op reference and `graphkiln.ops`", "lint", lambda rest: generate()),
}

if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036 - the message is for those who have an older one
        sys.exit("graphkiln needs Python 3.11 or newer")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS, help="; ".join(f"{name}: {task[0]}" for name, task in TASKS.items()))
    parser.add_argument("rest", nargs=argparse.REMAINDER, help="passed on to the task")
    options = parser.parse_args()
    _, extras, task = TASKS[options.task]
    install(extras)
    task(options.rest)
