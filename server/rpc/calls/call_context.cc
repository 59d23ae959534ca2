#include "server/rpc/calls/call_context.h"

#include "base/grpc/grpc_support.h"

namespace acceld::rpc {

CallContext::~CallContext() { Drain(queue_); }

bool CallContext::IsCancelled() const {
  void* tag = nullptr;
  bool ok = false;
  ended_ = ended_ || queue_.AsyncNext(&tag, &ok, gpr_inf_past(GPR_CLOCK_MONOTONIC)) ==
                         grpc::CompletionQueue::GOT_EVENT;
  return ended_ && grpc_.IsCancelled();
}

bool CallContext::Await() {
  void* tag = nullptr;
  bool ok = false;
  while (queue_.Next(&tag, &ok) && tag != this) ended_ = true;
  return ok;
}

std::string_view Metadata(const grpc::ServerContextBase& context, const char* key) {
  const auto entry = context.client_metadata().find(key);
  if (entry == context.client_metadata().end()) return {};
  return {entry->second.data(), entry->second.size()};
}

}  // namespace acceld::rpc
