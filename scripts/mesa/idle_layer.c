// A Vulkan layer for drivers that have no GPU under them. It drops each submission and acts as if that had finished.
// It serves one instance and one device at a time.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vk_layer.h>

static PFN_vkGetInstanceProcAddr next_instance_proc;
static PFN_vkGetDeviceProcAddr next_device_proc;
static VkInstance instance;

static void *find(const void *chain, VkStructureType type) {
    const VkBaseInStructure *link = chain;
    while (link && link->sType != type) link = link->pNext;
    return (void *)link;
}

static VkResult CreateInstance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *alloc, VkInstance *out) {
    VkLayerInstanceCreateInfo *link = find(info->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO);
    while (link->function != VK_LAYER_LINK_INFO) link = find(link->pNext, link->sType);
    next_instance_proc = link->u.pLayerInfo->pfnNextGetInstanceProcAddr;
    link->u.pLayerInfo = link->u.pLayerInfo->pNext;
    VkResult result = ((PFN_vkCreateInstance)next_instance_proc(NULL, "vkCreateInstance"))(info, alloc, out);
    if (result == VK_SUCCESS) instance = *out;
    return result;
}

static VkResult CreateDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo *info,
                             const VkAllocationCallbacks *alloc, VkDevice *out) {
    VkLayerDeviceCreateInfo *link = find(info->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO);
    while (link->function != VK_LAYER_LINK_INFO) link = find(link->pNext, link->sType);
    next_device_proc = link->u.pLayerInfo->pfnNextGetDeviceProcAddr;
    link->u.pLayerInfo = link->u.pLayerInfo->pNext;
    return ((PFN_vkCreateDevice)next_instance_proc(instance, "vkCreateDevice"))(physical, info, alloc, out);
}

// The value that each timeline was last asked to reach. vonnx destroys no semaphore before its device.
static _Atomic uint64_t *timeline(VkSemaphore semaphore) {
    static struct { VkSemaphore semaphore; _Atomic uint64_t value; } timelines[256];
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    size_t i = 0;
    while (timelines[i].semaphore && timelines[i].semaphore != semaphore)
        if (++i == sizeof timelines / sizeof *timelines) abort();
    timelines[i].semaphore = semaphore;
    pthread_mutex_unlock(&lock);
    return &timelines[i].value;
}

static void signal_timelines(const void *chain, const VkSemaphore *semaphores) {
    const VkTimelineSemaphoreSubmitInfo *values = find(chain, VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO);
    for (uint32_t i = 0; values && i < values->signalSemaphoreValueCount; i++)
        *timeline(semaphores[i]) = values->pSignalSemaphoreValues[i];
}

static VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *infos, VkFence fence) {
    for (uint32_t i = 0; i < count; i++) signal_timelines(infos[i].pNext, infos[i].pSignalSemaphores);
    return VK_SUCCESS;
}

static VkResult QueueBindSparse(VkQueue queue, uint32_t count, const VkBindSparseInfo *infos, VkFence fence) {
    for (uint32_t i = 0; i < count; i++) signal_timelines(infos[i].pNext, infos[i].pSignalSemaphores);
    return VK_SUCCESS;
}

static VkResult GetSemaphoreCounterValue(VkDevice device, VkSemaphore semaphore, uint64_t *value) {
    *value = *timeline(semaphore);
    return VK_SUCCESS;
}

static VkResult WaitSemaphores(VkDevice device, const VkSemaphoreWaitInfo *info, uint64_t timeout) { return VK_SUCCESS; }

static VkResult GetQueryPoolResults(VkDevice device, VkQueryPool pool, uint32_t first, uint32_t count, size_t size,
                                    void *data, VkDeviceSize stride, VkQueryResultFlags flags) {
    for (uint32_t i = 0; i < count; i++) *(uint64_t *)((char *)data + i * stride) = 1000 * (first + i + 1);
    return VK_SUCCESS;
}

#define HOOK(function) if (!strcmp(name, "vk" #function)) return (PFN_vkVoidFunction)function

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name) {
    HOOK(GetDeviceProcAddr);
    HOOK(QueueSubmit);
    HOOK(QueueBindSparse);
    HOOK(GetSemaphoreCounterValue);
    HOOK(WaitSemaphores);
    HOOK(GetQueryPoolResults);
    return next_device_proc(device, name);
}

static PFN_vkVoidFunction GetInstanceProcAddr(VkInstance given, const char *name) {
    HOOK(GetInstanceProcAddr);
    HOOK(GetDeviceProcAddr);
    HOOK(CreateInstance);
    HOOK(CreateDevice);
    return next_instance_proc ? next_instance_proc(given, name) : NULL;
}

VkResult vkNegotiateLoaderLayerInterfaceVersion(VkNegotiateLayerInterface *interface) {
    interface->loaderLayerInterfaceVersion = 2;
    interface->pfnGetInstanceProcAddr = GetInstanceProcAddr;
    interface->pfnGetDeviceProcAddr = GetDeviceProcAddr;
    return VK_SUCCESS;
}
