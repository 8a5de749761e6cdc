// lavapipe exports memory, but no timeline semaphore. This layer stands in for that within one process: a descriptor is
// a file that names the exported semaphore, and a thread keeps each imported one level with it.
#define _GNU_SOURCE
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <vulkan/vk_layer.h>

#define LINKS 16

typedef struct { VkDevice device; VkSemaphore semaphore; } End;

// One driver serves every device, so its functions are the same for all.
static PFN_vkGetInstanceProcAddr next_instance_proc;
static PFN_vkGetDeviceProcAddr next_device_proc;
static End links[LINKS][2];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

#define NEXT(device, name) ((PFN_vk##name)next_device_proc(device, "vk" #name))

// The loader's structures for a layer start alike for instances and devices.
static void *link_info(const void *chain, VkStructureType type) {
    const VkLayerDeviceCreateInfo *link = chain;
    while (link->sType != type || link->function != VK_LAYER_LINK_INFO) link = link->pNext;
    return (void *)link;
}

static void *level(void *unused) {
    for (;; usleep(200)) {
        pthread_mutex_lock(&lock);
        for (End(*ends)[2] = links; ends < links + LINKS; ends++) {
            uint64_t values[2] = {0};
            for (int i = 0; i < 2 && (*ends)[0].device; i++)
                NEXT((*ends)[i].device, GetSemaphoreCounterValue)((*ends)[i].device, (*ends)[i].semaphore, &values[i]);
            if (values[0] == values[1]) continue;
            int behind = values[1] < values[0];
            VkSemaphoreSignalInfo info = {VK_STRUCTURE_TYPE_SEMAPHORE_SIGNAL_INFO, NULL, (*ends)[behind].semaphore, values[!behind]};
            NEXT((*ends)[behind].device, SignalSemaphore)((*ends)[behind].device, &info);
        }
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

static void start(void) { pthread_create(&(pthread_t){0}, NULL, level, NULL); }

static VkResult CreateInstance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *alloc, VkInstance *out) {
    VkLayerInstanceCreateInfo *link = link_info(info->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO);
    next_instance_proc = link->u.pLayerInfo->pfnNextGetInstanceProcAddr;
    link->u.pLayerInfo = link->u.pLayerInfo->pNext;
    return ((PFN_vkCreateInstance)next_instance_proc(NULL, "vkCreateInstance"))(info, alloc, out);
}

static PFN_vkCreateDevice next_create_device;

static VkResult CreateDevice(VkPhysicalDevice gpu, const VkDeviceCreateInfo *info, const VkAllocationCallbacks *alloc, VkDevice *out) {
    VkLayerDeviceCreateInfo *link = link_info(info->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO);
    next_device_proc = link->u.pLayerInfo->pfnNextGetDeviceProcAddr;
    link->u.pLayerInfo = link->u.pLayerInfo->pNext;
    return next_create_device(gpu, info, alloc, out);
}

static void GetPhysicalDeviceExternalSemaphoreProperties(VkPhysicalDevice gpu, const VkPhysicalDeviceExternalSemaphoreInfo *info,
                                                         VkExternalSemaphoreProperties *found) {
    found->compatibleHandleTypes = found->exportFromImportedHandleTypes = info->handleType;
    found->externalSemaphoreFeatures = VK_EXTERNAL_SEMAPHORE_FEATURE_EXPORTABLE_BIT | VK_EXTERNAL_SEMAPHORE_FEATURE_IMPORTABLE_BIT;
}

// The driver gets the type, and not the wish to export.
static VkResult CreateSemaphore(VkDevice device, const VkSemaphoreCreateInfo *info, const VkAllocationCallbacks *alloc, VkSemaphore *out) {
    VkSemaphoreTypeCreateInfo type = {VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO};
    for (const VkBaseInStructure *link = info->pNext; link; link = link->pNext)
        if (link->sType == type.sType) type = *(const VkSemaphoreTypeCreateInfo *)link;
    type.pNext = NULL;
    return NEXT(device, CreateSemaphore)(device, &(VkSemaphoreCreateInfo){info->sType, &type}, alloc, out);
}

static VkResult GetSemaphoreFdKHR(VkDevice device, const VkSemaphoreGetFdInfoKHR *info, int *fd) {
    *fd = memfd_create("semaphore", MFD_CLOEXEC);
    return write(*fd, &(End){device, info->semaphore}, sizeof(End)) == sizeof(End) ? VK_SUCCESS : VK_ERROR_TOO_MANY_OBJECTS;
}

static VkResult ImportSemaphoreFdKHR(VkDevice device, const VkImportSemaphoreFdInfoKHR *info) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    End exported[2];
    if (pread(info->fd, exported, sizeof exported, 0) != sizeof(End)) return VK_ERROR_INVALID_EXTERNAL_HANDLE;
    close(info->fd);
    pthread_once(&once, start);
    pthread_mutex_lock(&lock);
    int free = 0;
    while (links[free][0].device) free++;
    links[free][0] = exported[0], links[free][1] = (End){device, info->semaphore};
    pthread_mutex_unlock(&lock);
    return VK_SUCCESS;
}

static void DestroySemaphore(VkDevice device, VkSemaphore semaphore, const VkAllocationCallbacks *alloc) {
    pthread_mutex_lock(&lock);
    for (int i = 0; i < 2 * LINKS; i++)
        if (links[i / 2][i % 2].device == device && links[i / 2][i % 2].semaphore == semaphore) links[i / 2][0].device = NULL;
    pthread_mutex_unlock(&lock);
    NEXT(device, DestroySemaphore)(device, semaphore, alloc);
}

#define HOOK(function) if (!strcmp(name, "vk" #function)) return (PFN_vkVoidFunction)function

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name) {
    HOOK(GetDeviceProcAddr);
    HOOK(CreateSemaphore);
    HOOK(DestroySemaphore);
    HOOK(GetSemaphoreFdKHR);
    HOOK(ImportSemaphoreFdKHR);
    return next_device_proc(device, name);
}

static PFN_vkVoidFunction GetInstanceProcAddr(VkInstance instance, const char *name) {
    if (instance && !strcmp(name, "vkCreateDevice")) next_create_device = (PFN_vkCreateDevice)next_instance_proc(instance, name);
    HOOK(GetInstanceProcAddr);
    HOOK(GetDeviceProcAddr);
    HOOK(CreateInstance);
    HOOK(CreateDevice);
    HOOK(GetPhysicalDeviceExternalSemaphoreProperties);
    return next_instance_proc ? next_instance_proc(instance, name) : NULL;
}

VkResult vkNegotiateLoaderLayerInterfaceVersion(VkNegotiateLayerInterface *interface) {
    interface->loaderLayerInterfaceVersion = 2;
    interface->pfnGetInstanceProcAddr = GetInstanceProcAddr;
    interface->pfnGetDeviceProcAddr = GetDeviceProcAddr;
    return VK_SUCCESS;
}
