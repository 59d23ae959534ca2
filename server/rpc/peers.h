// Sends buffers to the other daemons that the operator has named. A client never chooses an
// address: its ticket names a daemon by its boot id, and that is looked for among them.
// Thread-safe.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/server_context.h>

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "acceld/v1/cluster.pb.h"
#include "acceld/v1/session.pb.h"
#include "server/rpc/session_call.h"

namespace acceld::rpc {

// The name in the health service that only that daemon has.
std::string BootService(std::string_view boot_id);

class Peers {
 public:
  // `authority` is in PEM, or empty for the system's.
  Peers(std::string list, std::string authority)
      : list_(std::move(list)), authority_(std::move(authority)) {}

  void Trust(std::string authority);
  // Ends early if `parent` does.
  absl::StatusOr<v1::WriteBufferResponse> Send(const SessionCall& call,
                                               const grpc::ServerContextBase& parent,
                                               const v1::SendBufferRequest& request);

 private:
  absl::StatusOr<std::shared_ptr<grpc::Channel>> Find(const std::string& boot_id);

  const std::string list_;
  absl::Mutex mutex_;
  std::string authority_ ABSL_GUARDED_BY(mutex_);
  // By boot id.
  std::map<std::string, std::shared_ptr<grpc::Channel>> found_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace acceld::rpc
