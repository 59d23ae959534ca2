// A program's headers as files, for a compiler that resolves includes itself. Thread-safe.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "base/os/file.h"

namespace acceld::backend {

class HeaderFolder {
 public:
  static absl::StatusOr<HeaderFolder> Create(const v1::ProgramSource& source);

  // The compiler's options that find them.
  std::vector<std::string> Options() const;
  // A compiler's messages, with the headers' names as the program has them.
  std::string Tidy(std::string_view log) const;

 private:
  // Absent for a program without headers, which so needs no disk.
  std::optional<TempDir> folder_;
};

}  // namespace acceld::backend
