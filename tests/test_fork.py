"""A child that is forked while vonnx is in use. Each test has a process of its own."""

from pathlib import Path

from plugin_support import in_new_process

FOLDER = Path(__file__).parent / "exports/genai/llama-cpu-fp32"

PRELUDE = """
        import signal, threading, time

        def in_child(work):
            if not (child := os.fork()):
                signal.alarm(60)
                work()
                sys.exit(7)
            assert (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) == 7, (work.__name__, code)

        def refused(*calls):
            for call in calls:
                try:
                    call()
                except Exception as error:
                    assert "fork" in str(error) and "spawn" in str(error), error
                else:
                    raise SystemExit("a call succeeded")

        def idle():
            pass

        x = whole_numbers(100_000)
"""


def run(code):
    result = in_new_process(PRELUDE + code)
    assert "panicked" not in result.stderr
    assert "cannot free" not in result.stderr


def test_a_child_of_onnx_runtime_exits_whatever_it_does_and_the_parent_goes_on():
    run("""
        def with_pool():
            options = ort.SessionOptions()
            options.intra_op_num_threads = 3
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            return vulkan_session(affine_model(), session_options=options)

        session, tensor = with_pool(), to_gpu(x)
        binding = (other := with_pool()).io_binding()
        binding.bind_ortvalue_input("x", tensor)
        binding.bind_output("y", "gpu", device_id())
        held = {"session": session, "output": run_on_gpu(session, tensor), "binding": binding, "tensor": tensor}
        # In newer versions, the binding alone keeps its session.
        held["other"] = other if ORT_VERSION < (1, 32) else None
        del session, tensor, binding, other

        def drop():
            held.clear()
            gc.collect()

        def use():
            vk.register()
            vk.trim()
            refused(
                lambda: held["session"].run(None, {"x": x}),
                lambda: held["session"].io_binding().bind_cpu_input("x", x),
                lambda: to_host(held["output"]),
                lambda: to_gpu(x),
                lambda: vulkan_session(affine_model()),
            )
            assert_close(cpu_session(affine_model()).run(None, {"x": x})[0], affine(x))

        for work in (idle, drop, use):
            in_child(work)

        def keep_running(session):
            while not stop.is_set():
                right.append(np.array_equal(session.run(None, {"x": x})[0], affine(x)))

        stop, right = threading.Event(), []
        thread = threading.Thread(target=keep_running, args=[held["session"]], daemon=True)
        thread.start()
        gc.freeze()
        for work in (idle, drop, use):
            in_child(work)
        stop.set()
        thread.join()
        assert right and all(right)
        assert_close(to_host(held["output"]), affine(x))
    """)


def test_a_child_that_is_forked_with_no_device_open_uses_the_gpu_if_the_driver_starts_again():
    run("""
        def work():
            assert_close(vulkan_session(affine_model()).run(None, {"x": x})[0], affine(x))

        def without_the_driver():
            os.environ["VK_DRIVER_FILES"] = os.devnull
            refused(work)

        work()
        is_software = ep_devices()[0].ep_metadata["kind"] == "software"
        # NVIDIA's driver does not start again.
        in_child(work if is_software else lambda: refused(work))
        in_child(without_the_driver)
    """)


def test_a_child_of_a_generator_gets_errors_and_may_still_tokenize():
    run(f"""
        from onnxruntime_ep_vulkan import genai
        model = genai.Model({str(FOLDER)!r})
        tokenizer, generator = genai.Tokenizer(model), genai.Generator(model, genai.GeneratorParams(model))
        tokens = tokenizer.encode("Hello")
        generator.append_tokens(tokens)

        def use():
            refused(
                generator.generate_next_token,
                lambda: generator.rewind_to(0),
                lambda: genai.Generator(model, genai.GeneratorParams(model)),
                lambda: genai.Model({str(FOLDER)!r}),
            )
            assert tokenizer.encode("Hello").tolist() == tokens.tolist()

        # As if another thread were in a call.
        generator._handle.lock.__enter__()
        in_child(use)
        generator._handle.lock.__exit__()
        generator.generate_next_token()
        assert generator.token_count() == len(tokens) + 1
    """)
