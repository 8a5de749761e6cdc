/* Frames go from CUDA through the model and back, and the host waits only after the last. The driver's library is all
 * that it needs, so the structures of cuda.h are laid out here. */

#include "renderer.h"

#include <dlfcn.h>

enum { ROUNDS = 100, OPAQUE_FD = 1, TIMELINE_FD = 9, PINNED = 1, ON_DEVICE = 1, READ_WRITE = 3, PAGE = 2 << 20 };

typedef struct { int64_t type, descriptor, name; uint64_t size; uint32_t flags, reserved[17]; } HandleDescription;
typedef struct { uint64_t first, second, rest[30]; } Numbers;

static void *library;

/* Every argument of these functions is a pointer or an integer. */
#define CU(name, ...) call(#name, (uintptr_t[5]){__VA_ARGS__})
#define P(pointer) ((uintptr_t)(pointer))

static void call(const char *name, const uintptr_t *with) {
    int (*function)(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);
    *(void **)&function = dlsym(library, name);
    int result = function(with[0], with[1], with[2], with[3], with[4]);
    check(result == 0, name, "CUDA's error", result);
}

static void render_with_cuda(vonnx_session *session, vonnx_device *device, vonnx_buffer *memory, uintptr_t address) {
    vonnx_semaphore *semaphore;
    vonnx_buffer *result;
    vonnx_tensor *x, *y;
    intptr_t descriptor;
    uintptr_t theirs, stream;
    float(*frames)[2][ROWS * 4];
    OK(vonnx_semaphore_export(device, VONNX_HANDLE_SEMAPHORE_FD, &descriptor, &semaphore));
    CU(cuImportExternalSemaphore, P(&theirs), P((&(HandleDescription){.type = TIMELINE_FD, .descriptor = descriptor})));
    CU(cuStreamCreate, P(&stream), 1);
    CU(cuMemAllocHost_v2, P(&frames), ROUNDS * sizeof *frames);
    OK(vonnx_buffer_as_tensor(memory, VONNX_FLOAT32, (size_t[]){ROWS, 4}, 2, &x));
    OK(vonnx_buffer_slice(memory, FRAME_BYTES, FRAME_BYTES, &result));
    for (uint64_t round = 0, ready = 1; round < ROUNDS; round++, ready += 2) {
        for (int i = 0; i < ROWS * 4; i++) frames[round][0][i] = (float)((round * 31 + i) % 1009);
        CU(cuMemcpyHtoDAsync_v2, address, P(frames[round][0]), FRAME_BYTES, stream);
        CU(cuSignalExternalSemaphoresAsync, P(&theirs), P(&(Numbers){.first = ready}), 1, stream);
        OK(vonnx_semaphore_wait(semaphore, ready, &memory, 1));
        OK(vonnx_session_run_on_device(session, NAMES, &x, 1, &result, &y, 1));
        OK(vonnx_semaphore_signal(semaphore, ready + 1, &memory, 1));
        vonnx_tensor_free(y);
        CU(cuWaitExternalSemaphoresAsync, P(&theirs), P(&(Numbers){.first = ready + 1}), 1, stream);
        CU(cuMemcpyDtoHAsync_v2, P(frames[round][1]), address + FRAME_BYTES, FRAME_BYTES, stream);
    }
    CU(cuStreamSynchronize, stream);
    for (int round = 0; round < ROUNDS; round++) CHECK(is_result(frames[round][0], frames[round][1]));
    vonnx_tensor_free(x), vonnx_buffer_free(result), vonnx_semaphore_free(semaphore), vonnx_buffer_free(memory);
}

int main(int count, char **arguments) {
    CHECK(count == 2 && (library = dlopen("libcuda.so.1", RTLD_NOW)));
    vonnx_session *session;
    vonnx_device *device;
    vonnx_buffer *memory;
    SIZED(vonnx_sharing_info, info);
    OK(vonnx_session_new(arguments[1], NULL, &session));
    OK(vonnx_session_get_device(session, &device));
    OK(vonnx_device_get_sharing_info(device, &info));
    int gpu = -1, descriptor;
    uint8_t uuid[16] = {0};
    uintptr_t context, imported, allocation, address;
    CU(cuInit, 0);
    while (memcmp(uuid, info.uuid, sizeof uuid) != 0) CU(cuDeviceGetUuid, P(uuid), ++gpu);
    CU(cuDevicePrimaryCtxRetain, P(&context), gpu);
    CU(cuCtxSetCurrent, context);

    SIZED(vonnx_shared_memory, ours);
    OK(vonnx_buffer_export(device, VONNX_HANDLE_MEMORY_FD, 2 * FRAME_BYTES, &ours, &memory));
    CU(cuImportExternalMemory, P(&imported), P((&(HandleDescription){OPAQUE_FD, ours.handle, 0, ours.size, ours.is_dedicated, {0}})));
    CU(cuExternalMemoryGetMappedBuffer, P(&address), imported, P(&(Numbers){.second = ours.size}));
    render_with_cuda(session, device, memory, address);
    puts("exported");

    CU(cuMemCreate, P(&allocation), PAGE, P(((int32_t[8]){PINNED, OPAQUE_FD, ON_DEVICE, gpu})), 0);
    CU(cuMemExportToShareableHandle, P(&descriptor), allocation, OPAQUE_FD, 0);
    CU(cuMemAddressReserve, P(&address), PAGE);
    CU(cuMemMap, address, PAGE, 0, allocation, 0);
    CU(cuMemSetAccess, address, PAGE, P(((int32_t[3]){ON_DEVICE, gpu, READ_WRITE})), 1);
    OK(vonnx_buffer_import(device, &(vonnx_shared_memory){sizeof ours, descriptor, PAGE, VONNX_HANDLE_MEMORY_FD, 0, 0}, &memory));
    render_with_cuda(session, device, memory, address);
    vonnx_session_free(session), vonnx_device_free(device);
    return puts("imported") < 0;
}
