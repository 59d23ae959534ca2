#include "server/worker/runtime/compile_cache.h"

#include <algorithm>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "base/crypto.h"
#include "base/file.h"
#include "base/version.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "server/worker/control.pb.h"

namespace acceld::worker {
namespace {

namespace fs = std::filesystem;

constexpr size_t kDigestBytes = 32;
constexpr std::string_view kEnding = ".binary";

}  // namespace

std::string CompileCache::Key(std::string_view compiler_identity, const v1::ProgramSource& source) {
  std::string input = absl::StrCat(kVersion, Sha256(compiler_identity));
  {
    google::protobuf::io::StringOutputStream sink(&input);
    google::protobuf::io::CodedOutputStream coded(&sink);
    coded.SetSerializationDeterministic(true);  // Sorts the maps.
    source.SerializeToCodedStream(&coded);
  }
  return absl::StrCat(absl::BytesToHexString(Sha256(input)), kEnding);
}

std::optional<backend::Binary> CompileCache::Find(const std::string& key) const {
  if (folder_.empty()) return std::nullopt;
  const auto file = ReadFile(folder_ / key);
  if (!file.ok() || file->size() < kDigestBytes) return std::nullopt;
  const std::string_view body = std::string_view(*file).substr(kDigestBytes);
  CachedBinary entry;
  if (!file->starts_with(Sha256(body)) || !entry.ParseFromString(body)) return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(folder_ / key, fs::file_time_type::clock::now(), ignored);
  return backend::Binary{
      entry.code(), entry.log(), {entry.symbols().begin(), entry.symbols().end()}};
}

void CompileCache::Store(const std::string& key, const backend::Binary& binary) const {
  if (folder_.empty()) return;
  CachedBinary entry;
  entry.set_code(binary.code);
  entry.set_log(binary.log);
  entry.mutable_symbols()->Assign(binary.symbols.begin(), binary.symbols.end());
  const std::string body = entry.SerializeAsString();
  std::error_code ignored;
  fs::create_directories(folder_, ignored);
  if (WriteFile(folder_ / key, Sha256(body) + body).ok()) Evict();
}

void CompileCache::Evict() const {
  struct Entry {
    fs::file_time_type used;
    uint64_t size;
    fs::path path;
  };
  std::vector<Entry> entries;
  uint64_t total = 0;
  std::error_code error;
  for (fs::directory_iterator file(folder_, error); !error && file != fs::directory_iterator();
       file.increment(error)) {
    std::error_code vanished;
    // This also finds what a worker left half written when it was killed.
    if (file->path().filename().native().find(kEnding) == std::string::npos) continue;
    const uint64_t size = file->file_size(vanished);
    if (vanished) continue;
    entries.push_back({file->last_write_time(vanished), size, file->path()});
    total += size;
  }
  if (total <= max_bytes_) return;
  std::ranges::sort(entries, {}, &Entry::used);
  for (auto entry = entries.begin(); total > max_bytes_; total -= (entry++)->size) {
    fs::remove(entry->path, error);
  }
}

}  // namespace acceld::worker
