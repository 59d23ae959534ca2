// Memory that two processes share, and that neither can resize under the other.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/os/file.h"

namespace acceld {

// Owns a sealed memfd and its mapping. Pages are committed when touched.
class SharedMemory {
 public:
  static absl::StatusOr<SharedMemory> Create(const char* name, size_t size);
  // Refuses a descriptor that is not sealed against shrinking, or not `size` bytes long.
  static absl::StatusOr<SharedMemory> Attach(Fd fd, size_t size);

  SharedMemory(SharedMemory&& other) noexcept;
  SharedMemory& operator=(SharedMemory&&) = delete;
  ~SharedMemory();

  char* data() const { return data_; }
  size_t size() const { return size_; }
  int fd() const { return fd_.get(); }

 private:
  SharedMemory(Fd fd, char* data, size_t size) : fd_(std::move(fd)), data_(data), size_(size) {}

  Fd fd_;
  char* data_;
  size_t size_;
};

// A sealed memfd so large that no offset need be used twice. Only touched pages take memory.
absl::StatusOr<Fd> SparseMemory(const char* name);

// A mapping of part of a sealed memfd, at any alignment.
class MemoryWindow {
 public:
  // Refuses a range that is empty, or that the descriptor does not hold for good.
  static absl::StatusOr<MemoryWindow> Map(int fd, uint64_t offset, uint64_t size,
                                          bool writable = true);

  std::span<char> bytes() const { return bytes_; }

 private:
  std::shared_ptr<void> mapping_;
  std::span<char> bytes_;
};

uint64_t PageSize();

// An unchangeable file in memory, which holds what `fill` writes to it.
absl::StatusOr<Fd> SealedFile(const char* name, absl::FunctionRef<absl::Status(int fd)> fill);
absl::StatusOr<Fd> SealedFile(const char* name, std::string_view contents);
// Refuses any other kind of descriptor, since reading one could block for ever.
absl::StatusOr<std::string> ReadSealedFile(int fd, size_t max_size);

}  // namespace acceld
