// Turns a device's commands into requests. The agent runs those in order, so all of the device's
// queues share one Recorder. Belongs to the worker's main thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "backends/attached/connection.h"
#include "backends/backend.h"
#include "backends/host/word_stager.h"
#include "backends/images.h"

namespace acceld::backend::attached {

// A Buffer or an Image in the agent.
template <typename Base>
class InAgent final : public Base {
 public:
  template <typename... Arguments>
  explicit InAgent(Connection& connection, const Arguments&... arguments)
      : Base(arguments...), remote_(connection) {}

  Remote& remote() { return remote_; }
  uint64_t id() const { return remote_.id(); }

 private:
  Remote remote_;
};

// 0 for null.
uint64_t IdOf(const Buffer* buffer);

class Recorder final : public host::WordStager {
 public:
  Recorder(Connection& connection, Device& device, const Program& mover,
           uint64_t binding_alignment);

  absl::Status Enqueue(const Command& command);
  // For work that the caller has posted itself, and for which the agent holds that much memory.
  absl::Status Count(uint64_t held_bytes);
  // The connection's signal at which all commands so far have finished.
  uint64_t Mark();

 private:
  absl::Status Upload(const char* source, const Range& target) override;
  absl::Status WriteWords(std::string_view words, const Range& target) override;
  absl::Status ReadWords(const Range& source, const host::Rows& rows, char* target) override;
  absl::Status CopyWords(const Copy& copy) override;
  absl::Status ClearWords(const Range& range) override;
  absl::Status WriteTexels(std::string_view texels, const ImageTransfer& transfer) override;
  absl::Status CopyTexels(const ImageTransfer& transfer, uint64_t pitch) override;
  absl::Status Launch(const Dispatch& dispatch) override;
  bool NeedsCopy(const Dispatch& dispatch, size_t index) const override;

  // The host's bytes are read and written at once, except by reads from the device. This waits for
  // any of those.
  absl::Status Settle(std::span<const char> bytes);
  absl::Status CopyOnHost(const Copy& copy);
  absl::Status FillOnHost(const Fill& fill);

  Connection& connection_;
  std::string resources_;
  bool has_unmarked_work_ = false;
  uint64_t last_mark_ = 0;
  // A WebSocket in a browser takes all that comes. So once the agent may hold a window's bytes, the
  // window before must have finished.
  uint64_t window_bytes_ = 0;
  uint64_t last_window_ = 0;
};

}  // namespace acceld::backend::attached
