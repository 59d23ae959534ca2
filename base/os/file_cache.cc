#include "base/os/file_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <system_error>
#include <tuple>

#include "absl/base/const_init.h"
#include "absl/base/no_destructor.h"
#include "absl/base/thread_annotations.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "base/bytes.h"
#include "base/os/folder_watch.h"
#include "base/text.h"

namespace acceld {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kEnding = ".entry";
constexpr uint64_t kChecksumBytes = sizeof(uint32_t);
// Each takes about 250 bytes of the index, however small it is.
constexpr size_t kMaxEntries = 250'000;

bool IsIntact(const FileCache::Entry& entry) {
  std::string chunk(std::min(entry.size, 256 * kKiB), '\0');
  absl::crc32c_t checksum{0};
  for (uint64_t offset = 0; offset < entry.size; offset += chunk.size()) {
    chunk.resize(std::min<uint64_t>(chunk.size(), entry.size - offset));
    if (!entry.Read(offset, chunk)) return false;
    checksum = absl::ExtendCrc32c(checksum, chunk);
  }
  chunk.resize(kChecksumBytes);
  return entry.Read(entry.size, chunk) && chunk == BytesOf(static_cast<uint32_t>(checksum));
}

}  // namespace

// The sizes and ages of one folder's files. Thread-safe.
class FileCache::Index {
 public:
  explicit Index(const fs::path& folder) : folder_(folder), watch_(folder) {}

  // It lasts as long as the process.
  static Index& Of(const fs::path& folder) {
    static constinit absl::Mutex mutex(absl::kConstInit);
    static absl::NoDestructor<std::map<fs::path, Index>> indexes;
    const absl::MutexLock lock(mutex);
    return indexes->try_emplace(folder, folder).first->second;
  }

  // Makes space for a write, unless those in progress need it.
  bool Reserve(uint64_t bytes, uint64_t max_bytes) {
    const absl::MutexLock lock(mutex_);
    if (!RangeFits(reserved_bytes_, bytes, max_bytes)) return false;
    reserved_bytes_ += bytes;
    Evict(max_bytes);
    return true;
  }

  void Release(uint64_t bytes, uint64_t max_bytes) {
    const absl::MutexLock lock(mutex_);
    reserved_bytes_ -= bytes;
    // Another process may have taken the same space.
    Evict(max_bytes);
  }

 private:
  struct File {
    absl::Time used;
    // Orders those of one tick of the file system's clock.
    uint64_t serial = 0;
    uint64_t size = 0;
    std::string_view name;

    bool operator<(const File& other) const {
      return std::tie(used, serial) < std::tie(other.used, other.serial);
    }
  };

  // Removes the entries that were used longest ago, as far as the limit needs.
  void Evict(uint64_t max_bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    Refresh();
    while (!by_age_.empty() &&
           (!RangeFits(reserved_bytes_, bytes_, max_bytes) || by_age_.size() > kMaxEntries)) {
      const std::string name(by_age_.begin()->name);
      unlink((folder_ / name).c_str());
      Forget(name);
    }
  }

  void Refresh() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (const auto names = watch_.TakeChanges()) {
      for (const std::string& name : *names) Examine(name);
      return;
    }
    by_age_.clear();
    by_name_.clear();
    bytes_ = 0;
    std::error_code error;
    for (fs::directory_iterator file(folder_, error), end; !error && file != end;
         file.increment(error)) {
      Examine(file->path().filename());
    }
  }

  void Examine(const std::string& name) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    // The second is what a killed process may leave, on some file systems.
    if (name.find(kEnding) == std::string::npos && !name.ends_with(kPartialEnding)) return;
    Forget(name);
    struct stat info{};
    if (lstat((folder_ / name).c_str(), &info) != 0 || !S_ISREG(info.st_mode)) return;
    const auto known = by_name_.try_emplace(name).first;
    const auto size = static_cast<uint64_t>(info.st_size);
    known->second =
        by_age_.insert({absl::TimeFromTimespec(info.st_mtim), ++serial_, size, known->first}).first;
    bytes_ += size;
  }

  void Forget(const std::string& name) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto known = by_name_.find(name);
    if (known == by_name_.end()) return;
    bytes_ -= known->second->size;
    by_age_.erase(known->second);
    by_name_.erase(known);
  }

  const fs::path folder_;
  absl::Mutex mutex_;
  FolderWatch watch_ ABSL_GUARDED_BY(mutex_);
  std::set<File> by_age_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::set<File>::iterator> by_name_ ABSL_GUARDED_BY(mutex_);
  uint64_t serial_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t reserved_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

bool FileCache::Entry::Read(uint64_t offset, std::span<char> bytes) const {
  const auto size = ReadFrom(file.get(), offset, bytes);
  return size.ok() && *size == bytes.size();
}

FileCache::Writer::Writer(const FileCache& cache, std::string_view hash, uint64_t size)
    : max_bytes_(cache.max_bytes_) {
  if (cache.folder_.empty() || !RangeFits(kChecksumBytes, size, cache.max_bytes_)) return;
  std::error_code ignored;
  // The names alone would tell other users what is here.
  if (fs::create_directories(cache.folder_, ignored)) {
    fs::permissions(cache.folder_, fs::perms::owner_all, ignored);
  }
  Index& index = Index::Of(cache.folder_);
  if (!index.Reserve(size + kChecksumBytes, max_bytes_)) return;
  index_ = &index;
  reserved_bytes_ = size + kChecksumBytes;
  // The checksum finds what a power cut has damaged.
  auto file = OutputFile::Create(
      cache.PathOf(hash),
      {.existing = OutputOptions::Existing::kDiscard, .mode = S_IRUSR | S_IWUSR, .durable = false});
  if (file.ok()) file_ = *std::move(file);
}

void FileCache::Writer::Append(std::string_view bytes) {
  if (!file_) return;
  checksum_ = absl::ExtendCrc32c(checksum_, bytes);
  if (!file_->Write(bytes).ok()) Release();
}

void FileCache::Writer::Commit() {
  Append(BytesOf(static_cast<uint32_t>(checksum_)));
  if (file_) file_->Commit().IgnoreError();
  Release();
}

void FileCache::Writer::Release() {
  file_.reset();
  if (index_ != nullptr) std::exchange(index_, nullptr)->Release(reserved_bytes_, max_bytes_);
}

fs::path FileCache::PathOf(std::string_view hash) const {
  return folder_ / absl::StrCat(absl::BytesToHexString(hash), kEnding);
}

std::optional<FileCache::Entry> FileCache::Find(std::string_view hash) const {
  if (folder_.empty()) return std::nullopt;
  Entry entry{Fd(open(PathOf(hash).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK))};
  struct stat info{};
  if (fstat(entry.file.get(), &info) != 0 || !S_ISREG(info.st_mode) ||
      std::cmp_less(info.st_size, kChecksumBytes)) {
    return std::nullopt;
  }
  entry.size = info.st_size - kChecksumBytes;
  if (!IsIntact(entry)) return std::nullopt;
  futimens(entry.file.get(), nullptr);
  return entry;
}

}  // namespace acceld
