#include "backends/describe.h"

#include "base/host.h"

namespace acceld::backend {

void AddHeap(v1::Device& device, std::string_view id, uint64_t size,
             std::initializer_list<v1::MemoryType> types) {
  v1::Heap& heap = *device.add_heaps();
  heap.set_id(id);
  heap.set_size_bytes(size);
  for (const v1::MemoryType type : types) heap.add_memory_types(type);
}

void AddHostHeap(v1::Device& device, std::initializer_list<v1::MemoryType> types) {
  AddHeap(device, kHostHeapId, UsableMemory(), types);
}

void AddCommonNumberFormats(v1::Device& device) {
  for (const v1::NumberFormat format :
       {v1::NUMBER_FORMAT_I8, v1::NUMBER_FORMAT_U8, v1::NUMBER_FORMAT_I16, v1::NUMBER_FORMAT_U16,
        v1::NUMBER_FORMAT_I32, v1::NUMBER_FORMAT_U32, v1::NUMBER_FORMAT_I64, v1::NUMBER_FORMAT_U64,
        v1::NUMBER_FORMAT_F32, v1::NUMBER_FORMAT_F64}) {
    device.add_number_formats(format);
  }
}

}  // namespace acceld::backend
