#include "backends/host/queue.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>
#include <variant>

#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "backends/host/device.h"
#include "base/status_macros.h"

namespace acceld::backend::host {
namespace {

char* HostAddress(const Buffer* buffer, uint64_t offset) {
  return buffer->properties().host + offset;
}

absl::StatusOr<Task> Prepare(const Copy& copy) {
  return [copy] {
    std::memcpy(HostAddress(copy.target, copy.target_offset),
                HostAddress(copy.source.buffer, copy.source.offset), copy.source.size);
    return absl::OkStatus();
  };
}

absl::StatusOr<Task> Prepare(const StridedCopy& copy) {
  return [copy] {
    copy.shape.ForEachRow([&](uint64_t from, uint64_t to) {
      std::memcpy(HostAddress(copy.target.buffer, copy.target.offset + to),
                  HostAddress(copy.source.buffer, copy.source.offset + from), copy.shape.row_bytes);
    });
    return absl::OkStatus();
  };
}

absl::StatusOr<Task> Prepare(const Fill& fill) {
  return [fill] {
    char* start = HostAddress(fill.range.buffer, fill.range.offset);
    if (fill.pattern == (fill.pattern & 0xFF) * 0x01010101U) {
      std::memset(start, static_cast<int>(fill.pattern & 0xFF), fill.range.size);
    } else {
      std::fill_n(reinterpret_cast<uint32_t*>(start), fill.range.size / 4, fill.pattern);
    }
    return absl::OkStatus();
  };
}

absl::StatusOr<Task> Prepare(const Dispatch& dispatch) {
  return static_cast<const HostProgram*>(dispatch.program)->Prepare(dispatch);
}

}  // namespace

absl::Status HostQueue::Enqueue(const Command& command) {
  ASSIGN_OR_RETURN(Task task, std::visit([](const auto& kind) { return Prepare(kind); }, command));
  if (latency_ > absl::ZeroDuration()) {
    Record([this] {
      absl::SleepFor(latency_);
      return absl::OkStatus();
    });
  }
  Record(std::move(task));
  return absl::OkStatus();
}

absl::StatusOr<void*> HostQueue::TorchStream() {
  RETURN_IF_ERROR(Finish());
  return nullptr;
}

}  // namespace acceld::backend::host
