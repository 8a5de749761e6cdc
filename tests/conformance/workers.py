"""Spreads node tests over processes, so that a crash or a hang costs one test."""

import multiprocessing
import os
import queue
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import onnxruntime as ort
import onnxruntime_ep_vulkan as vk

from .judge import Outcome, Verdict, judge, open_session

TIME_LIMIT_SECONDS = 300
IDLE_MODEL = '<ir_version: 8, opset_import: ["": 17]> idle (float[1] x) => (float[1] y) { y = Neg(x) }'


def _serve(connection, log_path, provider_options):
    log = os.open(log_path, os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 2)
    if provider_options is not None:
        vk.register()
        # The reasons for declining a node are logged as information.
        ort.set_default_logger_severity(1)
        # An idle session keeps the device open, which would otherwise take most of each test's time.
        _idle = open_session(onnx.parser.parse_model(IDLE_MODEL), provider_options)
    while True:
        case = connection.recv()
        os.ftruncate(log, 0)
        connection.send(judge(case, provider_options, lambda: log_path.read_text(errors="replace")))


class Worker:
    """A process that judges one test at a time, and is replaced when it dies."""

    def __init__(self, log_path, provider_options):
        self.log_path, self.provider_options, self.process = log_path, provider_options, None

    def judge(self, case):
        if self.process is None:
            self._start()
        try:
            self.connection.send(case)
            if self.connection.poll(TIME_LIMIT_SECONDS):
                return self.connection.recv()
            self.process.kill()
            cause = f"no result in {TIME_LIMIT_SECONDS} s"
        except (EOFError, ConnectionError):
            cause = " ".join(self.log_path.read_text(errors="replace").splitlines()[-3:])
        return Verdict(Outcome.CRASHED, f"exit code {self._join()}: {cause}")

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self._join()

    def _start(self):
        # A forked process would share its parent's Vulkan state.
        context = multiprocessing.get_context("spawn")
        self.log_path.write_text("")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, self.log_path, self.provider_options), daemon=True)
        self.process.start()
        theirs.close()

    def _join(self):
        process, self.process = self.process, None
        process.join()
        self.connection.close()
        return process.exitcode


def judge_all(cases, provider_options, jobs):
    """Yields each case's name and verdict, in order."""
    with tempfile.TemporaryDirectory() as folder:
        workers = [Worker(Path(folder, f"{index}.log"), provider_options) for index in range(jobs)]
        idle = queue.SimpleQueue()
        for worker in workers:
            idle.put(worker)

        def run(case):
            worker = idle.get()
            try:
                return case.name, worker.judge(case)
            finally:
                idle.put(worker)

        try:
            with ThreadPoolExecutor(jobs) as threads:
                yield from threads.map(run, cases)
        finally:
            for worker in workers:
                worker.stop()
