#include "renderer.h"

#include <pthread.h>

#define STRUCT(type, tag, ...) (&(type){.sType = VK_STRUCTURE_TYPE_##tag, __VA_ARGS__})
#define EXTENSION(name) ((PFN_##name)vkGetDeviceProcAddr(device, #name))
#define MEMORY_FD VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT
#define SEMAPHORE_FD VK_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD_BIT
#define SECOND 1000000000ull

typedef struct { VkBuffer buffer; VkDeviceMemory memory; } Block;

static VkInstance instance;
static VkDevice device;
static VkQueue queue;
static VkCommandPool pool;
static VkPhysicalDeviceMemoryProperties memory_types;
static uint32_t family;
static Block shared, own;
static VkSemaphore timeline, gate;
/* Each frame, and then its result. */
static float (*mapped)[2][ROWS * 4];

static uint32_t first_type(uint32_t bits, VkMemoryPropertyFlags flags) {
    uint32_t type = 0;
    while (!(bits >> type & 1) || (memory_types.memoryTypes[type].propertyFlags & flags) != flags) type++;
    return type;
}

/* `external` says how the memory is shared, if it is. */
static Block make_block(uint64_t size, uint32_t bits, VkMemoryPropertyFlags flags, const void *external) {
    Block block;
    const void *kind = STRUCT(VkExternalMemoryBufferCreateInfo, EXTERNAL_MEMORY_BUFFER_CREATE_INFO, .handleTypes = MEMORY_FD);
    VkBufferUsageFlags usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
    VK(vkCreateBuffer(device, STRUCT(VkBufferCreateInfo, BUFFER_CREATE_INFO, .pNext = external ? kind : NULL, .size = size, .usage = usage),
                      NULL, &block.buffer));
    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(device, block.buffer, &needs);
    uint32_t type = first_type(bits & needs.memoryTypeBits, flags);
    VK(vkAllocateMemory(device, STRUCT(VkMemoryAllocateInfo, MEMORY_ALLOCATE_INFO, external, size, type), NULL, &block.memory));
    VK(vkBindBufferMemory(device, block.buffer, block.memory, 0));
    return block;
}

static void free_block(Block block) {
    vkDestroyBuffer(device, block.buffer, NULL);
    vkFreeMemory(device, block.memory, NULL);
}

static void replace_semaphore(VkSemaphore *semaphore, const void *external) {
    const void *type = STRUCT(VkSemaphoreTypeCreateInfo, SEMAPHORE_TYPE_CREATE_INFO, external, VK_SEMAPHORE_TYPE_TIMELINE, 0);
    vkDestroySemaphore(device, *semaphore, NULL);
    VK(vkCreateSemaphore(device, STRUCT(VkSemaphoreCreateInfo, SEMAPHORE_CREATE_INFO, type, 0), NULL, semaphore));
}

static VkPhysicalDevice find_gpu(void) {
    vonnx_device *theirs;
    SIZED(vonnx_sharing_info, info);
    OK(vonnx_device_open(-1, &theirs));
    OK(vonnx_device_get_sharing_info(theirs, &info));
    vonnx_device_free(theirs);
    VkPhysicalDevice all[16];
    uint32_t count = 16;
    VK(vkEnumeratePhysicalDevices(instance, &count, all));
    for (uint32_t index = 0;; index++) {
        CHECK(index < count);
        VkPhysicalDeviceIDProperties ids = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES};
        vkGetPhysicalDeviceProperties2(all[index], STRUCT(VkPhysicalDeviceProperties2, PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &ids));
        if (memcmp(ids.deviceUUID, info.uuid, sizeof info.uuid) == 0) return all[index];
    }
}

void open_renderer(void) {
    const VkApplicationInfo *about = STRUCT(VkApplicationInfo, APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_2);
    VK(vkCreateInstance(STRUCT(VkInstanceCreateInfo, INSTANCE_CREATE_INFO, .pApplicationInfo = about), NULL, &instance));
    VkPhysicalDevice gpu = find_gpu();
    vkGetPhysicalDeviceMemoryProperties(gpu, &memory_types);
    const char *extensions[] = {VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME, VK_KHR_EXTERNAL_SEMAPHORE_FD_EXTENSION_NAME};
    const void *features = STRUCT(VkPhysicalDeviceVulkan12Features, PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, .timelineSemaphore = VK_TRUE);
    const VkDeviceQueueCreateInfo *queues = STRUCT(VkDeviceQueueCreateInfo, DEVICE_QUEUE_CREATE_INFO, NULL, 0, family, 1, &(float){1});
    VK(vkCreateDevice(gpu, STRUCT(VkDeviceCreateInfo, DEVICE_CREATE_INFO, features, 0, 1, queues, 0, NULL, 2, extensions, NULL), NULL, &device));
    vkGetDeviceQueue(device, family, 0, &queue);
    VK(vkCreateCommandPool(device, STRUCT(VkCommandPoolCreateInfo, COMMAND_POOL_CREATE_INFO, NULL, 0, family), NULL, &pool));
    own = make_block(FRAMES * sizeof *mapped, ~0u, VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT, NULL);
    VK(vkMapMemory(device, own.memory, 0, VK_WHOLE_SIZE, 0, (void **)&mapped));
}

int export_memory(void) {
    int descriptor;
    free_block(shared);
    const void *exportable = STRUCT(VkExportMemoryAllocateInfo, EXPORT_MEMORY_ALLOCATE_INFO, NULL, MEMORY_FD);
    shared = make_block(SHARED_BYTES, ~0u, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, exportable);
    VK(EXTENSION(vkGetMemoryFdKHR)(device, STRUCT(VkMemoryGetFdInfoKHR, MEMORY_GET_FD_INFO_KHR, NULL, shared.memory, MEMORY_FD), &descriptor));
    return descriptor;
}

void import_memory(const vonnx_shared_memory *memory) {
    CHECK(!memory->is_dedicated);
    free_block(shared);
    const void *source = STRUCT(VkImportMemoryFdInfoKHR, IMPORT_MEMORY_FD_INFO_KHR, NULL, MEMORY_FD, (int)memory->handle);
    shared = make_block(memory->size, memory->memory_type_bits, 0, source);
}

int export_semaphore(void) {
    int descriptor;
    replace_semaphore(&timeline, STRUCT(VkExportSemaphoreCreateInfo, EXPORT_SEMAPHORE_CREATE_INFO, NULL, SEMAPHORE_FD));
    VK(EXTENSION(vkGetSemaphoreFdKHR)(device, STRUCT(VkSemaphoreGetFdInfoKHR, SEMAPHORE_GET_FD_INFO_KHR, NULL, timeline, SEMAPHORE_FD), &descriptor));
    return descriptor;
}

void import_semaphore(int descriptor) {
    replace_semaphore(&timeline, NULL);
    VK(EXTENSION(vkImportSemaphoreFdKHR)(
        device, STRUCT(VkImportSemaphoreFdInfoKHR, IMPORT_SEMAPHORE_FD_INFO_KHR, NULL, timeline, 0, SEMAPHORE_FD, descriptor)));
}

/* Takes the shared buffer, copies, and gives it back, between a wait and perhaps a signal of the timeline. */
static void copy(VkBuffer from, VkBuffer to, VkBufferCopy region, VkSemaphore awaited, uint64_t value, uint64_t signal) {
    const VkPipelineStageFlags all = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    const VkAccessFlags any = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT;
    VkCommandBuffer commands;
    VK(vkAllocateCommandBuffers(device, STRUCT(VkCommandBufferAllocateInfo, COMMAND_BUFFER_ALLOCATE_INFO, NULL, pool, 0, 1), &commands));
    VK(vkBeginCommandBuffer(commands, STRUCT(VkCommandBufferBeginInfo, COMMAND_BUFFER_BEGIN_INFO, .flags = 0)));
    VkBufferMemoryBarrier handover = {VK_STRUCTURE_TYPE_BUFFER_MEMORY_BARRIER, NULL, any, any, VK_QUEUE_FAMILY_EXTERNAL, family, shared.buffer, 0, VK_WHOLE_SIZE};
    VkMemoryBarrier shown = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, any, any | VK_ACCESS_HOST_READ_BIT};
    vkCmdPipelineBarrier(commands, all, all, 0, 0, NULL, 1, &handover, 0, NULL);
    vkCmdCopyBuffer(commands, from, to, 1, &region);
    handover.srcQueueFamilyIndex = family, handover.dstQueueFamilyIndex = VK_QUEUE_FAMILY_EXTERNAL;
    vkCmdPipelineBarrier(commands, all, all, 0, 0, NULL, 1, &handover, 0, NULL);
    vkCmdPipelineBarrier(commands, all, all | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &shown, 0, NULL, 0, NULL);
    VK(vkEndCommandBuffer(commands));
    const void *values = STRUCT(VkTimelineSemaphoreSubmitInfo, TIMELINE_SEMAPHORE_SUBMIT_INFO, NULL, 1, &value, signal > 0, &signal);
    VK(vkQueueSubmit(queue, 1, STRUCT(VkSubmitInfo, SUBMIT_INFO, values, 1, &awaited, &all, 1, &commands, signal > 0, &timeline), NULL));
}

static void open_gate(void) { VK(vkSignalSemaphore(device, STRUCT(VkSemaphoreSignalInfo, SEMAPHORE_SIGNAL_INFO, NULL, gate, 1))); }

/* Ends the wait of a call that should not have waited. */
static void *watch_gate(void *unused) {
    const VkSemaphoreWaitInfo *open = STRUCT(VkSemaphoreWaitInfo, SEMAPHORE_WAIT_INFO, NULL, 0, 1, &gate, &(uint64_t){1});
    if (vkWaitSemaphores(device, open, 10 * SECOND) == VK_TIMEOUT) open_gate();
    return unused;
}

void render(Process *process, int may_wait) {
    static int seed;
    for (int frame = 0; frame < FRAMES; frame++)
        for (int i = 0; i < ROWS * 4; i++) mapped[frame][0][i] = (float)(++seed % 1009), mapped[frame][1][i] = -1;
    uint64_t start;
    VK(vkGetSemaphoreCounterValue(device, timeline, &start));
    replace_semaphore(&gate, NULL);
    pthread_t watcher;
    CHECK(pthread_create(&watcher, NULL, watch_gate, NULL) == 0);
    for (uint64_t frame = 0; frame < FRAMES; frame++) {
        uint64_t ready = start + 2 * frame + 1, place = frame * sizeof *mapped;
        copy(own.buffer, shared.buffer, (VkBufferCopy){place, 0, FRAME_BYTES}, gate, frame > 0 && !may_wait, ready);
        process(ready);
        copy(shared.buffer, own.buffer, (VkBufferCopy){FRAME_BYTES, place + FRAME_BYTES, FRAME_BYTES}, timeline, ready + 1, 0);
        if (frame == 0) VK(vkQueueWaitIdle(queue));
    }
    uint64_t had_to_wait;
    VK(vkGetSemaphoreCounterValue(device, gate, &had_to_wait));
    if (!had_to_wait) open_gate();
    CHECK(pthread_join(watcher, NULL) == 0);
    VK(vkQueueWaitIdle(queue));
    for (int frame = 0; frame < FRAMES; frame++) CHECK(is_result(mapped[frame][0], mapped[frame][1]));
    CHECK(!had_to_wait);
}

void close_renderer(void) {
    free_block(shared), free_block(own);
    vkDestroySemaphore(device, timeline, NULL), vkDestroySemaphore(device, gate, NULL);
    vkDestroyCommandPool(device, pool, NULL);
    vkDestroyDevice(device, NULL);
    vkDestroyInstance(instance, NULL);
}
