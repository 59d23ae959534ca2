#include "base/os/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/types.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"

namespace acceld {
namespace {

constexpr std::string_view kTempDirPattern = "acceld-tmp.XXXXXX";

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

Fd OpenFolder(const std::filesystem::path& path) {
  return Fd(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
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

absl::StatusOr<size_t> ReadFrom(int fd, uint64_t offset, std::span<char> destination) {
  size_t done = 0;
  while (done < destination.size()) {
    const ssize_t got =
        pread(fd, &destination[done], destination.size() - done, static_cast<off_t>(offset + done));
    if (got == 0) break;
    if (got < 0 && errno != EINTR) return absl::ErrnoToStatus(errno, "pread");
    done += std::max<ssize_t>(got, 0);
  }
  return done;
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
  const Fd fd(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!fd.valid() || !WriteAll(fd.get(), data).ok()) return FileError("write", path);
  return absl::OkStatus();
}

std::filesystem::path NeighbourProgram(std::string_view name) {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path() / name;
}

std::filesystem::path TempDir::UsualParent() {
  const char* named = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe)
  const std::filesystem::path parent = named != nullptr && *named != '\0' ? named : "/tmp";
  std::error_code error;
  // Other users need /tmp too, so that is for root to make again.
  if (parent != "/tmp" && std::filesystem::create_directories(parent, error))
    std::filesystem::permissions(parent, std::filesystem::perms::owner_all, error);
  return error ? "/tmp" : parent;
}

absl::StatusOr<TempDir> TempDir::CreateIn(const std::filesystem::path& parent) {
  // Until it is locked, another process may take it for abandoned.
  for (int attempt = 0; attempt < 8; ++attempt) {
    std::string path = parent / kTempDirPattern;
    if (mkdtemp(path.data()) == nullptr) break;
    TempDir made(path, OpenFolder(path));
    if (!made.folder_.valid()) rmdir(path.c_str());
    const bool taken = flock(made.folder_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (!taken && made.IsInPlace()) return made;
  }
  return FileError("create a folder in", parent);
}

void TempDir::RemoveAbandoned(const std::filesystem::path& parent) {
  const std::string_view prefix = kTempDirPattern.substr(0, kTempDirPattern.find('X'));
  std::error_code error;
  for (std::filesystem::directory_iterator entry(parent, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.size() != kTempDirPattern.size() || !name.starts_with(prefix)) continue;
    Fd folder = OpenFolder(entry->path());
    struct stat info{};
    if (fstat(folder.get(), &info) == 0 && info.st_uid == geteuid() &&
        flock(folder.get(), LOCK_EX | LOCK_NB) == 0) {
      const TempDir abandoned(entry->path(), std::move(folder));
    }
  }
}

bool TempDir::IsInPlace() const {
  struct stat own{};
  struct stat named{};
  return folder_.valid() && fstat(folder_.get(), &own) == 0 && lstat(path_.c_str(), &named) == 0 &&
         own.st_dev == named.st_dev && own.st_ino == named.st_ino;
}

TempDir::~TempDir() {
  if (!IsInPlace()) return;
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
