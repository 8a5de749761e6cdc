"""Outputs that are bound onto inputs, in models of which ONNX Runtime runs some nodes itself."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
import pytest

from harness import assert_close, cpu_session, parse, random, vulkan_session
from plugin_support import CPU_NODE, ON_CPU, counting, device_id, empty_on_gpu, to_gpu, to_host

LARGE = 100_000
EARLY = f"y = Neg(x)  a = Abs(x)  b = {CPU_NODE}(a)"


def branch(value):
    return f"""some = ReduceSum<keepdims = 0>(b)  go = Greater(some, zero)
        c = If(go) <then_branch = p () => (float[N] t) {{ u = {CPU_NODE}({value})  v = Add(u, x)  t = Mul(v, y) }},
                    else_branch = q () => (float[N] e) {{ e = Identity(b) }}>"""


# In each, y is written before the last read of x.
MODELS = {
    "by a partition": (f"{EARLY}  z = Add(b, x)", ON_CPU),
    "with the output": (f"{EARLY}  c = Mul(b, y)  z = Add(c, x)", ON_CPU),
    "by the CPU": (f"{EARLY}  c = {CPU_NODE}(x)  z = Add(b, c)", ON_CPU),
    "the CPU reads the output": (f"y = Neg(x)  b = {CPU_NODE}(y)  c = Mul(b, y)  z = Add(c, x)", ON_CPU),
    "the CPU writes the output": (f"a = Neg(x)  y = {CPU_NODE}(a)  z = Add(y, x)", ON_CPU),
    "in a branch": (f"{EARLY}  {branch('x').replace('(v, y)', '(v, a)')}  z = Add(c, y)", {"If", *ON_CPU}),
    "in a branch, with the output": (f"{EARLY}  {branch('x')}  z = Neg(c)", {"If", "Neg", *ON_CPU}),
}


def model_of(nodes, inputs="float[N] x"):
    constants = {"zero": np.float32(0)} if "zero" in nodes else {}
    return parse(f"({inputs}) => (float[N] y, float[N] z) {{ {nodes} }}", **constants)


def check_in_place(session, model, length, shift=0, inputs=("x",), runs=3):
    """Binds y onto the inputs, `shift` elements on. ONNX Runtime changes its plan for memory after the first run."""
    memory, z, binding = to_gpu(random(length + shift)), empty_on_gpu([length]), session.io_binding()
    for name in inputs:
        binding.bind_input(name, "gpu", device_id(), np.float32, [length], memory.data_ptr())
    binding.bind_output("y", "gpu", device_id(), np.float32, [length], memory.data_ptr() + 4 * shift)
    binding.bind_ortvalue_output("z", z)
    for _ in range(runs):
        expected = cpu_session(model).run(None, dict.fromkeys(inputs, to_host(memory)[:length]))
        session.run_with_iobinding(binding)
        assert_close(to_host(memory)[shift:], expected[0])
        assert_close(to_host(z), expected[1])


@pytest.mark.parametrize("name", MODELS)
def test_an_input_is_read_as_it_was_when_the_run_began(name):
    nodes, on_cpu = MODELS[name]
    model = model_of(nodes)
    session = vulkan_session(model, on_cpu=on_cpu)
    for length, shift in [(8, 0), (LARGE, 0), (8, 3), (LARGE, 4)]:
        check_in_place(session, model, length, shift)


def test_threads_in_parallel_mode_each_keep_their_own_inputs():
    model, options = model_of(MODELS["with the output"][0]), ort.SessionOptions()
    options.execution_mode, options.inter_op_num_threads = ort.ExecutionMode.ORT_PARALLEL, 3
    options.add_session_config_entry("session.inter_op.allow_spinning", "0")
    session = vulkan_session(model, on_cpu=ON_CPU, session_options=options)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda length: check_in_place(session, model, length, runs=10), [8, 12, 16]))


def test_state_that_one_partition_reads_is_not_copied_and_may_not_be_another_input_too():
    model = model_of(f"{EARLY}  z = Add(b, w)", "float[N] x, float[N] w")
    session = vulkan_session(model, on_cpu=ON_CPU)
    check_in_place(session, model, 8, inputs=("x", "w"))
    with pytest.raises(RuntimeError, match=r'input "w".*in place'):
        check_in_place(session, model, LARGE, inputs=("x", "w"))

    copies, x = [], to_gpu(random(LARGE))
    for y in (x, empty_on_gpu([LARGE])):
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", x)
        binding.bind_ortvalue_input("w", to_gpu(random(LARGE)))
        binding.bind_ortvalue_output("y", y)
        binding.bind_output("z")
        with counting() as rise:
            session.run_with_iobinding(binding)
        copies.append(rise["owner_copies"] + rise["fallback_copies"])
    assert copies[0] == copies[1]


def test_an_input_that_is_an_output_too_comes_back_as_it_was():
    session = vulkan_session(parse("(float[N] x) => (float[N] y, float[N] x) { y = Neg(x) }"))
    value, binding = to_gpu(random(8)), session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    binding.bind_output("x")
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), [-random(8), random(8)])


def test_a_bound_tensor_that_the_cpu_reads_is_read_at_each_run():
    session = vulkan_session(parse(f"(float[N] x) => (float[N] y) {{ a = {CPU_NODE}(x)  y = Neg(a) }}"), on_cpu=ON_CPU)
    state, binding = to_gpu(np.float32([1])), session.io_binding()
    binding.bind_ortvalue_input(name="x", ortvalue=state)
    binding.bind_ortvalue_output("y", state)

    def step():
        session.run_with_iobinding(binding)
        return to_host(state).item()

    assert [step(), step(), step()] == [0, 2, -2]
    binding.bind_cpu_input("x", np.float32([4]))
    assert [step(), step()] == [-6, -6]
