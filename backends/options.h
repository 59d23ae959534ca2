// One backend's settings, from --backend_option. Belongs to one thread.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace acceld::backend {

// Read every setting, then call Finish. A setting that is absent leaves `value` as it is.
class Options {
 public:
  explicit Options(std::map<std::string, std::string> values) : values_(std::move(values)) {}

  void Read(const std::string& key, std::string& value);
  void Read(const std::string& key, bool& value);
  void Read(const std::string& key, uint32_t& value);
  void Read(const std::string& key, absl::Duration& value);
  void ReadSize(const std::string& key, uint64_t& value);
  void ReadChoice(const std::string& key, std::initializer_list<std::string_view> choices,
                  std::string& value);

  // InvalidArgument for the first bad value, or for a key that nothing read.
  absl::Status Finish() const;

 private:
  template <typename Parser>
  void Parse(const std::string& key, std::string_view expected, Parser parse);

  std::map<std::string, std::string> values_;
  std::vector<std::string> known_keys_;
  absl::Status status_;
};

}  // namespace acceld::backend
