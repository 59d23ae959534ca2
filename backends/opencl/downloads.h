// A device's unfinished reads into the host's memory. A driver may take a write's bytes as soon as
// it is enqueued, as NVIDIA's does, so a write of bytes that are yet to arrive must wait for them.
// Belongs to the thread that enqueues.
#pragma once

#include <deque>
#include <string_view>

#include "absl/status/status.h"
#include "backends/handle.h"
#include "backends/opencl/api.h"

namespace acceld::backend::opencl {

class Downloads {
 public:
  explicit Downloads(const Api& api) : api_(api) {}

  // Takes over `event`.
  void Add(std::string_view target, cl_event event) {
    while (!pending_.empty() && Ask<cl_int>(api_.clGetEventInfo, pending_.front().event.get(),
                                            CL_EVENT_COMMAND_EXECUTION_STATUS) <= CL_COMPLETE) {
      pending_.pop_front();
    }
    pending_.push_back({target, Own(event, api_.clReleaseEvent)});
  }

  absl::Status AwaitBytes(std::string_view source) {
    absl::Status status;
    std::erase_if(pending_, [&](const Pending& read) {
      if (read.target.end() <= source.begin() || source.end() <= read.target.begin()) return false;
      cl_event event = read.event.get();
      status.Update(Check(api_.clWaitForEvents(1, &event), "clWaitForEvents"));
      return true;
    });
    return status;
  }

 private:
  struct Pending {
    std::string_view target;
    Owned<cl_event> event;
  };

  const Api& api_;
  std::deque<Pending> pending_;
};

}  // namespace acceld::backend::opencl
