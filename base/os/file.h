// Descriptors and whole files.
#pragma once

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace acceld {

// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd() {
    if (valid()) close(fd_);
  }

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }
  // The caller now owns it.
  int Release() { return std::exchange(fd_, -1); }

 private:
  int fd_ = -1;
};

struct Pipe {
  static absl::StatusOr<Pipe> Create();
  Fd read;
  Fd write;
};

absl::Status WriteAll(int fd, std::string_view data);
// Returns how many bytes there were.
absl::StatusOr<size_t> ReadFrom(int fd, uint64_t offset, std::span<char> destination);
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);
// For a file in a TempDir, which nobody reads yet. Any other takes base/os/output_file.h.
absl::Status WriteFile(const std::filesystem::path& path, std::string_view data);

// The program called `name` in the running program's folder.
std::filesystem::path NeighbourProgram(std::string_view name);

// A private folder, removed with its contents. It is locked meanwhile, which tells systemd-tmpfiles
// and RemoveAbandoned that it is in use.
class TempDir {
 public:
  // $TMPDIR, which is made again if it has been removed, or else /tmp.
  static std::filesystem::path UsualParent();
  static absl::StatusOr<TempDir> Create() { return CreateIn(UsualParent()); }
  static absl::StatusOr<TempDir> CreateIn(const std::filesystem::path& parent);
  // Removes those in `parent` that this user's processes left when they were killed.
  static void RemoveAbandoned(const std::filesystem::path& parent);

  TempDir(TempDir&&) noexcept = default;
  TempDir& operator=(TempDir&&) = delete;
  ~TempDir();

  const std::filesystem::path& path() const { return path_; }

 private:
  TempDir(std::filesystem::path path, Fd folder)
      : path_(std::move(path)), folder_(std::move(folder)) {}

  // Whether the path still leads to the folder.
  bool IsInPlace() const;

  std::filesystem::path path_;
  Fd folder_;
};

}  // namespace acceld
