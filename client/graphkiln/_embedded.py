"""A private server in a child process, on a socket that only this user can reach."""

from __future__ import annotations

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence

from ._endpoint import Endpoint
from .errors import Unavailable

SERVER_PACKAGE = "graphkiln_server"
STOP_SECONDS = 5
# A socket's whole path must fit in 107 bytes.
LONGEST_TEMPORARY_FOLDER = 80


def server_command(arguments: Sequence[str], module: str = SERVER_PACKAGE) -> list[str]:
    if importlib.util.find_spec(SERVER_PACKAGE) is None:
        raise Unavailable(
            "only graphkiln's client is installed here: give the address of a running server, "
            "or install the whole of graphkiln with `pip install .` in its repository (Linux, Python 3.11 or newer)"
        )
    # -P keeps files in the working directory from standing in for the server's modules.
    return [sys.executable, "-P", "-m", module, *arguments]


class EmbeddedServer:
    """It starts when it is first needed, and again if it has died. It ends when this is stopped or collected."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.process: subprocess.Popen[bytes] | None = None
        self._endpoint: Endpoint | None = None
        self._owner, self._stopped = 0, False
        self._end_process: Callable[[], object] = lambda: None

    def locate(self) -> Endpoint:
        with self.lock:
            if self._stopped:
                raise Unavailable("the client is closed")
            # Only the process that started it can tell whether it has died.
            has_died = self.process and os.getpid() == self._owner and self.process.poll() is not None
            if self._endpoint is None or has_died:
                self._end_process()
                self._endpoint = self._start()
            return self._endpoint

    def _start(self) -> Endpoint:
        self._owner = os.getpid()
        command = server_command(["--parent", str(self._owner)])
        fits = len(tempfile.gettempdirb()) <= LONGEST_TEMPORARY_FOLDER
        folder = tempfile.mkdtemp(prefix="graphkiln-", dir=None if fits else "/tmp")
        address = f"unix:{folder}/socket"
        self.process = subprocess.Popen(
            [*command, "--listen", address],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the parent to handle.
        )
        self._end_process = weakref.finalize(self, _end, self.process, folder, self._owner)
        assert self.process.stdout is not None
        if not self.process.stdout.readline():
            self._end_process()
            raise Unavailable(f"the embedded server exited with status {self.process.returncode} as it started")
        return Endpoint(address)

    def stop(self) -> None:
        with self.lock:
            self._stopped = True
            self._end_process()


def _end(process: subprocess.Popen[bytes], folder: str, owner: int) -> None:
    if os.getpid() != owner:
        return  # A forked child must leave its parent's server alone.
    with process:
        process.terminate()
        try:
            process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
    shutil.rmtree(folder, ignore_errors=True)
