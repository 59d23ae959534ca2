#include "server/rpc/reflection.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/server_builder_option.h>

#include <functional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/grpc/grpc_support.h"
#include "base/status_macros.h"

namespace acceld::rpc {
namespace {

class WithoutPlugins final : public grpc::ServerBuilderOption {
 public:
  void UpdateArguments(grpc::ChannelArguments*) override {}
  void UpdatePlugins(std::vector<std::unique_ptr<grpc::ServerBuilderPlugin>>* plugins) override {
    plugins->clear();
  }
};

}  // namespace

Reflection::Reflection(Dispatcher& dispatcher) {
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  builder.RegisterService(&acceld_).RegisterService(&health_);
  // With such a queue, this server's threads leave polling to the Execute streams' thread.
  unused_queue_ = builder.AddCompletionQueue();
  server_ = builder.BuildAndStart();
  channel_ = server_->InProcessChannel({});
  for (const char* version : {"v1", "v1alpha"}) {
    const std::string path =
        absl::StrCat("/grpc.reflection.", version, ".ServerReflection/ServerReflectionInfo");
    dispatcher.AddPublic(path, std::bind_front(&Reflection::Serve, this, path));
  }
}

Reflection::~Reflection() {
  channel_ = nullptr;
  server_->Shutdown();
  Drain(*unused_queue_);
}

void Reflection::LeaveOutOf(grpc::ServerBuilder& builder) {
  builder.SetOption(std::make_unique<WithoutPlugins>());
}

absl::Status Reflection::Serve(const std::string& path, Exchange& exchange) const {
  // Each request has exactly one response.
  for (grpc::ByteBuffer request; exchange.Read(request);) {
    grpc::CompletionQueue queue;
    grpc::ClientContext context;
    grpc::ByteBuffer response;
    grpc::Status status;
    const auto call = grpc::GenericStub(channel_).PrepareUnaryCall(&context, path, request, &queue);
    call->StartCall();
    call->Finish(&response, &status, &status);
    void* tag = nullptr;
    bool ok = false;
    queue.Next(&tag, &ok);
    Drain(queue);
    RETURN_IF_ERROR(FromGrpc(status));
    RETURN_IF_ERROR(exchange.Write(response));
  }
  return absl::OkStatus();
}

}  // namespace acceld::rpc
