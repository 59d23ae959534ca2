#include "backends/attached/connection.h"

#include <sys/socket.h>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <utility>

#include "base/api/errors.h"
#include "base/clock.h"
#include "base/ipc/socket.h"
#include "base/status_macros.h"

namespace acceld::backend::attached {
namespace {

constexpr size_t kMaxErrorBytes = 2 * kKiB;
constexpr uint64_t kSignalsAhead = 2;

absl::Status Misbehaved(std::string_view what) {
  return DeviceLost("the agent has broken the protocol: ", what);
}

}  // namespace

absl::Status Answer::status(uint64_t wanted_bytes) const {
  if (outcome == agent::Outcome::kDone) return absl::OkStatus();
  if (outcome == agent::Outcome::kNoMemory) return DriverOutOfMemory(wanted_bytes, 0);
  const std::string text = Printable(bytes, kMaxErrorBytes);
  return outcome == agent::Outcome::kInvalid ? InvalidArgument(text) : Unsupported(text);
}

Connection::Connection(Fd socket)
    : socket_(std::move(socket)), receiver_([this] { ReceiveUntilLost(); }) {}

Connection::~Connection() {
  shutdown(socket_.get(), SHUT_RDWR);
  receiver_.join();
}

void Connection::Flush() {
  const absl::MutexLock lock(sending_);
  Send();
}

void Connection::Send() {
  {
    const absl::MutexLock lock(mutex_);
    if (const uint64_t id = std::exchange(unsent_signal_, 0); id != 0) {
      awaited_.push_back({.id = id, .requests = unsent_requests_});
      requests_ahead_ += unsent_requests_;
      ++signals_ahead_;
      AppendFields(unsent_, agent::Request::kSignal, id);
    }
  }
  // If the agent has gone, the daemon ends this worker with the cause.
  if (!unsent_.empty()) SendSized(socket_.get(), unsent_).IgnoreError();
  unsent_.clear();
  unsent_requests_ = 0;
}

bool Connection::AgentNeedsWork() const {
  return unsent_signal_ != 0 && signals_ahead_ < kSignalsAhead && requests_ahead_ < kBatchRequests;
}

void Connection::Expect(uint64_t id) {
  const absl::MutexLock lock(mutex_);
  calls_[id];
}

absl::StatusOr<Answer> Connection::AwaitAnswer(uint64_t id) {
  Flush();
  const absl::MutexLock lock(mutex_);
  while (!calls_[id] && lost_.ok()) answered_.Wait(&mutex_);
  std::optional<Answer> answer = std::move(calls_.extract(id).mapped());
  if (!answer) return lost_;
  return *std::move(answer);
}

void Connection::Read(uint64_t buffer, uint64_t offset, uint64_t size, const host::Rows& rows,
                      char* target) {
  const uint64_t id = NewId();
  // No signal may come between the two.
  const absl::MutexLock sending(sending_);
  AppendFields(unsent_, agent::Request::kRead, id, buffer, offset, size);
  const absl::MutexLock lock(mutex_);
  awaited_.push_back({id, size, rows, target});
  ++reads_;
}

uint64_t Connection::Signal() {
  const uint64_t id = NewId();
  {
    const absl::MutexLock lock(mutex_);
    unsent_signal_ = id;
  }
  AwaitSignal(0, absl::ZeroDuration()).IgnoreError();
  return id;
}

absl::StatusOr<uint64_t> Connection::AwaitSignal(uint64_t signal, absl::Duration timeout) {
  const absl::Time deadline = MonotonicNow() + timeout;
  while (true) {
    {
      const absl::MutexLock lock(mutex_);
      while (!AgentNeedsWork() && reached_ < signal && lost_.ok() && MonotonicNow() < deadline)
        answered_.WaitWithTimeout(&mutex_, deadline - MonotonicNow());
      RETURN_IF_ERROR(lost_);
      if (!AgentNeedsWork()) return reached_;
    }
    Flush();
  }
}

bool Connection::WillWrite(std::span<const char> bytes) {
  const auto overlaps = [&](const Awaited& read) {
    const std::less<const char*> is_before;
    return read.target != nullptr && is_before(read.target, bytes.data() + bytes.size()) &&
           is_before(bytes.data(), read.target + read.rows.wanted_bytes());
  };
  const absl::MutexLock lock(mutex_);
  return reads_ > 0 && std::ranges::any_of(awaited_, overlaps);
}

void Connection::ReceiveUntilLost() {
  for (std::string message;;) {
    const bool has_come = ReceiveSized(socket_.get(), agent::kMaxMessageBytes, message);
    const absl::MutexLock lock(mutex_);
    lost_ = has_come ? Take(message) : DeviceLost("the connection to the agent has ended");
    answered_.SignalAll();
    if (lost_.ok()) continue;
    // The agent may have stopped reading too.
    shutdown(socket_.get(), SHUT_RDWR);
    return;
  }
}

absl::Status Connection::Take(std::string_view message) {
  const auto id = ReadAt<uint64_t>(message, 0);
  const auto number = ReadAt<uint64_t>(message, sizeof(uint64_t));
  if (!id || !number || *number > static_cast<uint64_t>(agent::Outcome::kLost))
    return Misbehaved("an answer has no outcome");
  const auto outcome = static_cast<agent::Outcome>(*number);
  const std::string_view bytes = message.substr(2 * sizeof(uint64_t));
  if (outcome == agent::Outcome::kLost)
    return DeviceLost("the agent has lost the device: ", Printable(bytes, kMaxErrorBytes));
  if (const auto call = calls_.find(*id); call != calls_.end() && !call->second) {
    call->second = Answer{outcome, std::string(bytes)};
    return absl::OkStatus();
  }
  if (awaited_.empty() || awaited_.front().id != *id) return Misbehaved("an answer is out of turn");
  const Awaited& next = awaited_.front();
  if (outcome != agent::Outcome::kDone || bytes.size() != next.size)
    return Misbehaved("an answer does not have the bytes that were asked for");
  if (next.target != nullptr) {
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): its size is checked above.
    next.rows.Gather(bytes.data(), next.target);
    --reads_;
  } else {
    reached_ = next.id;
    --signals_ahead_;
    requests_ahead_ -= next.requests;
  }
  awaited_.pop_front();
  return absl::OkStatus();
}

}  // namespace acceld::backend::attached
