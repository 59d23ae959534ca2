#include "server/core/process/resource_guard.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <set>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/api/errors.h"
#include "base/os/file.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::worker {
namespace {

constexpr uint64_t kMaxProcesses = 64;
constexpr uint64_t kMaxThreads = 4096;
constexpr uint64_t kMaxFiles = 65536;
// Each level of folders takes one of the daemon's descriptors to look at.
constexpr uint64_t kMaxPathBytes = 512;
// A driver's own threads take less.
constexpr absl::Duration kIdleProcessorTime = absl::Milliseconds(5);

struct Usage {
  uint64_t threads = 0;
  uint64_t resident_bytes = 0;
  // It has forked and not yet started a program, so it still shares its parent's pages.
  bool is_copy = false;
};

Usage UsageOf(pid_t pid) {
  // The fields of proc_pid_stat(5) after the name, which are numbered from 3.
  constexpr int kFlags = 6;
  constexpr int kThreads = 17;
  constexpr int kResidentPages = 21;
  constexpr uint64_t kForkedWithoutExec = 0x40;
  const std::string line = ReadFile(absl::StrCat("/proc/", pid, "/stat")).value_or("");
  const std::vector<std::string> fields =
      absl::StrSplit(line.substr(line.rfind(')') + 1), ' ', absl::SkipEmpty());
  if (fields.size() <= kResidentPages) return {};
  const auto number = [&](int field) {
    uint64_t value = 0;
    return absl::SimpleAtoi(fields[field], &value) ? value : 0;
  };
  return {.threads = number(kThreads),
          .resident_bytes = number(kResidentPages) * getpagesize(),
          .is_copy = (number(kFlags) & kForkedWithoutExec) != 0};
}

// Calls `visit` with each entry until it returns false. Entries come and go meanwhile.
template <typename Iterator = std::filesystem::directory_iterator, typename Visitor>
void Visit(const std::filesystem::path& folder, Visitor visit) {
  std::error_code error;
  for (Iterator entry(folder, error); !error && entry != Iterator() && visit(entry->path());) {
    entry.increment(error);
  }
}

std::vector<pid_t> OthersInGroup(pid_t leader) {
  std::vector<pid_t> members;
  Visit("/proc", [&](const std::filesystem::path& path) {
    pid_t pid = 0;
    if (absl::SimpleAtoi(path.filename().native(), &pid) && pid != leader && getpgid(pid) == leader)
      members.push_back(pid);
    return true;
  });
  return members;
}

absl::Status CheckCount(uint64_t count, uint64_t limit, std::string_view things) {
  if (count <= limit) return absl::OkStatus();
  return DeviceLost("it had more than the limit of ", limit, " ", things);
}

absl::Status CheckBytes(uint64_t bytes, uint64_t limit, std::string_view kind) {
  if (bytes <= limit) return absl::OkStatus();
  return DeviceLost("it took ", FormatSize(bytes), " of ", kind,
                    ", and the device's buffers and --max_worker_memory allow ", FormatSize(limit));
}

// Those in `scratch`, and those without a name that the processes have open.
absl::Status CheckFiles(const std::vector<std::filesystem::path>& scratch,
                        const std::vector<pid_t>& processes, uint64_t max_bytes) {
  constexpr uint64_t kBlockBytes = 512;
  std::set<std::pair<dev_t, ino_t>> seen;
  uint64_t bytes = 0;
  const auto count = [&](const std::filesystem::path& path, bool even_if_named) {
    struct stat file{};
    if (stat(path.c_str(), &file) == 0 && (even_if_named || file.st_nlink == 0) &&
        seen.emplace(file.st_dev, file.st_ino).second) {
      bytes += file.st_blocks * kBlockBytes;
    }
    return seen.size() <= kMaxFiles;
  };
  for (const std::filesystem::path& folder : scratch) {
    size_t path_bytes = 0;
    Visit<std::filesystem::recursive_directory_iterator>(folder, [&](const auto& path) {
      path_bytes = path.native().size() - folder.native().size();
      return path_bytes <= kMaxPathBytes && count(path, true);
    });
    RETURN_IF_ERROR(CheckCount(path_bytes, kMaxPathBytes, "bytes in a file's path"));
  }
  for (const pid_t pid : processes) {
    Visit(absl::StrCat("/proc/", pid, "/fd"), [&](const auto& path) { return count(path, false); });
  }
  RETURN_IF_ERROR(CheckCount(seen.size(), kMaxFiles, "files"));
  return CheckBytes(bytes, max_bytes, "files");
}

}  // namespace

uint64_t ResidentBytes(pid_t process) { return UsageOf(process).resident_bytes; }

absl::Duration ResourceGuard::ProcessorTime() {
  clockid_t clock{};
  timespec used{};
  if (clock_getcpuclockid(worker_, &clock) != 0 || clock_gettime(clock, &used) != 0)
    return absl::InfiniteDuration();
  const absl::Duration before = std::exchange(processor_time_, absl::DurationFromTimespec(used));
  return processor_time_ - before;
}

absl::Status ResourceGuard::Check(uint64_t max_bytes) {
  return WithContext(CheckLimits(max_bytes), absl::StrCat("the ", role_, " was ended"));
}

absl::Status ResourceGuard::CheckLimits(uint64_t max_bytes) {
  const absl::Duration used = ProcessorTime();
  idle_ = used == absl::ZeroDuration() && !had_children_;
  // The limit may have fallen.
  if (idle_) return CheckBytes(resident_bytes_, max_bytes, "memory");
  std::vector<pid_t> processes = starts_programs_ ? OthersInGroup(worker_) : std::vector<pid_t>();
  had_children_ = !processes.empty();
  idle_ = used < kIdleProcessorTime && !had_children_;
  processes.push_back(worker_);
  RETURN_IF_ERROR(CheckCount(processes.size(), kMaxProcesses, "processes"));

  const uint64_t shared = UsageOf(worker_).resident_bytes;
  uint64_t threads = 0;
  resident_bytes_ = 0;
  for (const pid_t pid : processes) {
    const Usage usage = UsageOf(pid);
    threads += usage.threads;
    resident_bytes_ +=
        usage.resident_bytes - (usage.is_copy ? std::min(shared, usage.resident_bytes) : 0);
  }
  RETURN_IF_ERROR(CheckCount(threads, kMaxThreads, "threads"));
  RETURN_IF_ERROR(CheckBytes(resident_bytes_, max_bytes, "memory"));
  return starts_programs_ ? CheckFiles(scratch_, processes, max_bytes) : absl::OkStatus();
}

}  // namespace acceld::worker
