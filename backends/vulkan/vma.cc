// The one place where the Vulkan Memory Allocator is compiled.
#define VMA_IMPLEMENTATION
#include <vma/vk_mem_alloc.h>
