// Writes a file so that readers see the old one or the whole new one, and an interruption leaves
// nothing behind. An OutputFile belongs to one thread.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/os/file.h"

namespace acceld {

struct OutputOptions {
  // What becomes of something that is at the path already.
  enum class Existing : uint8_t {
    // Links are followed. A file keeps its permissions, and its owner if this user may give it.
    // A device, a pipe or an open descriptor, such as /dev/stdout, is written directly.
    kUpdate,
    kDiscard,
    kRefuse,
  };

  Existing existing = Existing::kUpdate;
  // Of a new file, before the umask.
  mode_t mode = 0666;
  // Whether Commit waits for the disk, so that a power cut leaves a whole file too.
  bool durable = true;
};

// Ends the name that a new file has for a moment, or all along on a file system without O_TMPFILE.
// While there is such a name, a signal that would end the process first removes it.
inline constexpr std::string_view kPartialEnding = ".partial";

class OutputFile {
 public:
  // Changes nothing at `path` yet, so it also tells early whether that can be written.
  static absl::StatusOr<OutputFile> Create(const std::filesystem::path& path,
                                           const OutputOptions& options = {});
  OutputFile(OutputFile&&) noexcept;
  OutputFile& operator=(OutputFile&&) noexcept;
  // Without Commit, discards what was written.
  ~OutputFile();

  // Whether writes go straight to a device or a pipe.
  bool is_direct() const { return direct_; }
  // After an error, Commit fails too.
  absl::Status Write(std::string_view data);
  absl::Status Commit();

 private:
  class PartialName;

  OutputFile(std::filesystem::path path, const OutputOptions& options);

  absl::Status Open();
  absl::Status OpenDirectly();
  absl::Status PutInPlace();
  // From errno.
  absl::Status Error() const;

  // As the caller gave it, and at the end of its links.
  std::filesystem::path path_;
  std::filesystem::path target_;
  OutputOptions options_;
  bool direct_ = false;
  Fd file_;
  std::unique_ptr<PartialName> partial_;
  absl::Status status_;
};

// Create, Write and Commit.
absl::Status ReplaceFile(const std::filesystem::path& path, std::string_view data,
                         const OutputOptions& options = {});

}  // namespace acceld
