// The `tenants` section of the config file.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "server/config/yaml_value.h"
#include "server/core/tenancy/policy.h"

namespace acceld::config {

absl::StatusOr<std::vector<core::Policy>> ReadTenants(const YamlValue& section);

}  // namespace acceld::config
