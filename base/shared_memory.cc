#include "base/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>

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

}  // namespace

absl::StatusOr<SharedMemory> SharedMemory::Create(const char* name, size_t size) {
  Fd fd(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!fd.valid() || ftruncate(fd.get(), static_cast<off_t>(size)) != 0 ||
      fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return absl::ErrnoToStatus(errno, "cannot create shared memory");
  }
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

absl::StatusOr<Fd> SealedFile(const char* name, std::string_view contents) {
  Fd fd(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!fd.valid()) return absl::ErrnoToStatus(errno, "memfd_create");
  RETURN_IF_ERROR(WriteAll(fd.get(), contents));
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
