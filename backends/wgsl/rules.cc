#include "backends/wgsl/rules.h"

#include <cstdint>
#include <map>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "acceld/v1/device.pb.h"
#include "backends/images.h"
#include "backends/wgsl/mover_text.h"
#include "base/api/errors.h"
#include "utf8_validity.h"

namespace acceld::backend::wgsl {

absl::StatusOr<Binary> ApplyDefines(const v1::ProgramSource& source) {
  if (!source.options().empty())
    return InvalidArgument("unknown option \"", source.options(0), "\"; WGSL has none");
  if (!source.headers().empty()) return InvalidArgument("WGSL cannot include headers");
  // At the end, so that the lines keep their numbers. The order of declarations does not matter.
  Binary binary{.code = source.code()};
  for (const auto& [name, value] : source.defines())
    absl::StrAppend(&binary.code, "\nconst ", name, " = ", value, ";");
  return binary;
}

absl::Status CheckIsText(std::string_view name, std::string_view code) {
  if (utf8_range::IsStructurallyValid(code)) return absl::OkStatus();
  return CompileFailed(name, "error: it is not text in UTF-8");
}

v1::ProgramSource MoverSource() {
  v1::ProgramSource source;
  source.set_format(v1::KERNEL_FORMAT_WGSL);
  source.set_name("move_bytes.wgsl");
  source.set_code(kMoverText);
  return source;
}

absl::Status CheckImages(const v1::Kernel& declared, const Dispatch& dispatch) {
  std::map<std::pair<const Buffer*, uint32_t>, std::tuple<bool, bool, bool>> uses;
  for (int i = 0; const auto& [image, access] : dispatch.images) {
    const v1::Binding& binding = declared.bindings(i++);
    const std::tuple use(IsStorageImage(binding), binding.read_only(),
                         binding.image().write_only());
    for (uint32_t level = access.level; level < access.level + access.levels; ++level) {
      if (uses.try_emplace({image, level}, use).first->second == use) continue;
      return Unsupported("\"", binding.name(), "\" is given level ", level,
                         " of an image that another binding uses in another way, which WebGPU does "
                         "not allow");
    }
  }
  return absl::OkStatus();
}

bool ReadsWrittenBuffer(const v1::Kernel& declared, const Dispatch& dispatch, size_t index) {
  const bool is_grid = index == dispatch.bindings.size();
  if (!is_grid && !declared.bindings(static_cast<int>(index)).read_only()) return false;
  const Buffer* buffer = is_grid ? dispatch.indirect_grid.buffer : dispatch.bindings[index].buffer;
  for (size_t i = 0; const v1::Binding& binding : declared.bindings()) {
    if (dispatch.bindings[i++].buffer == buffer && !binding.read_only()) return true;
  }
  return false;
}

}  // namespace acceld::backend::wgsl
