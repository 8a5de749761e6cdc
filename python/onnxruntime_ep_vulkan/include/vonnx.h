/* vonnx: runs ONNX models on any GPU through Vulkan. SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * - A function that can fail returns NULL, or an error that the caller frees. After an error, results are NULL.
 * - A pointer may be NULL only where a comment says so, or for an array of no elements. Strings are UTF-8.
 * - Each object is freed by its own `_free` function, which accepts NULL. Objects may be freed in any order.
 * - Any number of threads may use an object at once through pointers to const.
 * - Set `struct_size` to the sizeof a structure before passing it in either direction; later versions may add fields.
 *   Fields that the library does not know are read as an error unless they are zero, and written as zero.
 * - Vulkan's dispatchable handles are `void *` and a VkBuffer is a `uint64_t`, so this file needs no vulkan.h.
 */

#ifndef VONNX_H
#define VONNX_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct vonnx_error vonnx_error;
typedef struct vonnx_options vonnx_options;
typedef struct vonnx_session vonnx_session;
typedef struct vonnx_tensor vonnx_tensor;
typedef struct vonnx_device vonnx_device;
typedef struct vonnx_buffer vonnx_buffer;
typedef struct vonnx_semaphore vonnx_semaphore;
typedef struct vonnx_call vonnx_call;
typedef struct vonnx_cancel_token vonnx_cancel_token;

/* The library's version, such as "0.1.0". */
const char *vonnx_version(void);

/* ---- Errors ---- */

/* Later versions may add kinds. */
enum {
    VONNX_ERROR_OTHER = 1,
    VONNX_ERROR_NO_DEVICE = 2,        /* No Vulkan loader, no driver or no usable device. */
    VONNX_ERROR_MODEL = 3,            /* A missing or malformed file, or a node that cannot run on what it is given. */
    VONNX_ERROR_DOWNLOAD = 4,         /* The model could not be fetched. */
    VONNX_ERROR_UNSUPPORTED = 5,      /* The model has nodes that vonnx cannot run. */
    VONNX_ERROR_INVALID_ARGUMENT = 6,
    VONNX_ERROR_OUT_OF_MEMORY = 7,    /* The session stays usable. */
    VONNX_ERROR_DEVICE_LOST = 8,      /* Free every object, then start again. */
    VONNX_ERROR_CANCELLED = 9         /* The session or generator stays usable. */
};

/* 0 for NULL. */
int32_t vonnx_error_kind(const vonnx_error *error);
/* Lasts as long as the error. "" for NULL. */
const char *vonnx_error_message(const vonnx_error *error);
/* An error for a custom operator to return. Never NULL. */
vonnx_error *vonnx_error_new(const char *message);
void vonnx_error_free(vonnx_error *error);

/* ---- Cancelling ---- */

vonnx_error *vonnx_cancel_token_new(vonnx_cancel_token **token);
/* Until it is undone, the token can cancel this thread's loads, runs and generation, in ONNX Runtime too. */
vonnx_error *vonnx_cancel_token_watch(const vonnx_cancel_token *token);
vonnx_error *vonnx_cancel_token_unwatch(const vonnx_cancel_token *token);
/* From any thread or a signal handler. The work fails before its next submission. The token stays cancelled. */
void vonnx_cancel_token_cancel(const vonnx_cancel_token *token);
/* 0 for NULL. */
int32_t vonnx_cancel_token_is_cancelled(const vonnx_cancel_token *token);
/* Ends this thread's watch. Other threads must have ended theirs. */
void vonnx_cancel_token_free(vonnx_cancel_token *token);

/* ---- Tensors: dense and row-major, on the host or on a device ---- */

/* Element types have ONNX's codes. Those of 4 or 2 bits share bytes, the first in the low bits. */
enum {
    VONNX_FLOAT32 = 1,
    VONNX_UINT8 = 2,
    VONNX_INT8 = 3,
    VONNX_UINT16 = 4,
    VONNX_INT16 = 5,
    VONNX_INT32 = 6,
    VONNX_INT64 = 7,
    VONNX_BOOL = 9,
    VONNX_FLOAT16 = 10,
    VONNX_FLOAT64 = 11,
    VONNX_UINT32 = 12,
    VONNX_UINT64 = 13,
    VONNX_BFLOAT16 = 16,
    VONNX_FLOAT8E4M3FN = 17,
    VONNX_FLOAT8E4M3FNUZ = 18,
    VONNX_FLOAT8E5M2 = 19,
    VONNX_FLOAT8E5M2FNUZ = 20,
    VONNX_UINT4 = 21,
    VONNX_INT4 = 22,
    VONNX_FLOAT4E2M1 = 23,
    VONNX_FLOAT8E8M0 = 24,
    VONNX_UINT2 = 25,
    VONNX_INT2 = 26
};

typedef struct vonnx_tensor_info {
    size_t struct_size;
    int32_t dtype;
    size_t rank;
    const size_t *shape; /* Lasts as long as the tensor or the call. */
    uint64_t bytes;
    uint64_t buffer;     /* The VkBuffer that holds it, which may be longer, or 0 on the host. */
    uint64_t offset;     /* Where it starts in that buffer. */
    uint64_t address;    /* The device address of its first byte, a multiple of 16. */
} vonnx_tensor_info;

/* A host tensor with a copy of `data`. */
vonnx_error *vonnx_tensor_new(int32_t dtype, const size_t *shape, size_t rank, const void *data, size_t bytes,
                              vonnx_tensor **tensor);
/* Waits until the tensor is written. Only read its buffer, and keep the tensor until your work on it is done. */
vonnx_error *vonnx_tensor_get_info(const vonnx_tensor *tensor, vonnx_tensor_info *info);
/* Copies out the elements, from the host or a device. `bytes` must be the tensor's size. */
vonnx_error *vonnx_tensor_read(const vonnx_tensor *tensor, void *data, size_t bytes);
void vonnx_tensor_free(vonnx_tensor *tensor);

/* ---- Options and sessions ---- */

vonnx_error *vonnx_options_new(vonnx_options **options);
/* The keys are allocator, device_id, force_staging, fusion, gpu_mem_limit, streams and tier. */
vonnx_error *vonnx_options_set(vonnx_options *options, const char *key, const char *value);
void vonnx_options_free(vonnx_options *options);

/* An input or an output, as the model declares it. The pointers last as long as the session. */
typedef struct vonnx_value_info {
    size_t struct_size;
    const char *name;
    int32_t dtype;        /* 0 if undeclared. */
    int32_t has_default;  /* Nonzero for an input that may be left out. */
    int64_t rank;         /* -1 if undeclared. */
    const int64_t *shape; /* -1 stands for any size. */
} vonnx_value_info;

/* `model` is a file, a folder or a Hugging Face name. `options` may be NULL. */
vonnx_error *vonnx_session_new(const char *model, const vonnx_options *options, vonnx_session **session);
/* Both give 0 for NULL. */
size_t vonnx_session_input_count(const vonnx_session *session);
size_t vonnx_session_output_count(const vonnx_session *session);
vonnx_error *vonnx_session_get_input(const vonnx_session *session, size_t index, vonnx_value_info *info);
vonnx_error *vonnx_session_get_output(const vonnx_session *session, size_t index, vonnx_value_info *info);
/* Runs to the end, and gives a new host tensor for each output. `output_count` must be the model's. */
vonnx_error *vonnx_session_run(const vonnx_session *session, const char *const *input_names,
                               vonnx_tensor *const *inputs, size_t input_count, vonnx_tensor **outputs,
                               size_t output_count);
/* The same, but the outputs stay on the device. `places` is NULL or has an entry for each output: NULL for vonnx's
 * memory, or a buffer whose front the output is written to. An output may start exactly where an input does, and then
 * replaces it, as a cache is updated in place. Any other overlap is an error. */
vonnx_error *vonnx_session_run_on_device(const vonnx_session *session, const char *const *input_names,
                                         vonnx_tensor *const *inputs, size_t input_count,
                                         vonnx_buffer *const *places, vonnx_tensor **outputs, size_t output_count);
/* A copy of any tensor in the session's own memory on its device. */
vonnx_error *vonnx_session_copy(const vonnx_session *session, const vonnx_tensor *tensor, vonnx_tensor **copy);
void vonnx_session_free(vonnx_session *session);

/* ---- GPU memory, in bytes, summed over the devices that are open ---- */

typedef struct vonnx_memory_stats {
    size_t struct_size;
    uint64_t in_use;   /* Held by weights, tensors and runs in flight. */
    uint64_t peak;     /* The highest that in_use has been. */
    uint64_t reserved; /* Taken from the driver, in use or not. */
    uint64_t spilled;  /* Weights that are in host memory for lack of room. The others leave them out. */
} vonnx_memory_stats;

vonnx_error *vonnx_get_memory_stats(vonnx_memory_stats *stats);
/* Returns to the driver the memory that is reserved but not in use. */
void vonnx_trim(void);

/* ---- Sharing a Vulkan device and its queue ---- */

typedef struct vonnx_device_handles {
    size_t struct_size;
    void (*get_instance_proc_addr)(void); /* vkGetInstanceProcAddr */
    void *instance;
    uint32_t api_version;                 /* The apiVersion that the instance was created with: 1.2 or later. */
    uint32_t queue_family;                /* It supports compute. */
    void *physical_device;
    void *device;
    void *queue;
} vonnx_device_handles;

/* vonnx's own device with this id from `vonnx devices`, or the fastest for -1. */
vonnx_error *vonnx_device_open(int32_t id, vonnx_device **device);
/* Your own device and queue, once for each queue. `create_info` is the VkDeviceCreateInfo that the device was created
 * with: vonnx uses only what it enabled. The device must outlive the result and every object that is made with it. */
vonnx_error *vonnx_device_from_handles(const vonnx_device_handles *handles, const void *create_info,
                                       vonnx_device **device);
vonnx_error *vonnx_session_get_device(const vonnx_session *session, vonnx_device **device);
/* They are valid while the device is held. */
vonnx_error *vonnx_device_get_handles(const vonnx_device *device, vonnx_device_handles *handles);
/* Calls `work` with the VkQueue, and keeps vonnx off it meanwhile. This is the only way to use the queue (or
 * vkDeviceWaitIdle) while vonnx holds the device. Inside `work`, runs and copies fail. `context` may be NULL. */
vonnx_error *vonnx_device_with_queue(const vonnx_device *device, void (*work)(void *context, void *queue),
                                     void *context);
/* Sessions with these options run on the device. */
vonnx_error *vonnx_options_set_device(vonnx_options *options, const vonnx_device *device);
void vonnx_device_free(vonnx_device *device);

/* ---- Your own buffers ---- */

/* Uses a range of your VkBuffer in place, from an offset that is a multiple of 16. The VkBuffer belongs to the device
 * and its queue family, has the usages STORAGE_BUFFER, SHADER_DEVICE_ADDRESS, TRANSFER_SRC and TRANSFER_DST, and
 * outlives the result and the tensors that view it. Wait for your own work on it before a call uses it; each call
 * returns with its work done. Or order the two with a vonnx_semaphore. */
vonnx_error *vonnx_buffer_wrap(const vonnx_device *device, uint64_t vk_buffer, uint64_t offset, uint64_t bytes,
                               vonnx_buffer **buffer);
/* The front of the range as a tensor, without a copy. Each VONNX_BOOL must be 0 or 1. */
vonnx_error *vonnx_buffer_as_tensor(const vonnx_buffer *buffer, int32_t dtype, const size_t *shape, size_t rank,
                                    vonnx_tensor **tensor);
/* Copies any tensor to the front of the range. */
vonnx_error *vonnx_buffer_write(const vonnx_buffer *buffer, const vonnx_tensor *tensor);
/* A part of the range, from an offset that is a multiple of 16. For semaphores, the parts and the whole are one. */
vonnx_error *vonnx_buffer_slice(const vonnx_buffer *buffer, uint64_t offset, uint64_t bytes, vonnx_buffer **part);
void vonnx_buffer_free(vonnx_buffer *buffer);

/* ---- Other APIs' memory and semaphores ---- */

/* What a file descriptor, or a HANDLE of Windows, stands for. Semaphores are timeline semaphores. */
enum {
    VONNX_HANDLE_MEMORY_FD = 1,
    VONNX_HANDLE_DMA_BUF = 2,
    VONNX_HANDLE_MEMORY_WIN32 = 4,
    VONNX_HANDLE_D3D12_RESOURCE = 8,
    VONNX_HANDLE_D3D12_HEAP = 16,
    VONNX_HANDLE_SEMAPHORE_FD = 32,
    VONNX_HANDLE_SEMAPHORE_WIN32 = 64,
    VONNX_HANDLE_D3D12_FENCE = 128
};

typedef struct vonnx_sharing_info {
    size_t struct_size;
    uint8_t uuid[16]; /* how CUDA, OpenGL and other Vulkan instances know the same GPU */
    uint32_t imports; /* the VONNX_HANDLE_ kinds that the device takes, or-ed together */
    uint32_t exports; /* those that it gives */
} vonnx_sharing_info;

/* One allocation, as the API that made it describes it. */
typedef struct vonnx_shared_memory {
    size_t struct_size;
    intptr_t handle;
    uint64_t size;             /* of the whole allocation */
    uint32_t kind;             /* a VONNX_HANDLE_ kind */
    uint32_t memory_type_bits; /* the bit of its Vulkan memory type, or 0 for the first that is local to the device */
    uint64_t is_dedicated;     /* not 0 if it was allocated with VkMemoryDedicatedAllocateInfo */
} vonnx_shared_memory;

vonnx_error *vonnx_device_get_sharing_info(const vonnx_device *device, vonnx_sharing_info *info);
/* Uses another API's allocation in place. The handle stays yours, and you may close it at once. Describe it truly: a
 * driver refuses only some false descriptions. Order the other API's work as for a wrapped buffer. */
vonnx_error *vonnx_buffer_import(const vonnx_device *device, const vonnx_shared_memory *memory, vonnx_buffer **buffer);
/* A new buffer, and its memory for another API to import. Close the handle, or give it away. */
vonnx_error *vonnx_buffer_export(const vonnx_device *device, uint32_t kind, uint64_t bytes, vonnx_shared_memory *memory,
                                 vonnx_buffer **buffer);
/* The handle stays yours, and you may close it at once. */
vonnx_error *vonnx_semaphore_import(const vonnx_device *device, uint32_t kind, intptr_t handle,
                                    vonnx_semaphore **semaphore);
/* A new semaphore at 0. Close the handle, or give it away. */
vonnx_error *vonnx_semaphore_export(const vonnx_device *device, uint32_t kind, intptr_t *handle,
                                    vonnx_semaphore **semaphore);
/* Your own timeline VkSemaphore, which belongs to the device and outlives the result. */
vonnx_error *vonnx_semaphore_wrap(const vonnx_device *device, uint64_t vk_semaphore, vonnx_semaphore **semaphore);
/* Has vonnx's later work on the buffers wait, on the GPU, until the semaphore reaches `value`. It returns at once. From
 * now until vonnx_semaphore_signal, a call that uses one of them may return before its work is done. Submit the work
 * that reaches `value` first, since some calls do have to wait for it. */
vonnx_error *vonnx_semaphore_wait(const vonnx_semaphore *semaphore, uint64_t value, vonnx_buffer *const *buffers,
                                  size_t count);
/* Has the GPU raise the semaphore to `value` once vonnx's earlier work on the buffers is done. It returns at once. */
vonnx_error *vonnx_semaphore_signal(const vonnx_semaphore *semaphore, uint64_t value, vonnx_buffer *const *buffers,
                                    size_t count);
/* Waits until its waits and signals have been carried out. */
void vonnx_semaphore_free(vonnx_semaphore *semaphore);

/* ---- Custom operators ---- */

/* Returns NULL, or an error that vonnx frees. Several threads may call it at once. `call` lasts until it returns. */
typedef vonnx_error *(*vonnx_callback)(void *context, vonnx_call *call);

typedef struct vonnx_operator {
    size_t struct_size;
    const char *domain;
    const char *name;
    const vonnx_device *device;     /* Where its pipelines are. Sessions with this operator run there. */
    int32_t needs_whole_buffers;    /* Nonzero if each input and output must start a VkBuffer of its own. */
    void *context;                  /* May be NULL. */
    /* Sets each output's type from the inputs' types, or declines the node. */
    vonnx_callback output_types;
    /* Sets each output's shape from the inputs' types and shapes, in every run. */
    vonnx_callback output_shapes;
    /* Records compute and transfer commands that write every byte of the outputs, in every run that has any. The inputs
     * are ready, and vonnx orders later work after the commands. */
    vonnx_callback record;
    /* May be NULL. Called when the options and their sessions are freed, but not if adding the operator fails. */
    void (*release)(void *context);
} vonnx_operator;

/* Sessions with these options run the nodes of that domain and name with the operator. The structure is copied. */
vonnx_error *vonnx_options_add_operator(vonnx_options *options, const vonnx_operator *custom);

typedef struct vonnx_call_info {
    size_t struct_size;
    const char *node_name;
    int64_t opset; /* The version of the operator's domain that the model imports. */
    size_t input_count;
    size_t output_count;
    void *command_buffer; /* The VkCommandBuffer in `record`, and otherwise NULL. */
} vonnx_call_info;

/* The kinds that ONNX has too have its codes. Later versions may add kinds. */
enum {
    VONNX_ATTRIBUTE_OTHER = -1, /* One that operators cannot read, such as a graph. */
    VONNX_ATTRIBUTE_ABSENT = 0,
    VONNX_ATTRIBUTE_FLOAT = 1,
    VONNX_ATTRIBUTE_INT = 2,
    VONNX_ATTRIBUTE_STRING = 3,
    VONNX_ATTRIBUTE_TENSOR = 4,
    VONNX_ATTRIBUTE_FLOATS = 6,
    VONNX_ATTRIBUTE_INTS = 7,
    VONNX_ATTRIBUTE_STRINGS = 8
};

/* The pointer for its kind has `count` elements and lasts as long as the call. The others are NULL. */
typedef struct vonnx_attribute {
    size_t struct_size;
    int32_t kind;
    size_t count;
    const float *floats;
    const int64_t *ints;
    const char *const *strings;
    const vonnx_tensor *tensor;
} vonnx_attribute;

vonnx_error *vonnx_call_get_info(vonnx_call *call, vonnx_call_info *info);
vonnx_error *vonnx_call_get_attribute(vonnx_call *call, const char *name, vonnx_attribute *attribute);
/* `output_types` gets only the type, `output_shapes` the shape and size too, and `record` everything. */
vonnx_error *vonnx_call_get_input(vonnx_call *call, size_t index, vonnx_tensor_info *info);
/* In `output_types`. */
vonnx_error *vonnx_call_set_output_type(vonnx_call *call, size_t index, int32_t dtype);
/* In `output_shapes`. */
vonnx_error *vonnx_call_set_output_shape(vonnx_call *call, size_t index, const size_t *shape, size_t rank);
/* In `record`. */
vonnx_error *vonnx_call_get_output(vonnx_call *call, size_t index, vonnx_tensor_info *info);
/* In `record`. Calls `release` when the commands are done or have failed, to free what they use. */
vonnx_error *vonnx_call_keep(vonnx_call *call, void (*release)(void *resource), void *resource);

/* ---- Text generation, from the model folders that onnxruntime-genai's builder makes ---- */

typedef struct vonnx_config vonnx_config;
typedef struct vonnx_model vonnx_model;
typedef struct vonnx_tokenizer vonnx_tokenizer;
typedef struct vonnx_tokenizer_stream vonnx_tokenizer_stream;
typedef struct vonnx_generator_params vonnx_generator_params;
typedef struct vonnx_generator vonnx_generator;

/* The pointers last until the config is changed or freed. */
typedef struct vonnx_config_info {
    size_t struct_size;
    const char *model_type;
    size_t vocab_size;
    size_t context_length;
    int32_t bos_token_id; /* -1 if the folder names none. */
    int32_t pad_token_id;
    const int32_t *eos_token_ids;
    size_t eos_token_count;
} vonnx_config_info;

/* Reads genai_config.json. `model` is a folder or a Hugging Face name. */
vonnx_error *vonnx_config_new(const char *model, vonnx_config **config);
/* Overrides settings with JSON in the file's form. */
vonnx_error *vonnx_config_overlay(vonnx_config *config, const char *json);
vonnx_error *vonnx_config_get_info(const vonnx_config *config, vonnx_config_info *info);
void vonnx_config_free(vonnx_config *config);

/* `options` may be NULL. The device is held until the model and its generators are freed. */
vonnx_error *vonnx_model_new(const vonnx_config *config, const vonnx_options *options, vonnx_model **model);
/* A copy of the config that it was made with. */
vonnx_error *vonnx_model_get_config(const vonnx_model *model, vonnx_config **config);
void vonnx_model_free(vonnx_model *model);

/* Only the library makes these. A NUL follows the text, which may hold others. */
typedef struct vonnx_text {
    const char *data;
    size_t length;
} vonnx_text;

void vonnx_text_free(vonnx_text *text);

typedef struct vonnx_chat {
    size_t struct_size;
    const char *messages;              /* A JSON array, such as [{"role": "user", "content": "Hi"}]. */
    const char *tools;                 /* NULL, or a JSON array. */
    const char *variables;             /* NULL, or a JSON object with more for the template to read. */
    const char *template_text;         /* NULL, or a Jinja template to use instead of the folder's. */
    int32_t without_generation_prompt; /* Nonzero to leave out the start of the assistant's turn. */
} vonnx_chat;

vonnx_error *vonnx_tokenizer_new(const vonnx_config *config, vonnx_tokenizer **tokenizer);
/* The options are add_special_tokens, off at first, and skip_special_tokens, on at first. */
vonnx_error *vonnx_tokenizer_set_option(vonnx_tokenizer *tokenizer, const char *name, int32_t enabled);
/* A VONNX_INT32 tensor with a row for each text, padded at its end. `lengths` may be NULL if NULs end the texts. */
vonnx_error *vonnx_tokenizer_encode(const vonnx_tokenizer *tokenizer, const char *const *texts, const size_t *lengths,
                                    size_t count, vonnx_tensor **tokens);
vonnx_error *vonnx_tokenizer_decode(const vonnx_tokenizer *tokenizer, const int32_t *tokens, size_t count,
                                    vonnx_text **text);
/* -1 if the vocabulary has no token that is spelled so. */
vonnx_error *vonnx_tokenizer_to_token_id(const vonnx_tokenizer *tokenizer, const char *spelling, int32_t *token);
vonnx_error *vonnx_tokenizer_apply_chat_template(const vonnx_tokenizer *tokenizer, const vonnx_chat *chat,
                                                 vonnx_text **prompt);
void vonnx_tokenizer_free(vonnx_tokenizer *tokenizer);

vonnx_error *vonnx_tokenizer_stream_new(const vonnx_tokenizer *tokenizer, vonnx_tokenizer_stream **stream);
/* The text that this token completes. It is empty while a character is split between tokens. */
vonnx_error *vonnx_tokenizer_stream_decode(vonnx_tokenizer_stream *stream, int32_t token, vonnx_text **text);
void vonnx_tokenizer_stream_free(vonnx_tokenizer_stream *stream);

/* The folder's search options. Their names are those of genai_config.json, and a flag is 0 or 1. */
vonnx_error *vonnx_generator_params_new(const vonnx_model *model, vonnx_generator_params **params);
vonnx_error *vonnx_generator_params_set(vonnx_generator_params *params, const char *name, double value);
vonnx_error *vonnx_generator_params_get(const vonnx_generator_params *params, const char *name, double *value);
void vonnx_generator_params_free(vonnx_generator_params *params);

/* `params` may be NULL. */
vonnx_error *vonnx_generator_new(const vonnx_model *model, const vonnx_generator_params *params,
                                 vonnx_generator **generator);
/* Equally many tokens for each sequence of the batch, one sequence after another. */
vonnx_error *vonnx_generator_append_tokens(vonnx_generator *generator, const int32_t *tokens, size_t count);
vonnx_error *vonnx_generator_generate_next_token(vonnx_generator *generator);
/* Nonzero if every sequence has ended or has max_length tokens, and for NULL. */
int32_t vonnx_generator_is_done(const vonnx_generator *generator);
/* The length of the sequences. 0 for NULL. */
size_t vonnx_generator_token_count(const vonnx_generator *generator);
/* Each sequence's latest token, and one whole sequence. The tokens last until the generator is changed or freed. */
vonnx_error *vonnx_generator_get_next_tokens(const vonnx_generator *generator, const int32_t **tokens, size_t *count);
vonnx_error *vonnx_generator_get_sequence(const vonnx_generator *generator, size_t index, const int32_t **tokens,
                                          size_t *count);
/* The logits that the next token is chosen from. `count` must be batch_size times vocab_size. */
vonnx_error *vonnx_generator_get_logits(vonnx_generator *generator, float *logits, size_t count);
vonnx_error *vonnx_generator_set_logits(vonnx_generator *generator, const float *logits, size_t count);
/* Forgets the tokens from `length` on, and keeps the cache of those before. */
vonnx_error *vonnx_generator_rewind_to(vonnx_generator *generator, size_t length);
void vonnx_generator_free(vonnx_generator *generator);

#ifdef __cplusplus
}
#endif

#endif
