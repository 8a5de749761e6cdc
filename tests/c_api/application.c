#include "check.h"

/* The position of the GPU that vonnx would choose, among an instance's. */
static uint32_t default_gpu(void) {
    vonnx_device *own;
    SIZED(vonnx_device_handles, handles);
    OK(vonnx_device_open(-1, &own));
    OK(vonnx_device_get_handles(own, &handles));
    VkPhysicalDevice all[16];
    uint32_t count = 16, index = 0;
    VK(vkEnumeratePhysicalDevices(handles.instance, &count, all));
    while (index < count && all[index] != handles.physical_device) index++;
    CHECK(index < count);
    vonnx_device_free(own);
    return index;
}

static void make_buffer(Application *app, VkPhysicalDevice gpu) {
    VkBufferCreateInfo buffer = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .size = 64 * sizeof(float),
        .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
                 VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    VK(vkCreateBuffer(app->device, &buffer, NULL, &app->buffer));
    VkMemoryRequirements needs;
    VkPhysicalDeviceMemoryProperties memory;
    vkGetBufferMemoryRequirements(app->device, app->buffer, &needs);
    vkGetPhysicalDeviceMemoryProperties(gpu, &memory);
    uint32_t type = 0, mapped = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    while (!(needs.memoryTypeBits >> type & 1) || (memory.memoryTypes[type].propertyFlags & mapped) != mapped) type++;
    VkMemoryAllocateFlagsInfo flags = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                       .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkMemoryAllocateInfo allocation = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size, type};
    VK(vkAllocateMemory(app->device, &allocation, NULL, &app->memory));
    VK(vkBindBufferMemory(app->device, app->buffer, app->memory, 0));
    void *first;
    VK(vkMapMemory(app->device, app->memory, 0, VK_WHOLE_SIZE, 0, &first));
    app->mapped = first;
}

Application open_application(void) {
    Application app = {0};
    /* The layer prints what it finds, and the test allows no such output. */
    const char *validate = getenv("VONNX_VALIDATE"), *layer = "VK_LAYER_KHRONOS_validation";
    VkApplicationInfo about = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_2};
    VkInstanceCreateInfo instance = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                     .pApplicationInfo = &about,
                                     .enabledLayerCount = validate && strcmp(validate, "1") == 0,
                                     .ppEnabledLayerNames = &layer};
    VK(vkCreateInstance(&instance, NULL, &app.instance));
    VkPhysicalDevice all[16];
    VkQueueFamilyProperties families[16];
    uint32_t gpu_count = 16, family_count = 16;
    VK(vkEnumeratePhysicalDevices(app.instance, &gpu_count, all));
    VkPhysicalDevice gpu = all[default_gpu()];
    vkGetPhysicalDeviceQueueFamilyProperties(gpu, &family_count, families);
    while (!(families[app.family].queueFlags & VK_QUEUE_COMPUTE_BIT)) app.family++;

    float priority = 1;
    VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, NULL, 0, app.family, 1, &priority};
    VkPhysicalDeviceFeatures core = {.shaderInt64 = VK_TRUE};
    VkPhysicalDeviceVulkan11Features v11 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
                                            .storageBuffer16BitAccess = VK_TRUE};
    VkPhysicalDeviceVulkan12Features v12 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                                            .pNext = &v11,
                                            .bufferDeviceAddress = VK_TRUE,
                                            .timelineSemaphore = VK_TRUE,
                                            .storageBuffer8BitAccess = VK_TRUE};
    VkDeviceCreateInfo device = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                 .pNext = &v12,
                                 .queueCreateInfoCount = 1,
                                 .pQueueCreateInfos = &queue,
                                 .pEnabledFeatures = &core};
    VK(vkCreateDevice(gpu, &device, NULL, &app.device));
    vkGetDeviceQueue(app.device, app.family, 0, &app.queue);
    make_buffer(&app, gpu);

    vonnx_device_handles handles = {.struct_size = sizeof handles,
                                    .get_instance_proc_addr = (void (*)(void))vkGetInstanceProcAddr,
                                    .instance = app.instance,
                                    .api_version = about.apiVersion,
                                    .queue_family = app.family,
                                    .physical_device = gpu,
                                    .device = app.device,
                                    .queue = app.queue};
    INVALID(vonnx_device_from_handles(NULL, &device, &app.shared), "handles is NULL");
    INVALID(vonnx_device_from_handles(&handles, NULL, &app.shared), "VkDeviceCreateInfo");
    INVALID(vonnx_device_from_handles(&handles, &instance, &app.shared), "not a VkDeviceCreateInfo");
    OK(vonnx_device_from_handles(&handles, &device, &app.shared));

    SIZED(vonnx_device_handles, returned);
    OK(vonnx_device_get_handles(app.shared, &returned));
    CHECK(memcmp(&returned, &handles, sizeof handles) == 0);
    return app;
}

static void submit_and_wait(void *commands, void *queue) {
    VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = commands};
    VK(vkQueueSubmit(queue, 1, &info, VK_NULL_HANDLE));
    VK(vkQueueWaitIdle(queue));
}

void copy_to_application(const Application *app, const vonnx_tensor_info *from) {
    VkCommandPool pool;
    VkCommandBuffer commands;
    VkCommandPoolCreateInfo pool_info = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, NULL, 0, app->family};
    VK(vkCreateCommandPool(app->device, &pool_info, NULL, &pool));
    VkCommandBufferAllocateInfo one = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, NULL, pool, 0, 1};
    VK(vkAllocateCommandBuffers(app->device, &one, &commands));
    VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    VkBufferCopy region = {from->offset, 0, from->bytes};
    VkMemoryBarrier shown = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_TRANSFER_WRITE_BIT, VK_ACCESS_HOST_READ_BIT};
    VK(vkBeginCommandBuffer(commands, &begin));
    vkCmdCopyBuffer(commands, (VkBuffer)from->buffer, app->buffer, 1, &region);
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &shown, 0, 0, 0, 0);
    VK(vkEndCommandBuffer(commands));
    OK(vonnx_device_with_queue(app->shared, submit_and_wait, &commands));
    vkDestroyCommandPool(app->device, pool, NULL);
}

void close_application(Application *app) {
    vonnx_device_free(app->shared);
    vkDestroyBuffer(app->device, app->buffer, NULL);
    vkFreeMemory(app->device, app->memory, NULL);
    vkDestroyDevice(app->device, NULL);
    vkDestroyInstance(app->instance, NULL);
}
