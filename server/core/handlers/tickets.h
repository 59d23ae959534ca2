// The API's tickets, with which another daemon may write a range of a buffer, once and soon.
// Thread-safe.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "acceld/v1/cluster.pb.h"
#include "acceld/v1/command.pb.h"
#include "server/core/session/session.h"
#include "server/core/util/call.h"

namespace acceld::core {

absl::StatusOr<v1::Ticket> CreateTicket(Session& session, std::string_view boot_id,
                                        const v1::CreateTicketRequest& request, const Call& call);

// The boot id of the daemon that made it.
absl::StatusOr<std::string> IssuerOf(std::string_view ticket);

struct Redeemed {
  std::shared_ptr<Session> session;
  // With its size.
  v1::BufferRange range;
};

// Uses it up.
absl::StatusOr<Redeemed> RedeemTicket(std::span<const std::shared_ptr<Session>> sessions,
                                      std::string_view ticket);

}  // namespace acceld::core
