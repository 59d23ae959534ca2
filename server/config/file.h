// The config file. docs/security.md describes it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/config/tls_files.h"
#include "server/core/tenancy/policy.h"

namespace acceld::config {

struct ConfigFile {
  // A top-level key that stands for the flag of its name.
  struct Flag {
    bool operator==(const Flag& other) const {
      return name == other.name && values == other.values;
    }

    std::string name;
    std::vector<std::string> values;
    // For errors: "acceld.yaml:3: listen".
    std::string place;
  };

  std::string text;
  std::vector<Flag> flags;
  core::TenantConfig tenant_config;
  std::optional<TlsFiles> tls;
  std::string tls_key_path;
};

// Also reads the files that it names, which are relative to its own folder.
absl::StatusOr<ConfigFile> ReadConfigFile(const std::string& path);

}  // namespace acceld::config
