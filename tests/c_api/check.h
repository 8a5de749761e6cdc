/* Checks that name their line, and what the parts of the test program share. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <vonnx.h>
#include <vulkan/vulkan.h>

#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
#define VK(call) CHECK((call) == VK_SUCCESS)
#define OK(call) expect(call, 0, "", __FILE__, __LINE__)
#define FAILS(call, kind, phrase) expect(call, kind, phrase, __FILE__, __LINE__)
#define INVALID(call, phrase) FAILS(call, VONNX_ERROR_INVALID_ARGUMENT, phrase)
#define SIZED(type, name) type name = {.struct_size = sizeof(type)}

static inline void check(int holds, const char *what, const char *file, int line) {
    if (!holds) {
        fprintf(stderr, "%s:%d: %s\n", file, line, what);
        exit(1);
    }
}

static inline void expect(vonnx_error *error, int32_t kind, const char *phrase, const char *file, int line) {
    const char *message = vonnx_error_message(error);
    check(vonnx_error_kind(error) == kind && strstr(message, phrase), error ? message : "no error", file, line);
    vonnx_error_free(error);
}

/* The models take x, of two rows of four here. See test_c_api.py. */
static const size_t SHAPE[] = {2, 4};
static const float X[] = {1, 2, 3, 4, 5, 6, 7, 8};
static const char *const NAMES[] = {"x"};

static inline int holds(const vonnx_tensor *tensor, const float expected[8]) {
    float found[8];
    OK(vonnx_tensor_read(tensor, found, sizeof found));
    return memcmp(found, expected, sizeof found) == 0;
}

/* An application with a device and one mapped buffer of its own. */
typedef struct {
    VkInstance instance;
    VkDevice device;
    VkQueue queue;
    uint32_t family;
    VkBuffer buffer;
    VkDeviceMemory memory;
    float *mapped; /* 64 of them */
    vonnx_device *shared;
} Application;

Application open_application(void);
/* Copies a tensor's buffer to the front of the application's, with a submission of its own. */
void copy_to_application(const Application *application, const vonnx_tensor_info *from);
void close_application(Application *application);

void test_sessions(const char *plain_model);
void test_buffers(const Application *application, const char *plain_model);
void test_operators(const Application *application, const char *custom_model);
void test_generation(const Application *application, const char *folder);
