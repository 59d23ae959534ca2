#include "client/cli/trace.h"

#include <csignal>
#include <cstdint>
#include <iostream>
#include <map>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "acceld/v1/timing.pb.h"
#include "base/api/errors.h"
#include "base/clock.h"
#include "base/os/output_file.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "client/cli/run_arguments.h"

namespace acceld::cli {
namespace {

volatile std::sig_atomic_t interrupted = 0;

std::string Quote(std::string_view text) { return JsonString(text, kKiB); }

double Microseconds(int64_t nanos) { return static_cast<double>(nanos) / 1000; }

// Shows each device as a process, and each queue as one of its threads. The file is not touched
// before Finish.
class TraceFile {
 public:
  TraceFile(std::string path, OutputFile file) : path_(std::move(path)), file_(std::move(file)) {}

  void Add(const v1::TraceSessionResponse& response) {
    if (session_ == 0) {
      session_ = response.session();
      std::cerr << "accelctl: tracing session " << session_ << '\n';
      absl::StrAppend(&text_, R"({"displayTimeUnit":"ns","otherData":{"session":)",
                      Quote(response.name()), R"(},"traceEvents":[)");
    }
    for (const v1::TraceEvent& event : response.events()) Add(event);
    dropped_ += response.dropped_events();
    // Finish reports an error.
    file_.Write(std::exchange(text_, {})).IgnoreError();
  }

  absl::Status Finish() {
    if (session_ == 0) return UnknownObject("no such session was opened, so nothing was written");
    RETURN_IF_ERROR(file_.Write("\n]}\n"));
    RETURN_IF_ERROR(file_.Commit());
    std::cerr << "accelctl: wrote " << operations_ << " operations to " << path_
              << (dropped_ > 0 ? absl::StrCat("; ", dropped_, " came too fast, and are missing")
                               : "")
              << '\n';
    return absl::OkStatus();
  }

 private:
  void Write(std::string_view fields) {
    absl::StrAppend(&text_, std::exchange(empty_, false) ? "\n{" : ",\n{", fields, "}");
  }

  // The fields that put an event on its queue's track.
  std::string PlaceOf(const v1::TraceEvent& event) {
    const uint64_t timeline = event.point().timeline();
    // The format's ids have 32 bits, and a process must not share one with a thread.
    const auto [device, new_device] = devices_.try_emplace(event.device(), ids_ + 1);
    ids_ += new_device;
    const auto [queue, new_queue] = queues_.try_emplace({event.device(), timeline}, ids_ + 1);
    ids_ += new_queue;
    std::string place = absl::StrCat(R"("pid":)", device->second, R"(,"tid":)", queue->second);
    const auto label = [&](std::string_view kind, std::string_view name) {
      Write(absl::StrFormat(R"("ph":"M","name":"%s_name",%s,"args":{"name":%s})", kind, place,
                            Quote(name)));
    };
    if (new_device) label("process", event.device());
    if (new_queue) label("thread", timeline == 0 ? "transfers" : absl::StrCat("queue ", timeline));
    return place;
  }

  void Add(const v1::TraceEvent& event) {
    const int64_t start =
        event.has_timing() ? event.timing().start_nanos() : event.accepted_nanos();
    // What has no timing is a mark where the daemon accepted it.
    const std::string shape =
        event.has_timing() ? absl::StrFormat(R"("ph":"X","dur":%.3f)",
                                             Microseconds(event.timing().end_nanos() - start))
                           : R"("ph":"i","s":"t")";
    const std::string detail =
        event.error().empty()
            ? absl::StrFormat(R"("queued_us":%.3f)", Microseconds(start - event.accepted_nanos()))
            : R"("error":)" + Quote(event.error());
    const std::string place = PlaceOf(event);
    Write(absl::StrFormat(R"(%s,"ts":%.3f,"name":%s,"cat":%s,%s,"args":{"value":%d,%s})", shape,
                          Microseconds(start),
                          Quote(event.kernel().empty() ? event.command() : event.kernel()),
                          Quote(event.command()), place, event.point().value(), detail));
    ++operations_;
  }

  const std::string path_;
  OutputFile file_;
  // Not written yet.
  std::string text_;
  bool empty_ = true;
  std::map<std::string, int> devices_;
  std::map<std::pair<std::string, uint64_t>, int> queues_;
  int ids_ = 0;
  uint64_t session_ = 0;
  uint64_t operations_ = 0;
  uint64_t dropped_ = 0;
};

}  // namespace

absl::Status Trace(const Client& client, const TraceOptions& options) {
  ASSIGN_OR_RETURN(const absl::Duration duration, ParseTime(options.duration));
  ASSIGN_OR_RETURN(OutputFile output, OutputFile::Create(options.output));
  v1::TraceSessionRequest request;
  if (uint64_t id = 0; absl::SimpleAtoi(options.session, &id)) {
    request.set_id(id);
  } else if (!options.session.empty()) {
    request.set_name(options.session);
  }
  TraceFile file(options.output, std::move(output));
  ASSIGN_OR_RETURN(auto watch,
                   client.TraceSession(request, [&](const auto& response) { file.Add(response); }));
  for (const int number : {SIGINT, SIGTERM})
    (void)std::signal(number, [](int) { interrupted = 1; });
  std::cerr << "accelctl: watching; Ctrl-C ends the trace\n";
  const absl::Time end = MonotonicNow() + duration;
  std::optional<absl::Status> outcome;
  while (!outcome && interrupted == 0 && MonotonicNow() < end)
    outcome = watch->AwaitEnd(absl::Milliseconds(50));
  watch = nullptr;
  // What has come is worth keeping, however it ended.
  const absl::Status written = file.Finish();
  return outcome && !outcome->ok() ? *outcome : written;
}

}  // namespace acceld::cli
