#include "client/cli/array_file.h"

#include <span>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "acceld/v1/device.pb.h"
#include "base/api/errors.h"
#include "base/os/file.h"
#include "base/status_macros.h"

namespace acceld::cli {
namespace {

// A zip file, which is what numpy.savez and torch.save write. The second is an empty one.
bool BeginsAsArchive(std::string_view contents) {
  return contents.starts_with("PK\3\4") || contents.starts_with("PK\5\6");
}

// Records and opaque bytes have whatever meaning the kernel gives them.
bool SuitsKernels(const NpyLayout& layout) {
  return layout.format != v1::NUMBER_FORMAT_UNSPECIFIED || layout.dtype.empty() ||
         absl::StrContains(layout.dtype, 'V');
}

absl::Status Interpret(const std::string& path, bool reinterpret, ArrayFile& file) {
  if (!reinterpret && (BeginsAsArchive(file.contents) || HasArchiveName(path))) {
    return InvalidArgument(
        "it is an archive, such as numpy.savez writes; save each array to a file of its own with "
        "numpy.save");
  }
  if (!BeginsAsNpy(file.contents) && !HasNpyName(path)) return absl::OkStatus();
  ASSIGN_OR_RETURN(NpyLayout layout, NpyLayout::Parse(file.contents));
  if (!reinterpret && !SuitsKernels(layout)) {
    return InvalidArgument("its dtype '", layout.dtype,
                           "' is not a number that kernels have; convert it with astype, or pass "
                           "it as in@bytes:FILE");
  }
  layout.ToKernelOrder(std::span(file.contents).subspan(layout.header_size));
  file.layout = std::move(layout);
  return absl::OkStatus();
}

}  // namespace

bool HasNpyName(std::string_view path) { return absl::EndsWithIgnoreCase(path, ".npy"); }
bool HasArchiveName(std::string_view path) { return absl::EndsWithIgnoreCase(path, ".npz"); }

absl::StatusOr<ArrayFile> ArrayFile::Read(const std::string& path, bool reinterpret) {
  ArrayFile file;
  ASSIGN_OR_RETURN(file.contents, ReadFile(path));
  RETURN_IF_ERROR(WithContext(Interpret(path, reinterpret, file), path));
  return file;
}

}  // namespace acceld::cli
