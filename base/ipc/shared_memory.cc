#include "base/ipc/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/bytes.h"
#include "base/os/huge_pages.h"
#include "base/status_macros.h"

namespace acceld {
namespace {

absl::StatusOr<size_t> SealedSize(int fd) {
  const int seals = fcntl(fd, F_GET_SEALS);
  struct stat info{};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(fd, &info) != 0) {
    return absl::InvalidArgumentError("the descriptor is not sealed shared memory");
  }
  return info.st_size;
}

absl::StatusOr<Fd> FixedSizeFile(const char* name, size_t size) {
  Fd fd(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!fd.valid() || ftruncate(fd.get(), static_cast<off_t>(size)) != 0 ||
      fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return absl::ErrnoToStatus(errno, "cannot create shared memory");
  }
  return fd;
}

}  // namespace

absl::StatusOr<SharedMemory> SharedMemory::Create(const char* name, size_t size) {
  ASSIGN_OR_RETURN(Fd fd, FixedSizeFile(name, size));
  return Attach(std::move(fd), size);
}

absl::StatusOr<SharedMemory> SharedMemory::Attach(Fd fd, size_t size) {
  ASSIGN_OR_RETURN(const size_t real_size, SealedSize(fd.get()));
  if (real_size != size) return absl::InvalidArgumentError("the shared memory has the wrong size");
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd.get(), 0);
  if (data == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map shared memory");
  return SharedMemory(std::move(fd), static_cast<char*>(data), size);
}

SharedMemory::SharedMemory(SharedMemory&& other) noexcept
    : fd_(std::move(other.fd_)), data_(std::exchange(other.data_, nullptr)), size_(other.size_) {}

SharedMemory::~SharedMemory() {
  if (data_ != nullptr) munmap(data_, size_);
}

absl::StatusOr<Fd> SparseMemory(const char* name) {
  // Passing the limit on a file's size would raise SIGXFSZ.
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  return FixedSizeFile(name, std::min<uint64_t>(uint64_t{1} << 56, limit.rlim_cur));
}

absl::StatusOr<MemoryWindow> MemoryWindow::Map(int fd, uint64_t offset, uint64_t size,
                                               bool writable) {
  ASSIGN_OR_RETURN(const size_t total, SealedSize(fd));
  if (size == 0 || !RangeFits(offset, size, total)) {
    return absl::InvalidArgumentError("the range is outside the shared memory");
  }
  const uint64_t lead = offset % PageSize();
  // Within this much address space there is a place that lines up with the file for huge pages.
  const uint64_t length = lead + size + kHugePageBytes;
  void* space =
      mmap(nullptr, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (space == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map shared memory");
  MemoryWindow window;
  window.mapping_ = {space, [length](void* mapped) { munmap(mapped, length); }};
  const uint64_t shift = (offset - lead - reinterpret_cast<uintptr_t>(space)) % kHugePageBytes;
  // Before Linux 6.7, a file that is sealed against writing takes no shared mapping at all.
  void* start = mmap(
      static_cast<char*>(space) + shift, lead + size, writable ? PROT_READ | PROT_WRITE : PROT_READ,
      (writable ? MAP_SHARED : MAP_PRIVATE) | MAP_FIXED, fd, static_cast<off_t>(offset - lead));
  if (start == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map shared memory");
  window.bytes_ = {static_cast<char*>(start) + lead, size};
  return window;
}

uint64_t PageSize() { return sysconf(_SC_PAGESIZE); }

absl::StatusOr<Fd> SealedFile(const char* name, std::string_view contents) {
  return SealedFile(name, [&](int fd) { return WriteAll(fd, contents); });
}

absl::StatusOr<Fd> SealedFile(const char* name, absl::FunctionRef<absl::Status(int fd)> fill) {
  Fd fd(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!fd.valid()) return absl::ErrnoToStatus(errno, "memfd_create");
  RETURN_IF_ERROR(fill(fd.get()));
  if (fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE) != 0) {
    return absl::ErrnoToStatus(errno, "cannot seal a file");
  }
  return fd;
}

absl::StatusOr<std::string> ReadSealedFile(int fd, size_t max_size) {
  ASSIGN_OR_RETURN(const size_t size, SealedSize(fd));
  if (size > max_size) return absl::InvalidArgumentError("the message is too large");
  std::string contents(size, '\0');
  if (pread(fd, contents.data(), size, 0) != static_cast<ssize_t>(size)) {
    return absl::InvalidArgumentError("the message cannot be read");
  }
  return contents;
}

}  // namespace acceld
