// The timestamps of one stream. The driver gives only the time between two events, as a float, so
// each is measured from the one before it, which keeps short times exact.
#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "backends/cuda/api.h"

namespace acceld::backend::cuda {

class Stopwatch : public Object {
 public:
  explicit Stopwatch(const Api& api) : api_(api) {}
  ~Stopwatch() override;

  absl::Status Record(CUstream stream);
  absl::StatusOr<int64_t> Take();

 private:
  const Api& api_;
  // Oldest first. Once any has been taken, the first is the last that was.
  std::deque<CUevent> events_;
  std::vector<CUevent> spare_;
  bool started_ = false;
  int64_t nanos_ = 0;
};

}  // namespace acceld::backend::cuda
