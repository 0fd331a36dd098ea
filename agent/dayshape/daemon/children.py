"""Run a module in a child process, so that its crash, hang or memory costs the daemon nothing."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple


class Outcome(NamedTuple):
    exit_code: int
    output: bytes
    failure: str | None  # None when it succeeded


class Child:
    """Starts `python -m ARGUMENTS` at once. `outcome` is None until it has ended."""

    def __init__(
        self,
        arguments: list[str],
        request: bytes,
        timeout_s: float,
        *,
        niceness: int = 5,
        on_end: Callable[[], None] = lambda: None,
    ) -> None:
        self._on_end = on_end
        self.outcome: Outcome | None = None
        self._has_hung = False
        self._process: subprocess.Popen[bytes] | None = None
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
        environment.pop("NOTIFY_SOCKET", None)
        try:
            process = self._process = subprocess.Popen(
                # -P keeps the working folder off the import path.
                [sys.executable, "-P", "-m", *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=environment,
                start_new_session=True,  # Ctrl-C is the daemon's to handle
            )
        except OSError as error:
            self.outcome = Outcome(1, b"", f"it could not be started: {error}")
            return
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, process.pid, niceness)
        threading.Thread(
            target=self._watch, args=(process, request, timeout_s), daemon=True
        ).start()

    def kill(self) -> None:
        if self._process:
            self._process.kill()

    def _end_hang(self) -> None:
        self._has_hung = True
        self.kill()

    def _watch(self, process: "subprocess.Popen[bytes]", request: bytes, timeout_s: float) -> None:
        deadline = threading.Timer(timeout_s, self._end_hang)
        deadline.start()
        try:
            output, errors = process.communicate(request)
        finally:
            deadline.cancel()
        code, failure = process.returncode, None
        if code < 0 and self._has_hung:
            failure = f"it hung for {timeout_s:.0f} s"
        elif code < 0:
            failure = f"it was killed by signal {-code}"
        elif code > 0:
            last_lines = errors.decode(errors="replace").strip().splitlines()[-1:]
            failure = last_lines[0][:300] if last_lines else f"it exited with {code}"
        self.outcome = Outcome(code, output, failure)
        self._on_end()
