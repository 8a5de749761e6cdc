/* Frames go from another device through a model and back, by the C API. Its argument is the model. */

#include "renderer.h"

#include <fcntl.h>

static vonnx_device *device;
static vonnx_session *session;
static vonnx_buffer *memory;
static vonnx_semaphore *semaphore;

static void process(uint64_t ready) {
    vonnx_buffer *result;
    vonnx_tensor *x, *y;
    OK(vonnx_buffer_as_tensor(memory, VONNX_FLOAT32, (size_t[]){ROWS, 4}, 2, &x));
    OK(vonnx_buffer_slice(memory, FRAME_BYTES, FRAME_BYTES, &result));
    OK(vonnx_semaphore_wait(semaphore, ready, &memory, 1));
    OK(vonnx_session_run_on_device(session, NAMES, &x, 1, &result, &y, 1));
    OK(vonnx_semaphore_signal(semaphore, ready + 1, &memory, 1));
    vonnx_tensor_free(x), vonnx_tensor_free(y), vonnx_buffer_free(result);
}

static void refuse_memory(vonnx_shared_memory given, const char *phrase) {
    INVALID(vonnx_buffer_import(device, &given, &memory), phrase);
}

static void refuse_wrong_handles(vonnx_shared_memory good, const char *file) {
    int plain = open(file, O_RDONLY), empty = open("/dev/null", O_RDONLY), next = dup(plain);
    CHECK(close(next) == 0);
    size_t size = sizeof good;
    refuse_memory((vonnx_shared_memory){size, -1, good.size, good.kind, 0, 0}, "-1 is not an open file descriptor");
    refuse_memory((vonnx_shared_memory){size, 900, good.size, good.kind, 0, 0}, "900 is not an open file descriptor");
    refuse_memory((vonnx_shared_memory){size, plain, good.size, good.kind, 0, 0}, "is an ordinary file");
    refuse_memory((vonnx_shared_memory){size, empty, good.size, good.kind, 0, 0}, "is /dev/null");
    refuse_memory((vonnx_shared_memory){size, good.handle, 0, good.kind, 0, 0}, "not 0");
    refuse_memory((vonnx_shared_memory){size, good.handle, good.size, good.kind, 1u << 31, 0}, "no memory type");
    refuse_memory((vonnx_shared_memory){size, good.handle, good.size, 3, 0, 0}, "3 is not a kind of handle");
    refuse_memory((vonnx_shared_memory){size, good.handle, good.size, VONNX_HANDLE_SEMAPHORE_FD, 0, 0}, "is not memory");
    refuse_memory((vonnx_shared_memory){size, good.handle, good.size, VONNX_HANDLE_D3D12_RESOURCE, 0, 0},
                  "cannot import a D3D12 resource: it lacks VK_KHR_external_memory_win32");
    INVALID(vonnx_semaphore_import(device, VONNX_HANDLE_SEMAPHORE_FD, empty, &semaphore), "is /dev/null");
    INVALID(vonnx_semaphore_import(device, VONNX_HANDLE_D3D12_FENCE, 4, &semaphore), "cannot import a D3D12 fence");
    INVALID(vonnx_semaphore_import(device, VONNX_HANDLE_MEMORY_FD, good.handle, &semaphore), "is not a semaphore");
    INVALID(vonnx_semaphore_wrap(device, 0, &semaphore), "null");
    /* What a real driver makes of a descriptor that looks right is its own affair. */
    if (getenv("VK_INSTANCE_LAYERS")) {
        refuse_memory((vonnx_shared_memory){size, good.handle, 2 * good.size + 65536, good.kind, 0, 0}, "bytes, not 196608");
        INVALID(vonnx_semaphore_import(device, VONNX_HANDLE_SEMAPHORE_FD, good.handle, &semaphore), "the driver refuses it");
    }
    CHECK(fcntl(next, F_GETFD) < 0 && close(plain) == 0 && close(empty) == 0);
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    OK(vonnx_session_new(arguments[1], NULL, &session));
    OK(vonnx_session_get_device(session, &device));
    open_renderer();

    vonnx_shared_memory theirs = {sizeof theirs, export_memory(), SHARED_BYTES, VONNX_HANDLE_MEMORY_FD, 0, 0};
    intptr_t descriptor = export_semaphore();
    refuse_wrong_handles(theirs, arguments[1]);
    OK(vonnx_buffer_import(device, &theirs, &memory));
    OK(vonnx_semaphore_import(device, VONNX_HANDLE_SEMAPHORE_FD, descriptor, &semaphore));
    CHECK(close((int)theirs.handle) == 0 && close((int)descriptor) == 0);
    render(process, 0);
    render(process, 0);
    vonnx_buffer *part;
    INVALID(vonnx_semaphore_signal(semaphore, 3, NULL, 0), "cannot be set to 3 after 16");
    INVALID(vonnx_semaphore_wait(semaphore, 3, (vonnx_buffer *[]){NULL}, 1), "one of the buffers is NULL");
    INVALID(vonnx_buffer_slice(memory, 8, 16, &part), "multiple of 16");
    INVALID(vonnx_buffer_slice(memory, 16, SHARED_BYTES, &part), "outside");
    vonnx_semaphore_free(semaphore), vonnx_buffer_free(memory);

    SIZED(vonnx_shared_memory, ours);
    OK(vonnx_buffer_export(device, VONNX_HANDLE_MEMORY_FD, 2 * FRAME_BYTES, &ours, &memory));
    OK(vonnx_semaphore_export(device, VONNX_HANDLE_SEMAPHORE_FD, &descriptor, &semaphore));
    import_memory(&ours), import_semaphore((int)descriptor);
    render(process, 0);

    close_renderer();
    vonnx_semaphore_free(semaphore), vonnx_buffer_free(memory), vonnx_session_free(session), vonnx_device_free(device);
    SIZED(vonnx_memory_stats, stats);
    OK(vonnx_get_memory_stats(&stats));
    CHECK(stats.reserved == 0);
    return puts("passed") < 0;
}
