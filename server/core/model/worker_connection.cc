#include "server/core/model/worker_connection.h"

#include <cstddef>
#include <utility>

#include "base/text.h"

namespace acceld::core {
namespace {

// A session may keep any number of lost devices.
constexpr size_t kLastOutputBytes = 64 * kKiB;

}  // namespace

void WorkerConnection::Connect(worker::Link link, std::shared_ptr<void> permit) {
  link_ = std::move(link);
  staging_ = std::make_shared<Staging>(link_.bulk->staging());
  permit_ = std::move(permit);
}

void WorkerConnection::Kill(absl::Status cause) {
  lost_ = std::move(cause);
  outbox_.clear();
  link_.supervisor->Kill(lost_);
}

void WorkerConnection::Disconnect() {
  last_output_ = link_.supervisor->output().Take(kLastOutputBytes);
  link_ = {};
  staging_ = nullptr;
}

worker::Output WorkerConnection::TakeOutput() {
  return connected() ? link_.supervisor->output().Take() : std::exchange(last_output_, {});
}

}  // namespace acceld::core
