// Who the tenants are and what each may do, as the config file says. Plain data.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "acceld/v1/session.pb.h"
#include "server/core/accounting/budgets.h"

namespace acceld::core {

// What a call has shown of who makes it.
struct Credentials {
  // Empty without a token.
  std::string token_sha256;
  // Those of a certificate that has been verified.
  std::vector<std::string> certificate_names;
  // With a certificate: whether its authority is still among the daemon's.
  std::function<bool()> certificate_is_trusted;
  // Where it is on the daemon's host.
  std::optional<uid_t> user;
  // The address that it came from, for the log. Empty on a Unix socket.
  std::string host;
};

// A tenant's caps on memory, each by the name of the shared budget that it is a part of, or by one
// of the names below.
using Allowances = std::map<std::string, Amount, std::less<>>;
inline constexpr std::string_view kAllMemory = "total";
inline constexpr std::string_view kEachHeap = "heaps";
// The host's memory that devices with memory of their own can reach.
inline constexpr std::string_view kPinnedMemory = "pinned";

struct Policy {
  std::string name;
  bool admin = false;
  // Whether it may have descriptors of memory, which can keep that beyond its budget.
  bool export_memory = false;
  // Any one of these identifies it.
  std::vector<std::string> token_sha256s;
  std::vector<std::string> certificate_names;
  std::vector<uid_t> users;
  // It is no tenant itself, but the rules of one for each local user whom no other tenant claims.
  bool per_user = false;

  // Backends, devices or UUIDs. Unset for all.
  std::optional<std::vector<std::string>> devices;
  Allowances hard_budgets;
  Allowances soft_budgets;
  // Each is well within the daemon's own limit, so that no tenant can leave the others none.
  uint32_t max_sessions = 256;
  uint32_t max_workers = 256;
  uint32_t max_calls = 1024;

  // Its share of each device's time, relative to the other tenants that have work there.
  double weight = 1;
  // The most that it may have of each device's time, from 0 to 1.
  double max_compute = 1;
  // The highest that its sessions may choose.
  v1::Priority priority = v1::PRIORITY_NORMAL;

  // For each of its sessions, in place of the daemon's Settings.
  std::optional<uint32_t> max_objects;
  std::optional<uint64_t> max_queued_bytes;
  std::optional<absl::Duration> max_kernel_time;
  std::optional<absl::Duration> max_compile_time;
};

struct TenantConfig {
  // With none, there is the tenant "default", which may do anything.
  std::vector<Policy> tenants;
  // The one user beside root who may be that tenant. Unset lets in whoever can connect.
  std::optional<uid_t> owner;
  // The tenant of callers whom none claims. Empty refuses them.
  std::string anonymous;
};

}  // namespace acceld::core
