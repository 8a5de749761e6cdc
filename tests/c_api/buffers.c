/* The application's buffer as an input and an output, and the buffer behind a tensor. */

#include "check.h"

static const float Y[] = {9, 18, 27, 36, 5, 14, 23, 32}, NEGATIVE[] = {-1, -2, -3, -4, -5, -6, -7, -8};

static void test_other_device(const char *model, vonnx_tensor *wrapped) {
    vonnx_session *session;
    vonnx_device *device;
    vonnx_tensor *outputs[2];
    INVALID(vonnx_device_open(99, &device), "no device 99");
    INVALID(vonnx_device_open(-2, &device), "-2");
    OK(vonnx_session_new(model, NULL, &session));
    INVALID(vonnx_session_run(session, NAMES, &wrapped, 1, outputs, 2), "another device");
    vonnx_session_free(session);
}

void test_buffers(const Application *app, const char *model) {
    vonnx_options *options;
    vonnx_session *session;
    vonnx_device *device;
    SIZED(vonnx_device_handles, handles);
    OK(vonnx_options_new(&options));
    INVALID(vonnx_options_set_device(options, NULL), "device is NULL");
    OK(vonnx_options_set_device(options, app->shared));
    OK(vonnx_session_new(model, options, &session));
    vonnx_options_free(options);
    OK(vonnx_session_get_device(session, &device));
    OK(vonnx_device_get_handles(device, &handles));
    CHECK(handles.device == app->device && handles.queue == app->queue);
    INVALID(vonnx_device_with_queue(device, NULL, NULL), "work is NULL");

    vonnx_buffer *input, *output, *small, *shifted;
    vonnx_tensor *x, *outputs[2], *copy;
    uint64_t handle = (uint64_t)app->buffer;
    INVALID(vonnx_buffer_wrap(device, handle, 4, 32, &input), "aligned");
    INVALID(vonnx_buffer_wrap(device, handle, 0, 1 << 20, &input), "outside");
    INVALID(vonnx_buffer_wrap(device, 0, 0, 32, &input), "null");
    OK(vonnx_buffer_wrap(device, handle, 64, 32, &input));
    OK(vonnx_buffer_wrap(device, handle, 128, 32, &output));
    OK(vonnx_buffer_wrap(device, handle, 192, 16, &small));
    OK(vonnx_buffer_wrap(device, handle, 80, 32, &shifted));
    vonnx_device_free(device);
    INVALID(vonnx_buffer_as_tensor(small, VONNX_FLOAT32, SHAPE, 2, &x), "16 bytes");
    OK(vonnx_buffer_as_tensor(input, VONNX_FLOAT32, SHAPE, 2, &x));
    memcpy(app->mapped + 16, X, sizeof X);

    vonnx_buffer *overlapping[] = {shifted, NULL}, *too_small[] = {NULL, small}, *places[] = {output, NULL};
    INVALID(vonnx_session_run_on_device(session, NAMES, &x, 1, overlapping, outputs, 2), "overlaps input \"x\"");
    vonnx_buffer_free(shifted);
    INVALID(vonnx_session_run_on_device(session, NAMES, &x, 1, too_small, outputs, 2), "output \"negative\"");
    OK(vonnx_session_run_on_device(session, NAMES, &x, 1, places, outputs, 2));
    CHECK(memcmp(app->mapped + 32, Y, sizeof Y) == 0 && holds(outputs[0], Y));

    SIZED(vonnx_tensor_info, info);
    OK(vonnx_tensor_get_info(outputs[0], &info));
    CHECK(info.buffer == handle && info.offset == 128 && info.address != 0);
    OK(vonnx_tensor_get_info(outputs[1], &info));
    copy_to_application(app, &info);
    CHECK(memcmp(app->mapped, NEGATIVE, sizeof NEGATIVE) == 0);

    OK(vonnx_session_copy(session, x, &copy));
    memset(app->mapped + 16, 0, sizeof X);
    INVALID(vonnx_buffer_write(small, copy), "does not fit");
    OK(vonnx_buffer_write(output, copy));
    CHECK(memcmp(app->mapped + 32, X, sizeof X) == 0);
    test_other_device(model, x);

    vonnx_session_free(session);
    vonnx_buffer_free(input);
    vonnx_buffer_free(output);
    vonnx_buffer_free(small);
    vonnx_tensor_free(x);
    vonnx_tensor_free(copy);
    vonnx_tensor_free(outputs[0]);
    vonnx_tensor_free(outputs[1]);
}
