#include "base/file_cache.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "base/bytes.h"
#include "base/text.h"

namespace acceld {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kEnding = ".entry";
constexpr uint64_t kChecksumBytes = sizeof(uint32_t);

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

bool FileCache::Entry::Read(uint64_t offset, std::span<char> bytes) const {
  return pread(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)) ==
         std::ssize(bytes);
}

FileCache::Writer::Writer(const FileCache& cache, std::string_view hash, uint64_t size)
    : cache_(cache), path_(cache.PathOf(hash)) {
  if (cache.folder_.empty() || !RangeFits(kChecksumBytes, size, cache.max_bytes_)) return;
  std::error_code ignored;
  // The names alone would tell other users what is here.
  if (fs::create_directories(cache.folder_, ignored)) {
    fs::permissions(cache.folder_, fs::perms::owner_all, ignored);
  }
  std::string partial = path_.native() + ".XXXXXX";
  file_ = Fd(mkostemp(partial.data(), O_CLOEXEC));
  if (!file_.valid()) return;
  partial_path_ = std::move(partial);
  // At its full size from the start, so that writes in progress count towards the limit.
  if (ftruncate(file_.get(), static_cast<off_t>(size + kChecksumBytes)) != 0) file_ = Fd();
  cache.Evict();
}

FileCache::Writer::~Writer() {
  if (!partial_path_.empty()) unlink(partial_path_.c_str());
}

void FileCache::Writer::Append(std::string_view bytes) {
  if (!file_.valid()) return;
  checksum_ = absl::ExtendCrc32c(checksum_, bytes);
  if (!WriteAll(file_.get(), bytes).ok()) file_ = Fd();
}

void FileCache::Writer::Commit() {
  Append(BytesOf(static_cast<uint32_t>(checksum_)));
  if (file_.valid() && rename(partial_path_.c_str(), path_.c_str()) == 0) partial_path_.clear();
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

void FileCache::Evict() const {
  struct File {
    fs::file_time_type used;
    uint64_t size;
    fs::path path;
  };
  std::vector<File> files;
  uint64_t total = 0;
  std::error_code error;
  for (fs::directory_iterator file(folder_, error); !error && file != fs::directory_iterator();
       file.increment(error)) {
    std::error_code vanished;
    // This also finds what a process left half written when it was killed.
    if (file->path().filename().native().find(kEnding) == std::string::npos) continue;
    const uint64_t size = file->file_size(vanished);
    if (vanished) continue;
    files.push_back({file->last_write_time(vanished), size, file->path()});
    total += size;
  }
  if (total <= max_bytes_) return;
  std::ranges::sort(files, {}, &File::used);
  for (auto file = files.begin(); total > max_bytes_; total -= (file++)->size) {
    fs::remove(file->path, error);
  }
}

}  // namespace acceld
