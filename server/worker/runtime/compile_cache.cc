#include "server/worker/runtime/compile_cache.h"

#include "absl/strings/str_cat.h"
#include "base/crypto.h"
#include "base/version.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "server/worker/control.pb.h"

namespace acceld::worker {

std::string CompileCache::Key(std::string_view compiler_identity, const v1::ProgramSource& source) {
  std::string input = absl::StrCat(kVersion, Sha256(compiler_identity));
  {
    google::protobuf::io::StringOutputStream sink(&input);
    google::protobuf::io::CodedOutputStream coded(&sink);
    coded.SetSerializationDeterministic(true);  // Sorts the maps.
    source.SerializeToCodedStream(&coded);
  }
  return Sha256(input);
}

std::optional<backend::Binary> CompileCache::Find(const std::string& key) const {
  const auto file = files_.Find(key);
  if (!file) return std::nullopt;
  std::string bytes(file->size, '\0');
  CachedBinary entry;
  if (!file->Read(0, bytes) || !entry.ParseFromString(bytes)) return std::nullopt;
  return backend::Binary{
      entry.code(), entry.log(), {entry.symbols().begin(), entry.symbols().end()}};
}

void CompileCache::Store(const std::string& key, const backend::Binary& binary) const {
  CachedBinary entry;
  entry.set_code(binary.code);
  entry.set_log(binary.log);
  entry.mutable_symbols()->Assign(binary.symbols.begin(), binary.symbols.end());
  const std::string bytes = entry.SerializeAsString();
  FileCache::Writer writer(files_, key, bytes.size());
  writer.Append(bytes);
  writer.Commit();
}

}  // namespace acceld::worker
