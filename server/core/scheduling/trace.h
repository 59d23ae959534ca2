// A session's ended operations, on their way to one reader. The reader owns it, and the trace ends
// when it lets go. Thread-safe.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "acceld/v1/timing.pb.h"
#include "server/core/tenancy/tenants.h"

namespace acceld::core {

class Trace {
 public:
  Trace(Caller reader, v1::TraceSessionRequest request)
      : reader_(std::move(reader)), request_(std::move(request)) {}

  const Caller& reader() const { return reader_; }
  bool Wants(uint64_t session, std::string_view name) const;
  void Begin(uint64_t session, std::string_view name);
  void Add(v1::TraceEvent event);
  void End();

  // What is new, if anything, up to a message's worth.
  std::optional<v1::TraceSessionResponse> Take();
  // Whether the session has ended, and everything has been taken.
  bool exhausted() const;

 private:
  const Caller reader_;
  const v1::TraceSessionRequest request_;
  mutable absl::Mutex mutex_;
  // The next message, without its events.
  v1::TraceSessionResponse heading_ ABSL_GUARDED_BY(mutex_);
  std::deque<v1::TraceEvent> events_ ABSL_GUARDED_BY(mutex_);
  bool has_news_ ABSL_GUARDED_BY(mutex_) = false;
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace acceld::core
