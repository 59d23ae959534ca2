// A logical device, its functions, and ownership of the handles made from it.
#pragma once

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "backends/vulkan/adapter.h"
#include "backends/vulkan/api.h"

namespace acceld::backend::vulkan {

// Immutable, so thread-safe.
struct Context : Object {
  static absl::StatusOr<std::unique_ptr<Context>> Create(const Instance& instance,
                                                         const Adapter& adapter);
  Context(const Instance& parent, const Adapter& physical) : instance(parent), adapter(physical) {}
  ~Context() override;

  const Instance& instance;
  const Adapter& adapter;
  VkDevice device = VK_NULL_HANDLE;
  std::vector<VkQueue> queues;
  ACCELD_VULKAN_DEVICE_FUNCTIONS(ACCELD_VULKAN_DECLARE)
};

// Owns a handle of a logical device.
template <typename Handle>
class Owned {
 public:
  using Destroyer = void (*)(VkDevice, Handle, const VkAllocationCallbacks*);

  Owned() = default;
  Owned(const Context& context, Destroyer destroy) : device_(context.device), destroy_(destroy) {}
  Owned(Owned&& other) noexcept { *this = std::move(other); }
  Owned& operator=(Owned&& other) noexcept {
    std::swap(device_, other.device_);
    std::swap(destroy_, other.destroy_);
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Owned() {
    if (handle_ != VK_NULL_HANDLE) destroy_(device_, handle_, nullptr);
  }

  Handle get() const { return handle_; }
  // For a vkCreate function to fill.
  Handle* out() { return &handle_; }

 private:
  VkDevice device_ = VK_NULL_HANDLE;
  Destroyer destroy_ = nullptr;
  Handle handle_ = VK_NULL_HANDLE;
};

// Calls one of the vkCreate functions that take a single description.
template <typename Info, typename Handle>
absl::StatusOr<Owned<Handle>> Make(const Context& context, const Info& info,
                                   VkResult (*create)(VkDevice, const Info*,
                                                      const VkAllocationCallbacks*, Handle*),
                                   typename Owned<Handle>::Destroyer destroy,
                                   std::string_view what) {
  Owned<Handle> owned(context, destroy);
  const VkResult result = create(context.device, &info, nullptr, owned.out());
  if (result != VK_SUCCESS) {
    *owned.out() = VK_NULL_HANDLE;
    return Failure(result, what);
  }
  return owned;
}

// ACCELD_VULKAN_MAKE(context, Buffer, info) pairs vkCreateBuffer with vkDestroyBuffer.
#define ACCELD_VULKAN_MAKE(context, Type, info) \
  Make(context, info, (context).vkCreate##Type, (context).vkDestroy##Type, "vkCreate" #Type)

}  // namespace acceld::backend::vulkan
