#include "server/core/cache/compile_cache.h"

#include "absl/strings/str_cat.h"
#include "acceld/v1/tensor.pb.h"
#include "base/crypto.h"
#include "base/version.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"

namespace acceld::core {
namespace {

// One entry serves all sizes, as its kernels do.
v1::TensorProgram StructureOf(v1::TensorProgram program) {
  for (v1::TensorNode& node : *program.mutable_nodes()) {
    node.clear_shape();
    node.clear_starts();
    node.clear_steps();
    node.clear_value();
    node.clear_integer();
  }
  return program;
}

}  // namespace

std::string CompileCache::Key(const v1::Device& device, const v1::ProgramSource& source) {
  std::string input = Sha256(absl::StrCat(kVersion, " ", device.backend(), " ",
                                          device.architecture(), " ", device.model()));
  {
    google::protobuf::io::StringOutputStream sink(&input);
    google::protobuf::io::CodedOutputStream coded(&sink);
    coded.SetSerializationDeterministic(true);  // Sorts the maps.
    if (source.has_tensor_program()) {
      StructureOf(source.tensor_program()).SerializeToCodedStream(&coded);
    } else {
      source.SerializeToCodedStream(&coded);
    }
  }
  return Sha256(input);
}

std::string CompileCache::Find(const std::string& key) const {
  const auto file = files_.Find(key);
  if (!file) return "";
  std::string binary(file->size, '\0');
  if (!file->Read(0, binary)) return "";
  return binary;
}

void CompileCache::Store(const std::string& key, std::string_view binary) const {
  FileCache::Writer writer(files_, key, binary.size());
  writer.Append(binary);
  writer.Commit();
}

}  // namespace acceld::core
