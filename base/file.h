// Descriptors and whole files.
#pragma once

#include <unistd.h>

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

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
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);
// Readers see the old file or the whole new one. A device or a link is written in place.
absl::Status WriteFile(const std::filesystem::path& path, std::string_view data);

// The program called `name` in the running program's folder.
std::filesystem::path NeighbourProgram(std::string_view name);

// A private folder, removed with its contents.
class TempDir {
 public:
  static absl::StatusOr<TempDir> Create();
  TempDir(TempDir&& other) noexcept : path_(std::exchange(other.path_, {})) {}
  TempDir& operator=(TempDir&&) = delete;
  ~TempDir();

  const std::filesystem::path& path() const { return path_; }

 private:
  explicit TempDir(std::filesystem::path path) : path_(std::move(path)) {}
  std::filesystem::path path_;
};

}  // namespace acceld
