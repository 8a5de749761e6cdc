"""The device lives as long as its holders, and no longer. Each test has a process of its own."""

import pytest

from plugin_support import in_new_process

# ONNX Runtime starts threads of its own with its first session.
AT_REST = """
        cpu_session(affine_model()).run(None, {"x": random(1)})
        threads = process_status("Threads")
        def assert_at_rest():
            gc.collect()
            assert set(vk.memory_stats().values()) == {0}, vk.memory_stats()
            assert counters()["providers"] == counters()["allocations"] == 0, counters()
            # A joined thread may be listed for a moment longer.
            for _ in range(100):
                if process_status("Threads") > threads:
                    time.sleep(0.01)
            assert process_status("Threads") == threads
"""


def run(code, **options):
    return in_new_process(f"        import time{AT_REST}{code}", **options)


def test_registering_and_listing_leave_nothing():
    run("""
        vk.register()
        assert ep_devices()
        vk.trim()
        assert_at_rest()
    """)


@pytest.mark.parametrize("options", [{}, {"performance_preference": "minimum_power"}], ids=["default", "preference"])
def test_registering_makes_one_instance_and_a_session_one(options):
    """On NVIDIA's driver, each takes a quarter of a second."""
    run(f"""
        vk.register()
        assert counters()["instances"] == 1
        x = whole_numbers(9)
        assert_close(vulkan_session(affine_model(), {options}).run(None, {{"x": x}})[0], affine(x))
        assert counters()["instances"] == 2
    """)


def test_the_last_holder_closes_the_device(route):
    run(f"""
        x = whole_numbers(1000)
        for last in ("session", "output", "tensor"):
            holders = {{"session": vulkan_session(affine_model(), {route}), "tensor": to_gpu(x)}}
            holders["output"] = run_on_gpu(holders["session"], holders["tensor"])
            holder = holders.pop(last)
            holders.clear()
            assert vk.memory_stats()["reserved"] > 0
            if last == "session":
                assert_close(holder.run(None, {{"x": x}})[0], affine(x))
            else:
                assert_close(to_host(holder), x if last == "tensor" else affine(x))
            del holder
            assert_at_rest()
    """)


def test_freeing_a_tensor_after_its_session_touches_no_freed_memory():
    """glibc is told to overwrite what is freed. ONNX Runtime up to 1.27 would read its released provider."""
    poison = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0", "MALLOC_PERTURB_": "165"}
    code = """
        x = whole_numbers(9)
        value = run_on_gpu(vulkan_session(affine_model()), to_gpu(x))
        assert_close(to_host(value), affine(x))
        del value
        assert_at_rest()
    """
    run(code, env=poison)


def test_a_session_that_fails_to_start_or_to_run_leaves_nothing():
    run("""
        for options in ({"gpu_mem_limit": 256}, {"no_such_option": 1}):
            with contextlib.suppress(Exception):
                vulkan_session(layers_model(256), options).run(None, {"h0": np.ones((2, 256), np.float32)})
                raise SystemExit("the session ran")
            assert_at_rest()
    """)


@pytest.mark.parametrize("cycles", [35, pytest.param(200, marks=pytest.mark.long)])
def test_cycles_stay_right_and_leak_nothing(cycles):
    """NVIDIA's driver fails at the 31st instance of a process unless its library stays loaded."""
    result = run(
        f"""
        def footprint():
            ctypes.CDLL(None).malloc_trim(0)
            return process_status("RssAnon") * KIB, len(os.listdir("/proc/self/fd"))
        for cycle in range({cycles}):
            x = whole_numbers(1000 + cycle)
            value = run_on_gpu(vulkan_session(affine_model(), {{"force_staging": cycle % 2}}), to_gpu(x))
            assert_close(to_host(value), affine(x))
            del value
            assert_at_rest()
            if cycle == 9:
                memory, files = footprint()
        print((footprint()[0] - memory) // ({cycles} - 10), footprint()[1] - files)
        """,
    )
    bytes_a_cycle, files = map(int, result.stdout.split())
    print(f"anonymous memory rose by {bytes_a_cycle} bytes a cycle")
    assert files == 0
    assert bytes_a_cycle < 256 << 10


LIVE_OBJECTS = """
        x = whole_numbers(100_000)
        session, tensor = vulkan_session(affine_model()), to_gpu(x)
        output = run_on_gpu(session, tensor)
        binding = session.io_binding()
        binding.bind_cpu_input("x", x)

        def unregister():
            global tensor
            # Before 1.28, ONNX Runtime crashes on freeing a tensor of no session after this.
            if ORT_VERSION < (1, 28):
                tensor = ort.OrtValue.ortvalue_from_numpy(x)
            ort.unregister_execution_provider_library(vk.get_ep_name())
"""


@pytest.mark.parametrize(
    "ending",
    [
        "pass",
        "sys.exit(0)",
        "cycle = [session, tensor, output, binding]; cycle.append(cycle); gc.disable()",
        "ctypes.pythonapi.Py_IncRef(ctypes.py_object([session, tensor, output, binding]))",
        "unregister()",
    ],
    ids=["at the end", "by exit", "in a cycle", "never released", "unregistered"],
)
def test_the_interpreter_exits_with_live_objects(ending):
    result = run(f"{LIVE_OBJECTS}        {ending}", timeout=120)
    assert "panicked" not in result.stderr
    assert "cannot free" not in result.stderr


def test_unregistering_leaves_live_objects_working():
    run(f"""{LIVE_OBJECTS}
        unregister()
        assert_close(session.run(None, {{"x": output}})[0], affine(affine(x)))
        vk.register()
        assert_close(to_host(run_on_gpu(vulkan_session(affine_model()), tensor)), affine(x))
        unregister()
        del session, tensor, output, binding
        assert_at_rest()
    """)


def test_the_library_stays_loaded_when_only_onnx_runtime_has_opened_it():
    """The session is made on a thread that ends, since a library's live thread-local data also keeps it loaded."""
    in_new_process("""
        import concurrent.futures, time
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            session, x = pool.submit(vulkan_session, affine_model()).result(), whole_numbers(9)
        time.sleep(0.2)
        ort.unregister_execution_provider_library(vk.get_ep_name())
        assert_close(session.run(None, {"x": x})[0], affine(x))
        del session
    """)
