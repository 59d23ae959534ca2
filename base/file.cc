#include "base/file.h"

#include <fcntl.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"

namespace acceld {
namespace {

// Not links to folders.
std::vector<std::filesystem::path> FoldersIn(const std::filesystem::path& parent) {
  std::vector<std::filesystem::path> folders;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(parent, error), end; !error && entry != end;
       entry.increment(error)) {
    if (std::filesystem::is_directory(entry->symlink_status(error)))
      folders.push_back(entry->path());
  }
  return folders;
}

absl::Status FileError(std::string_view verb, const std::filesystem::path& path) {
  return absl::ErrnoToStatus(errno, absl::StrCat("cannot ", verb, " ", path.native()));
}

absl::Status WriteInPlace(const std::filesystem::path& path, std::string_view data,
                          const std::filesystem::path& shown) {
  const Fd fd(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!fd.valid() || !WriteAll(fd.get(), data).ok()) return FileError("write", shown);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Pipe> Pipe::Create() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "pipe");
  return Pipe{Fd(ends[0]), Fd(ends[1])};
}

absl::Status WriteAll(int fd, std::string_view data) {
  while (!data.empty()) {
    const ssize_t written = write(fd, data.data(), data.size());
    if (written < 0 && errno != EINTR) return absl::ErrnoToStatus(errno, "write");
    if (written > 0) data.remove_prefix(written);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path) {
  const Fd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd.valid()) return FileError("read", path);
  std::string contents;
  std::error_code no_size;
  if (const auto size = std::filesystem::file_size(path, no_size); !no_size) contents.reserve(size);
  std::array<char, 65536> chunk;
  while (true) {
    const ssize_t size = read(fd.get(), chunk.data(), chunk.size());
    if (size == 0) return contents;
    if (size < 0 && errno != EINTR) return FileError("read", path);
    if (size > 0) contents.append(chunk.data(), size);
  }
}

absl::Status WriteFile(const std::filesystem::path& path, std::string_view data) {
  std::error_code ignored;
  const auto existing = std::filesystem::symlink_status(path, ignored);
  if (std::filesystem::exists(existing) && !std::filesystem::is_regular_file(existing)) {
    return WriteInPlace(path, data, path);
  }
  const std::string partial = absl::StrCat(path.native(), ".", getpid(), ".partial");
  absl::Status status = WriteInPlace(partial, data, path);
  if (status.ok() && rename(partial.c_str(), path.c_str()) != 0) status = FileError("write", path);
  if (!status.ok()) unlink(partial.c_str());
  return status;
}

std::filesystem::path NeighbourProgram(std::string_view name) {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path() / name;
}

absl::StatusOr<TempDir> TempDir::Create() {
  std::error_code error;
  const std::filesystem::path parent = std::filesystem::temp_directory_path(error);
  std::string path = (error ? "/tmp" : parent) / "acceld-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) return FileError("create", path);
  return TempDir(path);
}

TempDir::~TempDir() {
  if (path_.empty()) return;
  // remove_all takes a descriptor and a buffer for each level, and a kernel may have made any
  // number. So every folder is first moved up to the top.
  std::error_code ignored;
  for (auto pending = FoldersIn(path_); !pending.empty();) {
    const std::filesystem::path parent = std::move(pending.back());
    pending.pop_back();
    for (const std::filesystem::path& folder : FoldersIn(parent)) {
      std::string moved = path_ / "XXXXXX";
      if (mkdtemp(moved.data()) != nullptr && rename(folder.c_str(), moved.c_str()) == 0)
        pending.emplace_back(moved);
    }
  }
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace acceld
