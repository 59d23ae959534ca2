#include "acceld/internal/cluster.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <random>
#include <set>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "acceld/internal/callers.h"
#include "acceld/v1/error.pb.h"
#include "acceld/v1/session.pb.h"
#include "base/addresses.h"
#include "base/api/errors.h"
#include "base/grpc/fan_out.h"
#include "base/status_macros.h"

namespace acceld::internal {
namespace {

constexpr absl::Duration kFanOutTimeout = absl::Seconds(10);
constexpr absl::Duration kFanOutGrace = absl::Milliseconds(500);

// How little a refusal tells the user.
int Vagueness(const absl::Status& refusal) {
  const v1::ErrorReason reason = ReasonOf(refusal);
  if (reason == v1::ERROR_REASON_OUT_OF_MEMORY) return 0;
  return reason == v1::ERROR_REASON_UNAVAILABLE || reason == v1::ERROR_REASON_TIMEOUT ? 2 : 1;
}

// Those that answer well. If none does, the error has each one's message, and the detail of the
// first of the least vague.
template <typename Response>
absl::StatusOr<std::vector<std::pair<Cluster::Node, Response>>> AskAll(
    const std::vector<Cluster::Node>& nodes, const std::string& method,
    const google::protobuf::Message& request) {
  FanOut<Response> fan_out;
  for (const Cluster::Node& node : nodes) {
    fan_out.Ask(node->Channel(0), "/acceld.v1.Acceld/" + method, request,
                [&](auto& context) { node->Prepare(context, {.timeout = kFanOutTimeout}); });
  }
  const auto& answers = fan_out.Collect(kFanOutGrace);
  std::vector<std::pair<Cluster::Node, Response>> good;
  absl::Status best;
  std::vector<std::string> reasons;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const absl::Status status = FromGrpc(answers[i].status);
    if (status.ok()) {
      good.emplace_back(nodes[i], answers[i].response);
      continue;
    }
    if (best.ok() || Vagueness(status) < Vagueness(best)) best = status;
    reasons.push_back(absl::StrCat(nodes[i]->endpoint().target, ": ", status.message()));
  }
  if (!good.empty()) return good;
  if (nodes.size() == 1) return nodes[0]->Translate(answers[0].status);
  return MakeError(DetailOf(best), "no daemon will do: " + absl::StrJoin(reasons, "; "));
}

}  // namespace

absl::StatusOr<std::vector<Cluster::Node>> Cluster::Addresses() {
  if (IsForkedChild()) return ForkedChildError();
  if (only_ != nullptr) return std::vector{only_};
  RETURN_IF_ERROR(endpoint_.status());
  const std::vector<NodeAddress> addresses = ResolveNodes(endpoint_->target);
  if (addresses.empty()) return InvalidArgument("\"", endpoint_->target, "\" is not an address");
  std::vector<Node> nodes;
  const absl::MutexLock lock(mutex_);
  auto before = std::exchange(known_, {});
  for (const auto& [target, authority] : addresses) {
    Node& node = before[target];
    if (node == nullptr) {
      node =
          MakeForkSafe<Connection>(Endpoint{target, authority, endpoint_->tls, endpoint_->token});
    }
    nodes.push_back(known_[target] = node);
  }
  return nodes;
}

absl::StatusOr<std::vector<Cluster::Node>> Cluster::Daemons() {
  ASSIGN_OR_RETURN(std::vector<Node> nodes, Addresses());
  if (nodes.size() == 1) return nodes;
  ASSIGN_OR_RETURN(const auto answers,
                   AskAll<v1::ServerInfo>(nodes, "GetServerInfo", v1::GetServerInfoRequest()));
  nodes.clear();
  std::set<std::string> seen;
  for (const auto& [node, info] : answers) {
    if (seen.insert(info.boot_id()).second) nodes.push_back(node);
  }
  return nodes;
}

absl::StatusOr<Cluster::Node> Cluster::Only() {
  ASSIGN_OR_RETURN(const std::vector<Node> nodes, Daemons());
  if (nodes.size() == 1) return nodes[0];
  return InvalidArgument(address(), " stands for ", nodes.size(), " daemons; name one, such as ",
                         nodes[0]->endpoint().target);
}

absl::StatusOr<std::vector<Cluster::Offer>> Cluster::Offers(const std::vector<Node>& nodes,
                                                            const v1::FindRoomRequest& request) {
  ASSIGN_OR_RETURN(const auto answers, AskAll<v1::Room>(nodes, "FindRoom", request));
  std::vector<Offer> offers;
  offers.reserve(answers.size());
  for (const auto& [node, capacity] : answers) offers.push_back({node, capacity});
  // So that clients which start together spread over equal daemons.
  std::ranges::shuffle(offers, std::random_device());
  std::ranges::stable_sort(offers, {}, [](const Offer& offer) {
    return std::pair(offer.capacity.rank(), UINT64_MAX - offer.capacity.free_bytes());
  });
  return offers;
}

}  // namespace acceld::internal
