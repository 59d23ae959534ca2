#include "server/core/process/link.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/timerfd.h>
#include <sys/types.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <optional>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "base/clock.h"
#include "base/os/spin.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/core/process/variables.h"
#include "server/protocol/control.h"
#include "server/protocol/scratch.h"

namespace acceld::worker {
namespace {

// A program's description must also fit a client's 4 MiB limit.
constexpr size_t kMaxControlReplyBytes = 4 * kMiB - kKiB;
// Enough for a failed assert, and short enough for an error message.
constexpr size_t kQuotedOutputBytes = 700;
// How long a busy ring may keep the thread from its descriptors.
constexpr absl::Duration kPollInterval = absl::Microseconds(500);
constexpr absl::Duration kSampleInterval = absl::Milliseconds(100);
// Each wake costs an idle daemon about 0.1 ms.
constexpr absl::Duration kIdleSampleInterval = absl::Seconds(1);
// A worker that has closed its sockets is about to exit, and its own status says more than ours.
constexpr absl::Duration kExitGrace = absl::Milliseconds(200);

absl::Status ParseError(std::string_view bytes) {
  v1::Error error;
  return error.ParseFromString(bytes) ? FromProto(error) : Internal("an unreadable error");
}

template <typename Message>
absl::Status DecodeAs(std::string_view body, bool with_error, std::vector<Reply>& replies) {
  const auto message = ReadAt<Message>(body, 0);
  if (!message) return absl::DataLossError("a reply is too short");
  replies.push_back(
      {*message, with_error ? ParseError(body.substr(sizeof(Message))) : absl::OkStatus()});
  return absl::OkStatus();
}

absl::Status Misbehaved(const absl::Status& fault) {
  return DeviceLost("the worker broke its protocol: ", fault.message());
}

// Ends the worker, and returns its wait status. `verdict` is OK if it seems to be ending by itself.
int Dispose(Process& process, const absl::Status& verdict, absl::Duration patience,
            Listener& listener) {
  constexpr absl::Duration kStuckInterval = absl::Milliseconds(100);
  process.Kill(verdict.ok() ? kExitGrace : absl::ZeroDuration());
  auto wait_status = process.TryReap(patience);
  while (
      !wait_status &&
      listener.OnStuck(verdict.ok() ? DeviceLost("the worker is stuck on its way out") : verdict)) {
    wait_status = process.TryReap(kStuckInterval);
  }
  process.Abandon();
  return wait_status.value_or(SIGKILL);
}

}  // namespace

struct Link::Endpoints {
  SharedMemory rings;
  SharedMemory staging;
  Fd mappable;
  Fd control;
  Fd doorbell;
  Fd output;
  Waker waker;
  Fd ticker;
};

Link::Link(Endpoints endpoints)
    : channel_(std::move(endpoints.rings), std::move(endpoints.doorbell),
               RingChannel::Side::kCreator, sizeof(wire::ReadResult) + wire::kMaxInlineBytes),
      staging_(std::make_shared<SharedMemory>(std::move(endpoints.staging))),
      mappable_(std::move(endpoints.mappable)),
      control_(std::move(endpoints.control)),
      output_(std::move(endpoints.output)),
      waker_(std::move(endpoints.waker)),
      ticker_(std::move(endpoints.ticker)) {}

absl::StatusOr<std::shared_ptr<Link>> Link::Start(const std::string& program,
                                                  const ControlRequest::Open& open,
                                                  absl::Duration patience,
                                                  std::unique_ptr<Listener> listener,
                                                  ThreadGroup& threads) {
  ASSIGN_OR_RETURN(auto rings, SharedMemory::Create("acceld-rings", RingChannel::kMemorySize));
  ASSIGN_OR_RETURN(auto staging, SharedMemory::Create("acceld-staging", wire::kStagingBytes));
  ASSIGN_OR_RETURN(Fd mappable, SparseMemory("acceld-mappable"));
  ASSIGN_OR_RETURN(auto control, PacketSocketPair());
  ASSIGN_OR_RETURN(auto doorbell, PacketSocketPair());
  ASSIGN_OR_RETURN(Pipe output, Pipe::Create());
  ASSIGN_OR_RETURN(Waker waker, Waker::Create());
  Fd ticker;
  if (open.driver().has_sandbox()) {
    ticker = Fd(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC));
    if (!ticker.valid()) return absl::ErrnoToStatus(errno, "cannot make a timer");
  }
  fcntl(output.read.get(), F_SETFL, O_NONBLOCK);
  fcntl(control.first.get(), F_SETFL, O_NONBLOCK);

  // In the order of control.h, after the one for both standard output and error.
  std::vector<Fd> child;
  child.push_back(std::move(output.write));
  child.push_back(std::move(control.second));
  child.emplace_back(fcntl(rings.fd(), F_DUPFD_CLOEXEC, 0));
  child.push_back(std::move(doorbell.second));
  child.emplace_back(fcntl(staging.fd(), F_DUPFD_CLOEXEC, 0));
  child.emplace_back(fcntl(mappable.get(), F_DUPFD_CLOEXEC, 0));

  const std::shared_ptr<Link> link(new Link(
      {std::move(rings), std::move(staging), std::move(mappable), std::move(control.first),
       std::move(doorbell.first), std::move(output.read), std::move(waker), std::move(ticker)}));
  ControlRequest request;
  *request.mutable_open() = open;
  RETURN_IF_ERROR(link->SendControl(request));
  // The worker dies with the thread that spawned it, so that must be the one that reaps it.
  RETURN_IF_ERROR(
      threads.Start([link, program, patience, driver = open.driver(), child = std::move(child),
                     listener = std::move(listener)]() mutable {
        link->Run(program, driver, patience, std::move(child), *listener);
      }));
  return link;
}

void Link::Send(std::string_view messages) {
  Rouse();
  const absl::MutexLock lock(mutex_);
  const bool was_clear = channel_.backlog() == 0;
  channel_.Send(messages);
  backlog_.store(channel_.backlog());
  // The worker's signal that there is room may have come before the backlog could be seen.
  if (was_clear && channel_.backlog() > 0) waker_.Wake();
}

absl::Status Link::SendControl(const ControlRequest& request, int attachment) {
  Rouse();
  return worker::SendControl(control_.get(), request, attachment);
}

void Link::AllowMemory(uint64_t bytes) {
  uint64_t before = allowed_bytes_.load();
  while (before < bytes && !allowed_bytes_.compare_exchange_weak(before, bytes)) {
  }
  if (before == 0) SampleAfter(kSampleInterval);
}

void Link::SampleAfter(absl::Duration delay) const {
  const itimerspec once{.it_value = absl::ToTimespec(delay)};
  if (ticker_.valid()) timerfd_settime(ticker_.get(), 0, &once, nullptr);
}

absl::Status Link::Sample(ResourceGuard& guard) {
  const absl::Status within = guard.Check(allowed_bytes_);
  overstepped_ = !within.ok();
  RETURN_IF_ERROR(within);
  SampleAfter(guard.idle() ? kIdleSampleInterval : kSampleInterval);
  dozing_ = guard.idle();
  return absl::OkStatus();
}

void Link::Rouse() {
  if (dozing_.load(std::memory_order_relaxed) && dozing_.exchange(false))
    SampleAfter(kSampleInterval);
}

void Link::Kill(absl::Status cause) {
  const absl::MutexLock lock(mutex_);
  kill_cause_.Update(std::move(cause));
  waker_.Wake();
}

bool Link::Poll() {
  const absl::MutexLock lock(receive_mutex_);
  if (listener_ == nullptr) return false;
  const auto active = Exchange();
  if (active.ok()) return *active;
  listener_ = nullptr;
  Kill(Misbehaved(active.status()));
  return false;
}

void Link::EndPolling() {
  pollers_.fetch_sub(1);
  waker_.Wake();
}

void Link::Run(const std::string& program, const DriverConfig& driver, absl::Duration patience,
               std::vector<Fd> child_descriptors, Listener& listener) {
  std::vector<int> numbers = {child_descriptors[0].get()};
  for (const Fd& fd : child_descriptors) numbers.push_back(fd.get());
  std::optional<Scratch> scratch(std::in_place);
  const bool sandboxed = driver.has_sandbox();
  const SpawnOptions options{.environment =
                                 WorkerVariables(sandboxed, scratch->Variables(sandboxed))};
  auto process = Process::Spawn({program}, numbers, options);
  child_descriptors.clear();
  if (!process.ok()) {
    listener.OnExit(DeviceLost(process.status().message()));
    return;
  }
  pid_ = process->pid();
  ResourceGuard guard(process->pid(), scratch->paths(), driver.sandbox().starts_programs());
  const absl::Status verdict = Serve(*process, guard, listener);
  const int wait_status = Dispose(*process, verdict, patience, listener);
  scratch.reset();
  const absl::Status lost = StopReceiving(/*drain=*/verdict.ok());
  DrainOutput();
  if (!verdict.ok()) {
    listener.OnExit(verdict);
    return;
  }
  const std::string said(absl::StripAsciiWhitespace(printed_.Peek(kQuotedOutputBytes)));
  listener.OnExit(DeviceLost(lost.ok() ? "the worker " + DescribeExit(wait_status) : lost.message(),
                             said.empty() ? "" : "; its last output: ", said));
}

absl::Status Link::StopReceiving(bool drain) {
  // Results that it reported before it died are still good. The bound is a ring's worth.
  for (int i = 0; drain && i < 64 && Poll(); ++i) {
  }
  const absl::MutexLock lock(receive_mutex_);
  listener_ = nullptr;
  finished_ = true;
  return lost_;
}

absl::Status Link::Serve(const Process& process, ResourceGuard& guard, Listener& listener) {
  using Until = RingChannel::Until;
  {
    const absl::MutexLock lock(receive_mutex_);
    listener_ = &listener;
  }
  std::array<pollfd, 5> watched = {{{waker_.fd(), POLLIN},
                                    {control_.get(), POLLIN},
                                    {output_.get(), POLLIN},
                                    {process.exit_fd(), POLLIN},
                                    {ticker_.get(), POLLIN}}};
  auto& [woken, control, output, exited, ticked] = watched;
  SpinWindow spin;
  absl::Time next_poll = absl::InfinitePast();
  while (!said_lost_) {
    const bool relieved = pollers_.load() > 0;
    const bool active = !relieved && Poll();
    if (active) spin.Renew();
    if (relieved) spin.Close();
    const bool busy = active || spin.Continue();
    if (busy && MonotonicNow() < next_poll) continue;
    const Until idle = relieved ? Until::kOthers : Until::kInput;
    const bool open = channel_.Sleep(watched, busy ? Until::kNow : idle);
    next_poll = MonotonicNow() + kPollInterval;

    if (woken.revents != 0) RETURN_IF_ERROR(TakeWake());
    if (ticked.revents != 0) RETURN_IF_ERROR(Sample(guard));
    if (output.revents != 0 && !ReadOutput()) output.fd = -1;
    if (control.revents != 0) {
      const absl::Status heard = HearControl(listener);
      if (absl::IsOutOfRange(heard)) break;
      RETURN_IF_ERROR(heard);
    }
    if (!open || exited.revents != 0) break;
  }
  return absl::OkStatus();
}

absl::Status Link::TakeWake() {
  waker_.Clear();
  const absl::MutexLock lock(mutex_);
  return kill_cause_;
}

absl::Status Link::HearControl(Listener& listener) {
  ControlReply reply;
  absl::Status status = ReceiveReply(control_.get(), reply, kMaxControlReplyBytes);
  if (absl::IsOutOfRange(status)) return status;
  DrainOutput();
  if (status.ok()) status = listener.OnControl(reply);
  return status.ok() ? status : Misbehaved(status);
}

absl::StatusOr<bool> Link::Exchange() {
  bool flushed = false;
  if (backlog() > 0) {
    const absl::MutexLock lock(mutex_);
    flushed = channel_.Flush();
    backlog_.store(channel_.backlog(), std::memory_order_relaxed);
  }
  replies_.clear();
  ASSIGN_OR_RETURN(const bool received,
                   channel_.Receive([this](uint32_t type, std::string_view body) {
                     receive_mutex_.AssertHeld();
                     return Decode(type, body);
                   }));
  if (flushed || !replies_.empty()) RETURN_IF_ERROR(listener_->OnReplies(replies_));
  return flushed || received;
}

absl::Status Link::Decode(uint32_t type, std::string_view body) {
  const auto kind = static_cast<wire::Type>(std::min<uint32_t>(type, UINT8_MAX));
  if (kind != wire::Type::kReadResult && body.size() > wire::kMaxReplyBytes)
    return absl::DataLossError("a reply is too long");
  switch (kind) {
    case wire::Type::kReadResult:
      RETURN_IF_ERROR(DecodeAs<wire::ReadResult>(body, false, replies_));
      replies_.back().data = body.substr(sizeof(wire::ReadResult));
      return absl::OkStatus();
    case wire::Type::kProgress:
      return DecodeAs<wire::Progress>(body, false, replies_);
    case wire::Type::kTimed:
      return DecodeAs<wire::Timed>(body, false, replies_);
    case wire::Type::kFailed:
      return DecodeAs<wire::Failed>(body, true, replies_);
    case wire::Type::kAllocated:
      return DecodeAs<wire::Allocated>(body, false, replies_);
    case wire::Type::kAllocationFailed:
      return DecodeAs<wire::AllocationFailed>(body, true, replies_);
    case wire::Type::kMemory:
      return DecodeAs<wire::Memory>(body, false, replies_);
    case wire::Type::kLost:
      lost_.Update(ParseError(body.substr(std::min(body.size(), sizeof(wire::Lost)))));
      said_lost_ = true;
      waker_.Wake();
      return absl::OkStatus();
    default:
      return absl::DataLossError(absl::StrCat("a reply has the unknown type ", type));
  }
}

bool Link::ReadOutput() {
  std::array<char, 16384> chunk;
  const ssize_t size = read(output_.get(), chunk.data(), chunk.size());
  if (size <= 0) return size < 0 && (errno == EAGAIN || errno == EINTR);
  const std::string_view text(chunk.data(), size);
  VLOG(1) << "worker " << pid() << ": " << PrintableLine(text, chunk.size());
  printed_.Append(text);
  return true;
}

void Link::DrainOutput() {
  // More than a pipe holds, but a kernel may be printing for ever.
  for (int i = 0; i < 64 && WaitReadable(output_.get(), absl::InfinitePast()) && ReadOutput();
       ++i) {
  }
}

}  // namespace acceld::worker
