// What NVML knows of Multi-Instance GPU (MIG) partitions. Neither function starts CUDA.
// Thread-safe.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace acceld::backend::cuda {

// A selector is what $CUDA_VISIBLE_DEVICES takes: "GPU-" or "MIG-", and a UUID.
struct MigLayout {
  struct Device {
    std::string selector;
    // The selector of the first device that has the same memory. The compute instances of one GPU
    // instance share theirs.
    std::string memory_owner;
  };

  // All compute instances, and the GPUs that are not partitioned.
  std::vector<Device> devices;
  // The selectors of the GPUs that have MIG on, but no compute instance.
  std::vector<std::string> empty_gpus;
};

// Nothing unless some GPU has MIG on.
std::optional<MigLayout> ReadMigLayout();

// That of the device with this UUID, which is as in a v1::Device. Nothing if it is unknown, or is
// the host's only device.
std::optional<std::string> SelectorOf(std::string_view uuid);

}  // namespace acceld::backend::cuda
