#include "server/core/handlers/tickets.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "base/crypto.h"
#include "base/status_macros.h"
#include "server/core/transfer/transfers.h"

namespace acceld::core {
namespace {

constexpr absl::Duration kUsualTicketLifetime = absl::Minutes(1);
constexpr absl::Duration kMaxTicketLifetime = absl::Minutes(10);

constexpr size_t kMaxTicketBytes = 128;

// A ticket is BOOT_ID.SESSION.SECRET.
struct TicketParts {
  std::string issuer;
  uint64_t session = 0;
};

std::optional<TicketParts> ParseTicket(std::string_view ticket) {
  if (ticket.size() > kMaxTicketBytes || !std::ranges::all_of(ticket, absl::ascii_isgraph))
    return std::nullopt;
  const std::vector<std::string> parts = absl::StrSplit(ticket, '.');
  uint64_t session = 0;
  if (parts.size() != 3 || !absl::SimpleAtoi(parts[1], &session)) return std::nullopt;
  return TicketParts{parts[0], session};
}

}  // namespace

absl::StatusOr<v1::Ticket> CreateTicket(Session& session, std::string_view boot_id,
                                        const v1::CreateTicketRequest& request, const Call& call) {
  ASSIGN_OR_RETURN(
      const absl::Duration lifetime,
      ReadDuration("lifetime", request.has_lifetime(), request.lifetime(), kUsualTicketLifetime));
  if (lifetime > kMaxTicketLifetime) {
    return InvalidArgument("a ticket can last ", absl::FormatDuration(kMaxTicketLifetime),
                           " at most, not ", absl::FormatDuration(lifetime));
  }
  Upload trial(session, call);
  RETURN_IF_ERROR(trial.Open(Through::kBuffer, request.range(), {}));
  v1::BufferRange range = request.range();
  range.set_size(trial.remaining());
  v1::Ticket ticket;
  ticket.set_ticket(absl::StrCat(boot_id, ".", session.id(), ".", RandomHex(24)));
  const absl::Time now = session.environment().timers.Now();
  RETURN_IF_ERROR(session.transfer_tokens().Add(ticket.ticket(), range, now, lifetime));
  return ticket;
}

absl::StatusOr<std::string> IssuerOf(std::string_view ticket) {
  if (const auto parts = ParseTicket(ticket)) return parts->issuer;
  return InvalidArgument("that is not a ticket from CreateTicket");
}

absl::StatusOr<Redeemed> RedeemTicket(std::span<const std::shared_ptr<Session>> sessions,
                                      std::string_view ticket) {
  const uint64_t id = ParseTicket(ticket).value_or(TicketParts()).session;
  if (const auto owner = std::ranges::find(sessions, id, &Session::id); owner != sessions.end()) {
    const absl::Time now = (*owner)->environment().timers.Now();
    if (const auto range = (*owner)->transfer_tokens().Redeem(ticket, now))
      return Redeemed{*owner, *range};
  }
  return MakeError(v1::ERROR_REASON_UNAUTHENTICATED,
                   "the ticket is unknown, used up or expired, or its session has ended");
}

}  // namespace acceld::core
