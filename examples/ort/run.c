// Runs a BERT-like encoder on vonnx through ONNX Runtime's C API, and prints the first token's hidden state.
//
//   cc run.c -I ORT/include -L ORT/lib -lonnxruntime -o run
//   ./run libvonnx_ort.so minilm.onnx 101 7592 2088 102
//
// With MinGW, add -municode.

#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// ONNX Runtime takes paths as wide strings on Windows.
#ifdef _WIN32
#define main wmain
#define strtoll wcstoll
#endif

#define PROVIDER "VulkanExecutionProvider"
#define MOST_TOKENS 512

static const OrtApi *ort;

static void fail(const char *message) {
    fprintf(stderr, "error: %s\n", message);
    exit(1);
}

static void check(OrtStatus *status) {
    if (status) fail(ort->GetErrorMessage(status));
}

// This takes the place of OrtSessionOptionsAppendExecutionProvider_DML.
static void append_vulkan(OrtEnv *env, OrtSessionOptions *options) {
    const char *keys[] = {"performance_preference"}, *values[] = {"high_performance"};
    const OrtEpDevice *const *devices;
    size_t count;
    check(ort->GetEpDevices(env, &devices, &count));
    for (size_t i = 0; i < count; i++) {
        // The provider lists its fastest device first.
        if (strcmp(ort->EpDevice_EpName(devices[i]), PROVIDER) == 0) {
            check(ort->SessionOptionsAppendExecutionProvider_V2(options, env, &devices[i], 1, keys, values, 1));
            return;
        }
    }
    fail("there is no Vulkan device");
}

static void print_first_row(OrtValue *tensor) {
    OrtTensorTypeAndShapeInfo *info;
    int64_t shape[3] = {0};
    float *hidden;
    check(ort->GetTensorTypeAndShape(tensor, &info));
    check(ort->GetDimensions(info, shape, 3));
    ort->ReleaseTensorTypeAndShapeInfo(info);
    check(ort->GetTensorMutableData(tensor, (void **)&hidden));
    for (int64_t i = 0; i < shape[2]; i++) printf("%.9g\n", hidden[i]);
}

int main(int argc, ORTCHAR_T **argv) {
    if (argc < 4 || argc - 3 > MOST_TOKENS) fail("usage: run PLUGIN MODEL TOKEN_ID...");
    ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    if (!ort) fail("ONNX Runtime is older than its header");

    OrtEnv *env;
    OrtSessionOptions *options;
    OrtSession *session;
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "example", &env));
    check(ort->RegisterExecutionProviderLibrary(env, PROVIDER, argv[1]));
    check(ort->CreateSessionOptions(&options));
    check(ort->AddSessionConfigEntry(options, "session.disable_cpu_ep_fallback", "1"));
    append_vulkan(env, options);
    check(ort->CreateSession(env, argv[2], options, &session));

    const char *input_names[] = {"input_ids", "attention_mask", "token_type_ids"}, *output_name = "last_hidden_state";
    int64_t shape[] = {1, argc - 3}, data[3][MOST_TOKENS] = {{0}};
    for (int i = 0; i < shape[1]; i++) {
        data[0][i] = strtoll(argv[3 + i], NULL, 10);
        data[1][i] = 1;
    }
    OrtMemoryInfo *host;
    OrtValue *inputs[3], *output = NULL;
    check(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &host));
    for (int i = 0; i < 3; i++) {
        check(ort->CreateTensorWithDataAsOrtValue(host, data[i], sizeof(int64_t) * (size_t)shape[1], shape, 2,
                                                  ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, &inputs[i]));
    }
    check(ort->Run(session, NULL, input_names, (const OrtValue *const *)inputs, 3, &output_name, 1, &output));
    print_first_row(output);

    ort->ReleaseValue(output);
    for (int i = 0; i < 3; i++) ort->ReleaseValue(inputs[i]);
    ort->ReleaseMemoryInfo(host);
    ort->ReleaseSession(session);
    ort->ReleaseSessionOptions(options);
    check(ort->UnregisterExecutionProviderLibrary(env, PROVIDER));
    ort->ReleaseEnv(env);
    return 0;
}
