"""What a new shape costs through ONNX Runtime: `new_shapes.py MODEL [NAME=SIZE]... NAME=FROM..TO`.

It is the first run at each size less the median of the later ones, so it includes the driver's recording of commands.
"""

import sys
import time
from typing import Any

import numpy as np
import numpy.typing as npt
import onnxruntime as ort
import onnxruntime_ep_vulkan as vk

DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(int64)": np.int64}
REPEATS = 5


def feed(session: ort.InferenceSession, sizes: dict[str, int]) -> dict[str, npt.NDArray[Any]]:
    def size(dim: int | str) -> int:
        # Optimum names a mask's length as a sum.
        return dim if isinstance(dim, int) else sum(sizes[name.strip()] for name in dim.split("+"))

    return {
        given.name: np.ones([size(dim) for dim in given.shape], DTYPES[given.type]) for given in session.get_inputs()
    }


def first_and_later_ms(session: ort.InferenceSession, sizes: dict[str, int]) -> tuple[float, float]:
    inputs, times = feed(session, sizes), []
    for _ in range(1 + REPEATS):
        start = time.perf_counter()
        session.run(None, inputs)
        times.append((time.perf_counter() - start) * 1e3)
    return times[0], float(np.median(times[1:]))


def main(model: str, *dimensions: str) -> None:
    vk.register()
    settings = ort.SessionOptions()
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session = ort.InferenceSession(model, settings, [vk.get_ep_name()], enable_fallback=False)
    *fixed, (name, span) = (dimension.split("=") for dimension in dimensions)
    low, high = map(int, span.split(".."))
    steps = [{key: int(value) for key, value in fixed} | {name: size} for size in [*range(low, high), low]]
    *times, (_, again) = (first_and_later_ms(session, sizes) for sizes in steps)
    median, p90 = np.percentile([first - later for first, later in times[1:]], [50, 90])
    print(f"A new shape: {median:.2f} ms more at the median, {p90:.2f} at the 90th percentile")
    print(f"A known shape: {times[0][1]:.2f} ms before the others, {again:.2f} after them")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
