// A session of a real core, for one input. Its device is dummy:0, with the id 10^15, and that
// device's queue has the next id. Destruction closes it, and checks that all its memory has come
// back.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "server/core/core.h"
#include "server/core/handlers/stream.h"
#include "server/core/session/session.h"
#include "server/core/tenancy/tenants.h"
#include "tests/fuzz/scenario.pb.h"

namespace acceld::fuzz {

// Encodes a Scenario from its text, where $0 stands for all but the last digit of the daemon's ids.
std::string Seed(std::string_view text);

class Fixture {
 public:
  // Always the same `worker` in one process.
  explicit Fixture(const char* worker);
  Fixture(const Fixture&) = delete;
  Fixture& operator=(const Fixture&) = delete;
  ~Fixture();

  core::Session& session() const { return *session_; }
  // On the first device.
  absl::Status Load(std::string_view code) const;
  // All of it but the script. It checks that the events make sense.
  void Take(const Scenario::Step& step);

 private:
  void Open(uint32_t index) const;
  void CheckEvents();

  core::Core& core_;
  const core::Caller caller_;
  const std::string token_;
  const std::shared_ptr<core::Session> session_;
  std::unique_ptr<core::Stream> stream_;
  uint64_t accepted_ = 0;
  absl::flat_hash_map<uint64_t, uint64_t> ended_;
};

}  // namespace acceld::fuzz
