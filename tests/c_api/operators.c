/* A custom operator, Rotate, which moves the first `by` elements of its input to the end. */

#include "check.h"

typedef struct {
    enum { WORKS, DECLINES, SETS_NO_SHAPE, FAILS_TO_RECORD } behaviour;
    int records, finished, released;
} Rotate;

static void count_finished(void *context) { ((Rotate *)context)->finished++; }

static void count_released(void *context) { ((Rotate *)context)->released++; }

static vonnx_attribute attribute(vonnx_call *call, const char *name, int32_t kind, size_t count) {
    SIZED(vonnx_attribute, found);
    OK(vonnx_call_get_attribute(call, name, &found));
    CHECK(found.kind == kind && found.count == count);
    return found;
}

static vonnx_error *output_types(void *context, vonnx_call *call) {
    SIZED(vonnx_tensor_info, input);
    if (((Rotate *)context)->behaviour == DECLINES) return vonnx_error_new("not today");
    CHECK(attribute(call, "gain", VONNX_ATTRIBUTE_FLOAT, 1).floats[0] == 0.5f);
    CHECK(attribute(call, "gains", VONNX_ATTRIBUTE_FLOATS, 2).floats[1] == 2.5f);
    CHECK(attribute(call, "axes", VONNX_ATTRIBUTE_INTS, 3).ints[2] == -3);
    CHECK(!strcmp(attribute(call, "mode", VONNX_ATTRIBUTE_STRING, 1).strings[0], "wrap"));
    CHECK(!strcmp(attribute(call, "modes", VONNX_ATTRIBUTE_STRINGS, 2).strings[1], "b"));
    CHECK(holds(attribute(call, "table", VONNX_ATTRIBUTE_TENSOR, 1).tensor, X));
    CHECK(!attribute(call, "absent", VONNX_ATTRIBUTE_ABSENT, 0).ints);

    INVALID(vonnx_call_get_input(call, 1, &input), "no input 1");
    INVALID(vonnx_call_get_input(NULL, 0, &input), "call is NULL");
    INVALID(vonnx_call_get_output(call, 0, &input), "only the callback record");
    INVALID(vonnx_call_keep(call, count_finished, context), "only the callback record");
    INVALID(vonnx_call_set_output_shape(call, 0, SHAPE, 2), "only the callback output_shapes");
    INVALID(vonnx_call_set_output_type(call, 1, VONNX_FLOAT32), "no output 1");
    OK(vonnx_call_get_input(call, 0, &input));
    return vonnx_call_set_output_type(call, 0, input.dtype);
}

static vonnx_error *output_shapes(void *context, vonnx_call *call) {
    SIZED(vonnx_tensor_info, input);
    if (((Rotate *)context)->behaviour == SETS_NO_SHAPE) return NULL;
    OK(vonnx_call_get_input(call, 0, &input));
    return vonnx_call_set_output_shape(call, 0, input.shape, input.rank);
}

static vonnx_error *record(void *context, vonnx_call *call) {
    Rotate *rotate = context;
    SIZED(vonnx_call_info, info);
    SIZED(vonnx_tensor_info, from);
    SIZED(vonnx_tensor_info, to);
    OK(vonnx_call_get_info(call, &info));
    OK(vonnx_call_get_input(call, 0, &from));
    OK(vonnx_call_get_output(call, 0, &to));
    CHECK(!strcmp(info.node_name, "turn") && info.opset == 2 && info.input_count == 1 && info.output_count == 1);
    CHECK(from.offset == 0 && to.offset == 0 && from.buffer != to.buffer && to.bytes == 32 && to.shape[0] == 2);

    uint64_t moved = sizeof(float) * attribute(call, "by", VONNX_ATTRIBUTE_INT, 1).ints[0];
    VkBufferCopy regions[] = {{moved, 0, to.bytes - moved}, {0, to.bytes - moved, moved}};
    vkCmdCopyBuffer(info.command_buffer, (VkBuffer)from.buffer, (VkBuffer)to.buffer, 2, regions);
    OK(vonnx_call_keep(call, count_finished, rotate));
    CHECK(rotate->finished == rotate->records++);
    return rotate->behaviour == FAILS_TO_RECORD ? vonnx_error_new("no pipeline") : NULL;
}

static void test_bad_descriptions(vonnx_options *options, vonnx_operator good) {
    struct {
        vonnx_operator known;
        uint64_t later;
    } longer = {good, 1};
    longer.known.struct_size = sizeof longer;
    INVALID(vonnx_options_add_operator(options, &longer.known), "sets fields");
    longer.later = 0;
    longer.known.record = NULL;
    INVALID(vonnx_options_add_operator(options, &longer.known), "record is NULL");
    good.device = NULL;
    INVALID(vonnx_options_add_operator(options, &good), "device is NULL");
    good.name = NULL;
    INVALID(vonnx_options_add_operator(options, &good), "name is NULL");
    INVALID(vonnx_options_add_operator(options, NULL), "operator is NULL");
}

void test_operators(const Application *app, const char *model) {
    static const float y[] = {6, 15, 24, 33, 2, 19, 28, 37};
    Rotate rotate = {DECLINES, 0, 0, 0};
    vonnx_operator custom = {.struct_size = sizeof custom,
                             .domain = "example",
                             .name = "Rotate",
                             .device = app->shared,
                             .needs_whole_buffers = 1,
                             .context = &rotate,
                             .output_types = output_types,
                             .output_shapes = output_shapes,
                             .record = record,
                             .release = count_released};
    vonnx_options *options;
    vonnx_session *session;
    FAILS(vonnx_session_new(model, NULL, &session), VONNX_ERROR_UNSUPPORTED, "no operator Rotate");
    OK(vonnx_options_new(&options));
    test_bad_descriptions(options, custom);
    OK(vonnx_options_add_operator(options, &custom));
    OK(vonnx_options_set(options, "force_staging", "1"));
    FAILS(vonnx_session_new(model, options, &session), VONNX_ERROR_UNSUPPORTED, "\"turn\": not today");
    rotate.behaviour = WORKS;
    OK(vonnx_session_new(model, options, &session));
    vonnx_options_free(options);

    vonnx_buffer *input, *output;
    vonnx_tensor *x, *result;
    memcpy(app->mapped, X, sizeof X);
    OK(vonnx_buffer_wrap(app->shared, (uint64_t)app->buffer, 0, 32, &input));
    OK(vonnx_buffer_wrap(app->shared, (uint64_t)app->buffer, 32, 32, &output));
    OK(vonnx_buffer_as_tensor(input, VONNX_FLOAT32, SHAPE, 2, &x));
    rotate.behaviour = SETS_NO_SHAPE;
    FAILS(vonnx_session_run(session, NAMES, &x, 1, &result, 1), VONNX_ERROR_MODEL, "no shape for output 0");
    rotate.behaviour = FAILS_TO_RECORD;
    FAILS(vonnx_session_run(session, NAMES, &x, 1, &result, 1), VONNX_ERROR_MODEL, "\"turn\": no pipeline");
    rotate.behaviour = WORKS;
    OK(vonnx_session_run_on_device(session, NAMES, &x, 1, &output, &result, 1));
    CHECK(memcmp(app->mapped + 8, y, sizeof y) == 0);

    CHECK(rotate.records == 2 && rotate.finished == 2 && rotate.released == 0);
    vonnx_session_free(session);
    CHECK(rotate.released == 1);
    vonnx_tensor_free(x);
    vonnx_tensor_free(result);
    vonnx_buffer_free(input);
    vonnx_buffer_free(output);
}
