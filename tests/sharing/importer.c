/* The same through ONNX Runtime's importer. Its arguments are the plugin, the model, and one with a node for the CPU. */

#include "renderer.h"

#include <onnxruntime_c_api.h>

/* The headers of 1.24 do not name them yet. */
#define MEMORY_FD ((OrtExternalMemoryHandleType)3)
#define SEMAPHORE_FD ((OrtExternalSemaphoreType)2)
#define ORT(call) expect_status(call, NULL, __LINE__)
#define REFUSED(call, phrase) expect_status(call, phrase, __LINE__)

static const OrtApi *ort;
static const OrtInteropApi *interop;
static OrtExternalResourceImporter *importer;
static OrtExternalSemaphoreHandle *semaphore;
static OrtSyncStream *stream;
static OrtSession *session;
static OrtRunOptions *run_options;
static OrtValue *x, *y;

static void expect_status(OrtStatus *status, const char *phrase, int line) {
    const char *message = status ? ort->GetErrorMessage(status) : "no error";
    check(phrase ? strstr(message, phrase) != NULL : !status, message, __FILE__, line);
    ort->ReleaseStatus(status);
}

static void process(uint64_t ready) {
    ORT(interop->WaitSemaphore(importer, semaphore, stream, ready));
    ORT(ort->Run(session, run_options, NAMES, (const OrtValue *[]){x}, 1, (const char *[]){"y"}, 1, &y));
    ORT(interop->SignalSemaphore(importer, semaphore, stream, ready + 1));
}

static OrtStatus *tensor(OrtExternalMemoryHandle *memory, int64_t rows, size_t offset, OrtValue **made) {
    OrtExternalTensorDescriptor about = {ORT_API_VERSION, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, (int64_t[]){rows, 4}, 2, offset};
    return interop->CreateTensorFromMemory(importer, memory, &about, made);
}

static OrtStatus *import(OrtExternalMemoryHandleType type, intptr_t handle, size_t offset, OrtExternalMemoryHandle **made) {
    return interop->ImportMemory(importer, &(OrtExternalMemoryDescriptor){ORT_API_VERSION, type, (void *)handle, SHARED_BYTES, offset}, made);
}

static void import_all(void) {
    bool takes_descriptors, takes_d3d12;
    ORT(interop->CanImportMemory(importer, MEMORY_FD, &takes_descriptors));
    ORT(interop->CanImportSemaphore(importer, ORT_EXTERNAL_SEMAPHORE_D3D12_FENCE, &takes_d3d12));
    CHECK(takes_descriptors && !takes_d3d12);
    intptr_t memory_fd = export_memory(), semaphore_fd = export_semaphore();
    OrtExternalMemoryHandle *memory;
    REFUSED(import(MEMORY_FD, 900, 0, &memory), "900 is not an open file descriptor");
    REFUSED(import(MEMORY_FD, memory_fd, SHARED_BYTES + 1, &memory), "offset_bytes is 65537");
    REFUSED(import(ORT_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_HEAP, memory_fd, 0, &memory), "cannot import a D3D12 heap");
    REFUSED(import((OrtExternalMemoryHandleType)77, memory_fd, 0, &memory), "77 is not a type");
    ORT(import(MEMORY_FD, memory_fd, 0, &memory));
    ORT(interop->ImportSemaphore(importer, &(OrtExternalSemaphoreDescriptor){ORT_API_VERSION, SEMAPHORE_FD, (void *)semaphore_fd}, &semaphore));
    CHECK(close((int)memory_fd) == 0 && close((int)semaphore_fd) == 0);
    REFUSED(tensor(memory, ROWS, SHARED_BYTES - 16, &x), "takes 16384 bytes at offset 65520, but the memory has 65536");
    REFUSED(tensor(memory, -1, 0, &x), "is not a shape");
    REFUSED(interop->WaitSemaphore(importer, (OrtExternalSemaphoreHandle *)memory, stream, 1), "another provider's");
    ORT(tensor(memory, ROWS, 0, &x));
    ORT(tensor(memory, ROWS, FRAME_BYTES, &y));
    /* The tensors hold the memory. */
    interop->ReleaseExternalMemoryHandle(memory);
}

int main(int count, char **arguments) {
    CHECK(count == 4);
    ort = OrtGetApiBase()->GetApi(ORT_API_VERSION), interop = ort->GetInteropApi();
    OrtEnv *env;
    const OrtEpDevice *const *devices;
    size_t device_count;
    ORT(ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "importer", &env));
    ORT(ort->RegisterExecutionProviderLibrary(env, "vonnx", arguments[1]));
    ORT(ort->GetEpDevices(env, &devices, &device_count));
    while (strcmp(ort->EpDevice_EpName(*devices), "VulkanExecutionProvider") != 0) devices++;
    ORT(interop->CreateExternalResourceImporterForDevice(*devices, &importer));
    ORT(ort->CreateSyncStreamForEpDevice(*devices, NULL, &stream));
    open_renderer();
    import_all();

    OrtSessionOptions *options;
    ORT(ort->CreateSessionOptions(&options));
    ORT(ort->SessionOptionsAppendExecutionProvider_V2(options, env, devices, 1, NULL, NULL, 0));
    for (int is_split = 0; is_split < 2; is_split++) {
        ORT(ort->CreateSession(env, arguments[2 + is_split], options, &session));
        ORT(ort->CreateRunOptions(&run_options));
        render(process, 1);
        ort->RunOptionsSetSyncStream(run_options, stream);
        ORT(ort->AddRunConfigEntry(run_options, "disable_synchronize_execution_providers", "1"));
        render(process, is_split);
        ort->ReleaseRunOptions(run_options), ort->ReleaseSession(session);
    }

    interop->ReleaseExternalSemaphoreHandle(semaphore), interop->ReleaseExternalResourceImporter(importer);
    ort->ReleaseValue(x), ort->ReleaseValue(y), ort->ReleaseSyncStream(stream), ort->ReleaseSessionOptions(options);
    close_renderer();
    SIZED(vonnx_memory_stats, stats);
    OK(vonnx_get_memory_stats(&stats));
    CHECK(stats.reserved == 0);
    ort->ReleaseEnv(env);
    return puts("passed") < 0;
}
