#include "server/worker/runtime/memory/mappable_memory.h"

#include <fcntl.h>
#include <sys/types.h>

#include <iterator>

#include "base/bytes.h"
#include "base/os/huge_pages.h"

namespace acceld::worker {

MappableMemory::Region::~Region() {
  fallocate(fd_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset_),
            std::ssize(bytes()));
}

std::unique_ptr<MappableMemory::Region> MappableMemory::Take(uint64_t size) {
  size = RoundUp(size, PageSize());
  if (size >= kHugePageBytes) end_ = RoundUp(end_, kHugePageBytes);
  auto window = MemoryWindow::Map(file_.get(), end_, size);
  if (!window.ok()) return nullptr;
  return std::make_unique<Region>(file_.get(), std::exchange(end_, end_ + size),
                                  *std::move(window));
}

}  // namespace acceld::worker
