#include "server/log/log.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "absl/base/no_destructor.h"
#include "absl/log/globals.h"
#include "absl/log/log.h"
#include "absl/log/log_entry.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "base/clock.h"
#include "base/text.h"
#include "server/log/throttle.h"

namespace acceld::log {
namespace {

constexpr size_t kMaxMessageBytes = 16 * kKiB;

// Those of the entry that this thread is writing. Abseil's entries have no place for them.
thread_local const Fields* current_fields = nullptr;

std::string FormatEntry(Format format, const absl::LogEntry& entry, Fields fields,
                        std::string_view message) {
  const std::string time =
      absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", entry.timestamp(), absl::UTCTimeZone());
  const std::string_view level = absl::LogSeverityName(entry.log_severity());
  if (format == Format::kJson) {
    std::string line =
        absl::StrCat(R"({"time":")", time, R"(","level":")", absl::AsciiStrToLower(level), "\"");
    for (const auto& [name, value] : fields)
      absl::StrAppend(&line, ",", JsonString(name, kMaxMessageBytes), ":",
                      JsonString(value, kMaxMessageBytes));
    return absl::StrCat(line, R"(,"message":)", JsonString(message, kMaxMessageBytes), "}\n");
  }
  // syslog's priorities. The journal adds the time.
  constexpr std::array kPriorities = {"<6>", "<4>", "<3>", "<2>"};
  std::string line = format == Format::kJournal
                         ? kPriorities.at(static_cast<size_t>(entry.log_severity()))
                         : absl::StrCat(time, " ", level, " ");
  if (fields.size() > 0)
    absl::StrAppend(&line, "[", absl::StrJoin(fields, " ", absl::PairFormatter("=")), "] ");
  return absl::StrCat(line, PrintableLine(message, kMaxMessageBytes), "\n");
}

class Sink final : public absl::LogSink {
 public:
  Sink(Format format, absl::LogSeverity least) : format_(format), least_(least) {}

  void Send(const absl::LogEntry& entry) override {
    if (entry.log_severity() < least_) return;
    // gRPC logs each handshake that fails, which anybody can cause.
    if (absl::StrContains(entry.source_filename(), "src/core/") &&
        entry.log_severity() < absl::LogSeverity::kFatal) {
      if (!grpc_entries_.Allow(MonotonicNow())) return;
      if (const uint64_t count = grpc_entries_.TakeLeftOut(MonotonicNow()); count > 0)
        Print(entry, {}, absl::StrCat("left ", count, " more of gRPC's entries out of the log"));
    }
    Print(entry, current_fields != nullptr ? *current_fields : Fields(), entry.text_message());
  }

 private:
  void Print(const absl::LogEntry& entry, Fields fields, std::string_view message) const {
    (void)std::fputs(FormatEntry(format_, entry, fields, message).c_str(), stderr);
  }

  Throttle grpc_entries_;
  const Format format_;
  const absl::LogSeverity least_;
};

}  // namespace

Format UsualFormat() {
  const char* stream = std::getenv("JOURNAL_STREAM");  // NOLINT(concurrency-mt-unsafe)
  struct stat file{};
  return stream != nullptr && fstat(STDERR_FILENO, &file) == 0 &&
                 absl::StrCat(file.st_dev, ":", file.st_ino) == stream
             ? Format::kJournal
             : Format::kText;
}

void Start(Format format, absl::LogSeverity least) {
  static absl::NoDestructor<Sink> sink(format, least);
  absl::AddLogSink(sink.get());
  // Abseil's own form of a fatal entry has the stack.
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
}

void Write(absl::LogSeverity severity, Fields fields, std::string_view message) {
  current_fields = &fields;
  LOG(LEVEL(severity)) << message;
  current_fields = nullptr;
}

}  // namespace acceld::log
