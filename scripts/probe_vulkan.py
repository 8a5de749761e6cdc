"""Print "no loader", "no device" or "ready". It runs before vonnx is built, so that set-up asks its questions first."""

import ctypes
import sys

VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO = 1


def probe() -> str:
    try:
        vulkan = ctypes.CDLL("libvulkan.1.dylib" if sys.platform == "darwin" else "libvulkan.so.1")
    except OSError:
        return "no loader"
    # A VkInstanceCreateInfo that is zero but for its type.
    create_info = (ctypes.c_uint32 * 16)(VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO)
    instance, count = ctypes.c_void_p(), ctypes.c_uint32()
    if vulkan.vkCreateInstance(create_info, None, ctypes.byref(instance)) == 0:
        vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), None)
        vulkan.vkDestroyInstance(instance, None)
    return "ready" if count.value else "no device"


if __name__ == "__main__":
    print(probe())
