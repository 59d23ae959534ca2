// Removes a file if SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE or SIGXFSZ ends the process while
// this object exists. A signal that the program handles or ignores is left alone. Thread-safe.
#pragma once

#include <cstddef>
#include <string>

namespace acceld {

class RemovalOnSignal {
 public:
  // `path` outlives it. Beyond 64 files at once it does nothing.
  explicit RemovalOnSignal(const std::string& path);
  RemovalOnSignal(const RemovalOnSignal&) = delete;
  RemovalOnSignal& operator=(const RemovalOnSignal&) = delete;
  ~RemovalOnSignal();

 private:
  size_t slot_ = 0;
};

}  // namespace acceld
