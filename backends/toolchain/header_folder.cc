#include "backends/toolchain/header_folder.h"

#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_replace.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::backend {

absl::StatusOr<HeaderFolder> HeaderFolder::Create(const v1::ProgramSource& source) {
  HeaderFolder result;
  if (source.headers().empty()) return result;
  ASSIGN_OR_RETURN(TempDir folder, TempDir::Create());
  for (const auto& [name, contents] : source.headers()) {
    const std::filesystem::path path = folder.path() / name;
    std::error_code ignored;
    std::filesystem::create_directories(path.parent_path(), ignored);
    if (const absl::Status written = WriteFile(path, contents); !written.ok()) {
      return InvalidArgument("header \"", name, "\": ", written.message());
    }
  }
  result.folder_.emplace(std::move(folder));
  return result;
}

std::vector<std::string> HeaderFolder::Options() const {
  if (!folder_) return {};
  return {"-I" + folder_->path().string()};
}

std::string HeaderFolder::Tidy(std::string_view log) const {
  if (!folder_) return std::string(log);
  return absl::StrReplaceAll(log, {{folder_->path().string() + "/", ""}});
}

}  // namespace acceld::backend
