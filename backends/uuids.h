// UUIDs for the devices whose drivers give none. Thread-safe.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "acceld/v1/device.pb.h"
#include "backends/describe.h"

namespace acceld::backend {

// They do not depend on the devices' order, except among those of one model at one address.
inline void FillInUuids(std::string_view backend, std::span<v1::Device> devices) {
  std::map<std::string, int> seen;
  for (v1::Device& device : devices) {
    if (!device.uuid().empty()) continue;
    const std::string traits = device.model() + device.pci_address();
    device.set_uuid(MadeUpUuid(absl::StrCat(backend, " ", seen[traits]++, traits)));
    // The device's own memory goes by its UUID.
    if (device.heaps(0).id().empty()) device.mutable_heaps(0)->set_id(device.uuid());
  }
}

}  // namespace acceld::backend
