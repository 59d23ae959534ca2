// A program's headers as files, for a compiler that resolves includes itself. Belongs to one
// thread.
//
// Their names are relative to the source's folder, and may begin with "../". So that folder lies as
// deep in a temporary one as those names climb.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "base/os/file.h"

namespace acceld::backend {

// The code, after a line that gives it its name in a compiler's messages, whatever its file is.
std::string NumberedCode(const v1::ProgramSource& source);

class HeaderFolder {
 public:
  static absl::StatusOr<HeaderFolder> Create(const v1::ProgramSource& source);

  // Writes `text` into the source's folder, and returns its path. From anywhere else, an include
  // with ".." would find other files first. `ending` is such as ".c".
  absl::StatusOr<std::string> WriteSource(std::string_view text, std::string_view ending);
  // For a compiler that puts the code in a folder of its own: text that includes what WriteSource
  // makes of `text`. Without headers it is just `text`.
  absl::StatusOr<std::string> Enclose(std::string_view text, std::string_view ending);
  // For a compiler that takes the code from memory: the path that it should assume.
  std::string SourcePath() const;

  // The source's folder, and the one that holds everything. They are empty while there is no file.
  const std::filesystem::path& base() const { return base_; }
  std::filesystem::path root() const { return folder_ ? folder_->path() : ""; }

  // The compiler's options that find them.
  std::vector<std::string> Options() const;
  // A compiler's messages, with the files' names as the program has them.
  std::string Tidy(std::string_view log) const;

 private:
  absl::Status MakeFolder(int depth);

  std::string source_name_;
  // Absent for a program without headers, which so needs no disk.
  std::optional<TempDir> folder_;
  std::filesystem::path base_;
  std::string source_path_;
};

}  // namespace acceld::backend
