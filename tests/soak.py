"""Runs sessions that come and go from many threads, at changing shapes, and checks every result and the memory.

Each result is compared with that of ONNX Runtime's CPU provider for the same fresh random input.
"""

import argparse
import collections
import faulthandler
import statistics
import sys
import threading
import time
import traceback

import numpy as np
import onnxruntime as ort
import onnxruntime_ep_vulkan as vk

import branching
from harness import parse, random, vulkan_session
from plugin_support import KIB, MIB, device_id, ep_devices, layers_model, process_status, to_gpu

# One run in this many first replaces its session.
RUNS_PER_SESSION = 100
# Shorter soaks are mostly warm-up, so their memory is reported but not judged.
SECONDS_TO_JUDGE_MEMORY = 60
# What the last third's median may exceed the middle third's by: this share of it, or else this many bytes.
DRIFT, LEAST_DRIFT = 0.05, 16 * MIB
OPTIONS = [{}, {}, {"streams": "3"}, {"force_staging": "1"}, {"allocator": "bucketized"}]


def weight(*shape, seed=0, dtype=np.float32):
    return (random(*shape, seed=seed) / np.sqrt(np.prod(shape[1:]))).astype(dtype)


def floats(generator, *shape):
    return generator.standard_normal(shape, np.float32)


def layers():
    """Now and then its input is large enough to move in chunks."""

    def feeds(generator):
        rows = generator.integers(1, 20_000 if generator.random() < 0.01 else 300)
        return {"h0": floats(generator, rows, 128)}

    return layers_model(128), feeds, 1e-4


def branches():
    text = """(float[N, 8, H, W] x) => (float[N, 32, A, B] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, wa)  b = Conv(x, wb)  left = Relu(a)  right = Sigmoid(b)
        both = Concat<axis = 1>(left, right)  y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(both)
    }"""
    model = parse(text, wa=weight(16, 8, 3, 3), wb=weight(16, 8, 1, 1))
    return model, lambda generator: {"x": floats(generator, 2, 8, *generator.integers(8, 48, 2))}, 1e-4


def attention():
    text = """(int64[N, T] ids) => (float[N, T, 64] y) {
        x = Gather(table, ids)  q = MatMul(x, wq)  k = MatMul(x, wk)  keys = Transpose<perm = [0, 2, 1]>(k)
        scores = MatMul(q, keys)  shares = Softmax(scores)  mixed = MatMul(shares, x)
        sum = Add(mixed, x)  half = LayerNormalization(sum, gain)  y = Cast<to = 1>(half)
    }"""
    arrays = {"table": random(500, 64), "wq": weight(64, 64) / 8, "wk": weight(64, 64, seed=1), "gain": random(64)}
    model = parse(text, **{name: array.astype(np.float16) for name, array in arrays.items()})
    return model, lambda generator: {"ids": generator.integers(0, 500, generator.integers(1, [4, 200]))}, 2e-2


def stages():
    """The data decides how many elements the loop works on."""
    text = """(float[N] x, int64 trips) => (float[M] y) {
        positive = Greater(x, zero)  kept = Compress(x, positive)
        y = Loop(trips, , kept) <body = step (int64 i, bool go, float[M] v) => (bool on, float[M] next) {
            on = Identity(go)  doubled = Add(v, v)  next = Sin(doubled)
        }>
    }"""

    def feeds(generator):
        return {"x": floats(generator, generator.integers(1, 5000)), "trips": np.array(generator.integers(0, 4))}

    return parse(text, zero=np.float32(0)), feeds, 1e-4


class Subject:
    def __init__(self, make):
        self.name = make.__name__
        self.model, self.feeds, self.tolerance = make()
        options = ort.SessionOptions()
        # The reference must hold on to no memory of its own.
        options.intra_op_num_threads, options.enable_cpu_mem_arena, options.enable_mem_pattern = 1, False, False
        self.reference = ort.InferenceSession(self.model.SerializeToString(), options, ["CPUExecutionProvider"])

    def check(self, session, generator):
        feeds = self.feeds(generator)
        [actual] = run_bound(session, feeds) if generator.random() < 0.3 else session.run(None, feeds)
        [expected] = self.reference.run(None, feeds)
        # A NaN fails the comparison.
        is_right = actual.shape == expected.shape and np.all(
            np.abs(actual - expected) <= self.tolerance * (1 + np.abs(expected))
        )
        assert is_right, f"{self.name} is wrong for { ({name: x.shape for name, x in feeds.items()}) }"


def run_bound(session, feeds):
    """Passes tensors that are on the GPU both ways."""
    binding = session.io_binding()
    values = {name: to_gpu(array) for name, array in feeds.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output(session.get_outputs()[0].name, "gpu", device_id())
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


class Soak:
    def __init__(self, sessions, end):
        self.subjects = [Subject(make) for make in (layers, branches, attention, stages, *branching.MODELS)]
        self.places = [self.open(self.subjects[index % len(self.subjects)], {}) for index in range(sessions)]
        self.end, self.failures = end, []

    @staticmethod
    def open(subject, options):
        return subject, vulkan_session(subject.model, options)

    def work(self, seed, counts):
        generator = np.random.default_rng(seed)
        while time.monotonic() < self.end and not self.failures:
            try:
                self.step(generator, counts)
            except Exception:
                self.failures.append(traceback.format_exc())

    def step(self, generator, counts):
        """A session that is replaced goes when the last thread that is running it has done."""
        place = generator.integers(len(self.places))
        if generator.integers(RUNS_PER_SESSION) == 0:
            self.places[place] = self.open(generator.choice(self.subjects), generator.choice(OPTIONS))
            counts["sessions"] += 1
        subject, session = self.places[place]
        subject.check(session, generator)
        counts[subject.name] += 1


def is_flat(name, samples):
    thirds = [statistics.median(part) for part in np.array_split(samples, 3) if len(part)]
    print(f"{name}, median of each third: {', '.join(f'{size / MIB:.0f}' for size in thirds)} MiB", end="; ")
    print(f"at most {max(samples) / MIB:.0f} MiB")
    return len(thirds) == 3 and thirds[2] - thirds[1] <= max(DRIFT * thirds[1], LEAST_DRIFT)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--sessions", type=int, default=8)
    parser.add_argument("--grace", type=float, default=8, help="the seconds past its time after which it is a hang")
    arguments = parser.parse_args()
    faulthandler.dump_traceback_later(arguments.seconds + arguments.grace, exit=True)
    soak = Soak(arguments.sessions, time.monotonic() + arguments.seconds)
    counts = [collections.Counter() for _ in range(arguments.threads)]
    threads = [threading.Thread(target=soak.work, args=each) for each in enumerate(counts)]
    for thread in threads:
        thread.start()
    reserved, resident = [], []
    while not reserved or any(thread.is_alive() for thread in threads):
        reserved.append(vk.memory_stats()["reserved"])
        resident.append(process_status("VmRSS") * KIB)
        time.sleep(0.1)

    runs = sum(counts, collections.Counter())
    sessions = runs.pop("sessions", 0) + arguments.sessions
    device = ep_devices()[0].ep_metadata.get("name", f"device {device_id()}")
    print(f"{arguments.threads} threads for {arguments.seconds:g} s on {device}, over {sessions} sessions in all")
    print(f"{runs.total()} right results: {', '.join(f'{count} {name}' for name, count in sorted(runs.items()))}")
    failures = soak.failures if runs else [*soak.failures, "nothing ran"]
    for name, samples in ("reserved GPU memory", reserved), ("resident memory", resident):
        if not is_flat(name, samples) and arguments.seconds >= SECONDS_TO_JUDGE_MEMORY:
            failures.append(f"{name} grew")
    soak.places.clear()
    if left := vk.memory_stats()["reserved"]:
        failures.append(f"{left} bytes of GPU memory outlived the sessions")
    print(*(f"FAILED: {failure}" for failure in failures) if failures else ["passed"], sep="\n", flush=True)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
