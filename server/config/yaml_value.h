// One place in a YAML file, read strictly. Errors have the file's name, the line and the key.
#pragma once

#include <yaml-cpp/yaml.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/api/errors.h"
#include "server/core/accounting/budgets.h"

namespace acceld::config {

class YamlValue {
 public:
  // The top of a file.
  static absl::StatusOr<YamlValue> Parse(const std::string& file, const std::string& text);

  // The last part of its path, such as "budget".
  const std::string& key() const { return key_; }
  // "acceld.yaml:7: tenants.ci.budget".
  std::string Place() const;
  template <typename... Parts>
  absl::Status Error(const Parts&... parts) const {
    return InvalidArgument(Place(), ": ", parts...);
  }
  bool IsMap() const { return node_.IsMap(); }

  // Of a map. Nothing at all counts as an empty one.
  absl::StatusOr<std::vector<YamlValue>> Entries() const;
  // Of a list. A lone value counts as a list of one.
  absl::StatusOr<std::vector<YamlValue>> Items() const;
  absl::StatusOr<std::string> Text() const;
  absl::StatusOr<bool> Boolean() const;
  // From 1 on.
  absl::StatusOr<uint32_t> Count() const;
  // These three need a unit, but for 0.
  absl::StatusOr<core::Amount> Amount() const;
  absl::StatusOr<uint64_t> Size() const;
  absl::StatusOr<absl::Duration> Duration() const;

 private:
  YamlValue(const YAML::Node& node, std::string file, int line, std::string path, std::string key)
      : node_(node),
        file_(std::move(file)),
        line_(line),
        path_(std::move(path)),
        key_(std::move(key)) {}

  YAML::Node node_;
  std::string file_;
  int line_;
  std::string path_;
  std::string key_;
};

}  // namespace acceld::config
