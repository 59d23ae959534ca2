// Pieces of a v1::Device that several backends share. Thread-safe.
#pragma once

#include <initializer_list>
#include <string_view>

#include "acceld/v1/device.pb.h"

namespace acceld::backend {

void AddHeap(v1::Device& device, std::string_view id, uint64_t size,
             std::initializer_list<v1::MemoryType> types);

// The host's memory, as far as this process's cgroup may use it.
void AddHostHeap(v1::Device& device, std::initializer_list<v1::MemoryType> types);

// Every integer format, F32 and F64.
void AddCommonNumberFormats(v1::Device& device);

}  // namespace acceld::backend
