"""A script in a process of its own, so that its crash or hang does not end the benchmark."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

Result = dict[str, Any]


class Worker:
    def __init__(self, script: str, *arguments: object, environment: dict[str, str] | None = None) -> None:
        command = [sys.executable, str(Path(__file__).with_name(script)), *map(str, arguments)]
        self._errors = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env={**os.environ, **(environment or {})},
            text=True,
            start_new_session=True,
        )
        self._answers: queue.Queue[Result | None] = queue.Queue()
        self._failure: str | None = None
        threading.Thread(target=self._listen, daemon=True).start()

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._errors.close()

    def ask(self, question: str) -> None:
        # If it has ended, its answer says why. Writing to an input that `finish` has closed is a ValueError.
        with contextlib.suppress(OSError, ValueError):
            print(question, file=self._process.stdin, flush=True)

    def answer(self, timeout: float) -> Result:
        if self._failure is None:
            try:
                if (answer := self._answers.get(timeout=timeout)) is not None:
                    return answer
                self._failure = self.finish(timeout) or "no result"
            except queue.Empty:
                self._stop()
                self._failure = f"no result in {timeout:.0f} s"
        return {"failure": self._failure}

    def finish(self, timeout: float) -> str | None:
        """Lets it end, and says why it failed if it did."""
        with contextlib.suppress(OSError):
            if self._process.stdin:
                self._process.stdin.close()
        try:
            code = self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            self._stop()
            return f"not done in {timeout:.0f} s"
        self._errors.seek(0)
        return f"{self._errors.read().strip()[-2000:]} (exit code {code})" if code else None

    def _listen(self) -> None:
        for line in self._process.stdout or []:
            if line.startswith("RESULT "):
                self._answers.put(json.loads(line.removeprefix("RESULT ")))
        self._answers.put(None)

    def _stop(self) -> None:
        """Ends the process and its children, which would keep the GPU busy under the next measurement."""
        if self._process.poll() is not None:
            return
        if sys.platform == "win32":
            self._process.kill()
        else:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
