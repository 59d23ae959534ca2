// The daemons that an address stands for, and choosing among them. Thread-safe.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "acceld/internal/connection.h"
#include "acceld/internal/endpoint.h"
#include "acceld/v1/cluster.pb.h"

namespace acceld::internal {

class Cluster {
 public:
  using Node = std::shared_ptr<Connection>;
  struct Offer {
    Node node;
    v1::Room capacity;
  };

  // With an error, every method fails with it.
  explicit Cluster(absl::StatusOr<Endpoint> endpoint) : endpoint_(std::move(endpoint)) {}
  // Of that one alone.
  explicit Cluster(const Node& node) : endpoint_(node->endpoint()), only_(node) {}

  std::string address() const { return endpoint_.ok() ? endpoint_->target : ""; }
  // Looks the names up afresh. Never empty.
  absl::StatusOr<std::vector<Node>> Addresses();
  // Those that answer, each daemon once. A lone address is not asked.
  absl::StatusOr<std::vector<Node>> Daemons();
  // Fails if there are several.
  absl::StatusOr<Node> Only();

  // Best first. Never empty.
  static absl::StatusOr<std::vector<Offer>> Offers(const std::vector<Node>& nodes,
                                                   const v1::FindRoomRequest& request);

 private:
  const absl::StatusOr<Endpoint> endpoint_;
  const Node only_;
  absl::Mutex mutex_;
  std::map<std::string, Node> known_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace acceld::internal
