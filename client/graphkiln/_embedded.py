"""A private server in a child process, on a socket that only this user can reach."""

from __future__ import annotations

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Sequence

from .errors import Unavailable

SERVER_PACKAGE = "graphkiln_server"
STOP_SECONDS = 5
# A socket's whole path must fit in 107 bytes.
LONGEST_TEMPORARY_FOLDER = 80


def server_command(arguments: Sequence[str]) -> list[str]:
    if importlib.util.find_spec(SERVER_PACKAGE) is None:
        raise Unavailable("the server is not installed here: install graphkiln, or connect to an address")
    # -P keeps files in the working directory from standing in for the server's modules.
    return [sys.executable, "-P", "-m", SERVER_PACKAGE, *arguments]


class EmbeddedServer:
    def __init__(self) -> None:
        self._owner = os.getpid()
        command = server_command(["--parent", str(self._owner)])
        fits = len(tempfile.gettempdirb()) <= LONGEST_TEMPORARY_FOLDER
        folder = tempfile.mkdtemp(prefix="graphkiln-", dir=None if fits else "/tmp")
        self.address = f"unix:{folder}/socket"
        self.process = subprocess.Popen(
            [*command, "--listen", self.address],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the parent to handle.
        )
        self.stop = weakref.finalize(self, _stop, self.process, folder, self._owner)
        assert self.process.stdout is not None
        if not self.process.stdout.readline():
            self.stop()
            raise Unavailable(f"the embedded server exited with status {self.process.returncode} as it started")

    @property
    def has_died(self) -> bool:
        """Only the process that started it can tell."""
        return os.getpid() == self._owner and self.process.poll() is not None


def _stop(process: subprocess.Popen[bytes], folder: str, owner: int) -> None:
    if os.getpid() != owner:
        return  # A forked child must leave its parent's server alone.
    with process:
        process.terminate()
        try:
            process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
    shutil.rmtree(folder, ignore_errors=True)
