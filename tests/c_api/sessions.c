/* Options, sessions, tensors and memory, with no Vulkan in sight. */

#include "check.h"

static const float Y[] = {9, 18, 27, 36, 5, 14, 23, 32}, NEGATIVE[] = {-1, -2, -3, -4, -5, -6, -7, -8};

static void test_tensors(void) {
    vonnx_tensor *tensor;
    float data[8];
    SIZED(vonnx_tensor_info, info);
    OK(vonnx_tensor_new(VONNX_FLOAT32, SHAPE, 2, X, sizeof X, &tensor));
    OK(vonnx_tensor_get_info(tensor, &info));
    CHECK(info.dtype == VONNX_FLOAT32 && info.rank == 2 && info.shape[1] == 4 && info.bytes == 32 && !info.buffer);
    CHECK(holds(tensor, X));
    INVALID(vonnx_tensor_read(tensor, data, 28), "has 32 bytes, not 28");
    INVALID(vonnx_tensor_read(tensor, NULL, 32), "data is NULL");
    INVALID(vonnx_tensor_read(NULL, data, 32), "tensor is NULL");
    INVALID(vonnx_tensor_get_info(tensor, NULL), "info is NULL");
    vonnx_tensor_free(tensor);

    size_t none[] = {0}, huge[] = {SIZE_MAX, 2};
    INVALID(vonnx_tensor_new(8, SHAPE, 2, X, sizeof X, &tensor), "8 is not an element type");
    CHECK(tensor == NULL);
    INVALID(vonnx_tensor_new(VONNX_FLOAT32, SHAPE, 2, X, 28, &tensor), "28");
    INVALID(vonnx_tensor_new(VONNX_FLOAT32, huge, 2, X, sizeof X, &tensor), "");
    INVALID(vonnx_tensor_new(VONNX_FLOAT32, SHAPE, SIZE_MAX, X, sizeof X, &tensor), "shape cannot have");
    INVALID(vonnx_tensor_new(VONNX_FLOAT32, NULL, 2, X, sizeof X, &tensor), "shape is NULL");
    INVALID(vonnx_tensor_new(VONNX_FLOAT32, SHAPE, 2, NULL, sizeof X, &tensor), "data is NULL");
    INVALID(vonnx_tensor_new(VONNX_FLOAT32, SHAPE, 2, X, sizeof X, NULL), "result is NULL");
    OK(vonnx_tensor_new(VONNX_INT4, none, 1, NULL, 0, &tensor));
    OK(vonnx_tensor_read(tensor, NULL, 0));
    vonnx_tensor_free(tensor);
    OK(vonnx_tensor_new(VONNX_INT64, NULL, 0, X, 8, &tensor));
    vonnx_tensor_free(tensor);
}

static void test_signature(const vonnx_session *session) {
    SIZED(vonnx_value_info, value);
    CHECK(vonnx_session_input_count(session) == 2 && vonnx_session_output_count(session) == 2);
    OK(vonnx_session_get_input(session, 0, &value));
    CHECK(!strcmp(value.name, "x") && value.dtype == VONNX_FLOAT32 && !value.has_default);
    CHECK(value.rank == 2 && value.shape[0] == -1 && value.shape[1] == 4);
    OK(vonnx_session_get_input(session, 1, &value));
    CHECK(!strcmp(value.name, "bias") && value.has_default);
    OK(vonnx_session_get_output(session, 1, &value));
    CHECK(!strcmp(value.name, "negative"));
    INVALID(vonnx_session_get_output(session, 2, &value), "no output 2");
    INVALID(vonnx_session_get_input(NULL, 0, &value), "session is NULL");
    CHECK(vonnx_session_input_count(NULL) == 0 && vonnx_session_output_count(NULL) == 0);
}

static void test_bad_runs(const vonnx_session *session, vonnx_tensor *x) {
    vonnx_tensor *outputs[2] = {x, x}, *none = NULL;
    const char *wrong = "z", *garbled = "\xff", *no_name = NULL;
    INVALID(vonnx_session_run(session, &wrong, &x, 1, outputs, 2), "no input \"z\"");
    CHECK(!outputs[0] && !outputs[1]);
    INVALID(vonnx_session_run(session, &garbled, &x, 1, outputs, 2), "not UTF-8");
    INVALID(vonnx_session_run(session, &no_name, &x, 1, outputs, 2), "name is NULL");
    INVALID(vonnx_session_run(session, NAMES, &none, 1, outputs, 2), "an input is NULL");
    INVALID(vonnx_session_run(session, NULL, &x, 1, outputs, 2), "input_names is NULL");
    INVALID(vonnx_session_run(session, NULL, NULL, 0, outputs, 2), "missing");
    INVALID(vonnx_session_run(session, NAMES, &x, 1, outputs, 1), "has 2 outputs");
    INVALID(vonnx_session_run(session, NAMES, &x, 1, NULL, 2), "outputs is NULL");
    INVALID(vonnx_session_run(NULL, NAMES, &x, 1, outputs, 2), "session is NULL");
}

static void test_cancelling(const vonnx_session *session, vonnx_tensor *x) {
    vonnx_cancel_token *token;
    vonnx_tensor *outputs[2];
    OK(vonnx_cancel_token_new(&token));
    CHECK(!vonnx_cancel_token_is_cancelled(token) && !vonnx_cancel_token_is_cancelled(NULL));
    vonnx_cancel_token_cancel(token);
    vonnx_cancel_token_cancel(NULL);
    CHECK(vonnx_cancel_token_is_cancelled(token));
    OK(vonnx_cancel_token_watch(token));
    FAILS(vonnx_session_run(session, NAMES, &x, 1, outputs, 2), VONNX_ERROR_CANCELLED, "cancelled");
    OK(vonnx_cancel_token_unwatch(token));
    INVALID(vonnx_cancel_token_unwatch(token), "does not watch");
    INVALID(vonnx_cancel_token_watch(NULL), "token is NULL");
    /* The runs that follow show that freeing it ends the watch. */
    OK(vonnx_cancel_token_watch(token));
    vonnx_cancel_token_free(token);
    vonnx_cancel_token_free(NULL);
}

/* A program that was built with another version of the header has longer or shorter structures. */
static void test_memory(void) {
    struct {
        vonnx_memory_stats known;
        uint64_t later;
    } stats = {{.struct_size = sizeof stats}, 7};
    vonnx_trim();
    OK(vonnx_get_memory_stats(&stats.known));
    CHECK(stats.known.in_use >= 64 && stats.known.peak >= stats.known.in_use && stats.later == 0);
    CHECK(stats.known.reserved >= stats.known.in_use && stats.known.struct_size == sizeof stats);
    stats.known.spilled = 7;
    OK(vonnx_get_memory_stats(&stats.known));
    CHECK(stats.known.spilled == 0);
    stats.known = (vonnx_memory_stats){.struct_size = offsetof(vonnx_memory_stats, spilled), .spilled = 7};
    OK(vonnx_get_memory_stats(&stats.known));
    CHECK(stats.known.in_use >= 64 && stats.known.spilled == 7);
    stats.known.struct_size = 0;
    INVALID(vonnx_get_memory_stats(&stats.known), "struct_size");
}

void test_sessions(const char *model) {
    vonnx_options *options;
    vonnx_session *session;
    vonnx_tensor *x, *on_host[2], *on_device[2];
    test_tensors();
    FAILS(vonnx_session_new("./absent.onnx", NULL, &session), VONNX_ERROR_MODEL, "absent.onnx");
    INVALID(vonnx_session_new(NULL, NULL, &session), "model is NULL");
    OK(vonnx_options_new(&options));
    OK(vonnx_options_set(options, "gpu_mem_limit", "1"));
    INVALID(vonnx_options_set(options, "speed", "11"), "no option \"speed\"");
    INVALID(vonnx_options_set(options, "tier", "fast"), "portable");
    INVALID(vonnx_options_set(options, "tier", NULL), "value is NULL");
    INVALID(vonnx_options_set(NULL, "tier", "portable"), "options is NULL");

    OK(vonnx_tensor_new(VONNX_FLOAT32, SHAPE, 2, X, sizeof X, &x));
    OK(vonnx_session_new(model, options, &session));
    vonnx_options_free(options);
    FAILS(vonnx_session_run_on_device(session, NAMES, &x, 1, NULL, on_device, 2), VONNX_ERROR_OUT_OF_MEMORY, "limit");
    vonnx_session_free(session);

    OK(vonnx_session_new(model, NULL, &session));
    test_signature(session);
    test_bad_runs(session, x);
    test_cancelling(session, x);
    OK(vonnx_session_run(session, NAMES, &x, 1, on_host, 2));
    OK(vonnx_session_run_on_device(session, NAMES, &x, 1, NULL, on_device, 2));
    vonnx_session_free(session);
    CHECK(holds(on_host[0], Y) && holds(on_host[1], NEGATIVE));
    CHECK(holds(on_device[0], Y) && holds(on_device[1], NEGATIVE));
    test_memory();
    for (int index = 0; index < 2; index++) {
        vonnx_tensor_free(on_host[index]);
        vonnx_tensor_free(on_device[index]);
    }
    vonnx_tensor_free(x);

    vonnx_tensor_free(NULL);
    vonnx_session_free(NULL);
    vonnx_options_free(NULL);
    vonnx_device_free(NULL);
    vonnx_buffer_free(NULL);
    FAILS(vonnx_error_new(NULL), VONNX_ERROR_OTHER, "no message");
}
