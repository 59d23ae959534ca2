// A PJRT plugin, and its client. Thread-safe.
#pragma once

#include <pjrt_c_api.h>

#include <array>
#include <map>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace acceld::backend::pjrt {

// A plugin refuses a struct that is shorter than its own version of it, and takes zeros for the
// defaults of the fields that have been added.
template <typename Fields>
struct Padded : Fields {
  explicit Padded(const Fields& fields = {}) : Fields(fields) { this->struct_size = sizeof(*this); }

  std::array<char, 256> later_fields{};
};

// It is never unloaded, and keeps its client for as long as the process lasts.
class Plugin {
 public:
  // A value of `options` that reads as a boolean or a number is passed as one.
  static absl::StatusOr<Plugin> Open(const std::string& path,
                                     const std::map<std::string, std::string>& options);

  const PJRT_Api& api() const { return *api_; }
  PJRT_Client* client() const { return client_; }

  // Returns `fields`, with what the call has filled in.
  template <typename Fields>
  absl::StatusOr<Fields> Call(PJRT_Error* (*function)(Fields*), const Fields& fields) const {
    Padded<Fields> padded(fields);
    if (function == nullptr) return absl::UnimplementedError("the plugin lacks a function");
    if (PJRT_Error* error = function(&padded)) return Failure(error);
    return static_cast<Fields>(padded);
  }
  // Takes over `event`.
  absl::Status Await(PJRT_Event* event) const;

  // A handle that `destroy` ends.
  template <typename Raw, typename Fields>
  std::shared_ptr<Raw> Own(Raw* raw, PJRT_Error* (*destroy)(Fields*)) const {
    return {raw,
            [*this, destroy](Raw* ended) { Call(destroy, {0, nullptr, ended}).IgnoreError(); }};
  }

 private:
  absl::Status Failure(PJRT_Error* error) const;

  const PJRT_Api* api_ = nullptr;
  PJRT_Client* client_ = nullptr;
};

// ACCELD_PJRT(plugin, Buffer_Destroy, .buffer = b)
#define ACCELD_PJRT(plugin, name, ...) \
  (plugin).Call((plugin).api().PJRT_##name, PJRT_##name##_Args{__VA_ARGS__})

}  // namespace acceld::backend::pjrt
