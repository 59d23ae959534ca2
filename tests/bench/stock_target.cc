// What anyone can write from the proto files: generated blocking stubs on one default channel.
#include <grpcpp/create_channel.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/command.pb.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "acceld/v1/service.grpc.pb.h"
#include "acceld/v1/session.pb.h"
#include "base/api/errors.h"
#include "base/grpc/grpc_support.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "tests/bench/setup.h"
#include "tests/bench/target.h"

namespace acceld::bench {
namespace {

using Stub = v1::Acceld::Stub;

class StockClient final : public BenchmarkTarget {
 public:
  explicit StockClient(const std::string& address)
      : stub_(grpc::CreateChannel(address, grpc::InsecureChannelCredentials())) {}
  StockClient(const StockClient&) = delete;
  StockClient& operator=(const StockClient&) = delete;
  ~StockClient() override {
    Call(&Stub::CloseSession, v1::CloseSessionRequest()).IgnoreError();
    if (stream_ == nullptr) return;
    stream_context_->TryCancel();
    stream_->Finish();
  }

  absl::Status Start(const v1::Device& info) {
    v1::CreateSessionRequest create;
    create.mutable_lease()->set_seconds(600);
    ASSIGN_OR_RETURN(const auto session, Call(&Stub::CreateSession, create));
    token_ = session.token();
    v1::OpenDeviceRequest open;
    open.mutable_selector()->set_name(info.name());
    ASSIGN_OR_RETURN(device_, Call(&Stub::OpenDevice, open));
    v1::LoadProgramRequest load;
    load.set_device(device_.id());
    ASSIGN_OR_RETURN(*load.mutable_source(), CounterSource(info));
    ASSIGN_OR_RETURN(const v1::Program program, Call(&Stub::LoadProgram, load));
    ASSIGN_OR_RETURN(counter_, Allocate(sizeof(uint32_t)));
    launch_.set_program(program.id());
    launch_.mutable_grid()->set_x(1);
    launch_.mutable_block()->set_x(1);
    launch_.add_arguments()->mutable_buffer()->set_buffer(counter_);
    stream_context_ = NewContext();
    stream_ = stub_.Execute(stream_context_.get());
    return absl::OkStatus();
  }

  absl::Status Launch(int count) override {
    for (int i = 0; i < count; ++i) *Submit().mutable_launch() = launch_;
    return Finish();
  }

  absl::StatusOr<uint32_t> ReadCounter() override {
    uint32_t counter = 0;
    RETURN_IF_ERROR(Read(counter_, {reinterpret_cast<char*>(&counter), sizeof(counter)}));
    return counter;
  }

  absl::Status Churn(int count) override {
    for (int i = 0; i < count; ++i) {
      v1::AllocateBufferRequest& allocate = *Add().mutable_allocate_buffer();
      allocate.set_id(++last_id_);
      allocate.set_device(device_.id());
      allocate.set_size(kChurnBytes);
      allocate.set_uninitialized(true);
      Add().mutable_free_buffer()->set_buffer(last_id_);
    }
    Submit().mutable_barrier();
    return Finish();
  }

  absl::Status Record(int count) override {
    v1::CreateGraphRequest request;
    request.set_device(device_.id());
    for (int i = 0; i < count; ++i) *request.add_nodes()->mutable_launch() = launch_;
    ASSIGN_OR_RETURN(const v1::Created created, Call(&Stub::CreateGraph, request));
    graph_ = created.id();
    return absl::OkStatus();
  }

  absl::Status Replay(int count) override {
    for (int i = 0; i < count; ++i) Submit().mutable_replay()->set_graph(graph_);
    return Finish();
  }

  absl::Status Reserve(uint64_t bytes) override {
    ASSIGN_OR_RETURN(payload_, Allocate(bytes));
    return absl::OkStatus();
  }

  absl::Status Upload(std::span<const char> data) override {
    const auto context = NewContext();
    v1::WriteBufferResponse response;
    const auto writer = stub_.WriteBuffer(context.get(), &response);
    v1::WriteBufferRequest request;
    request.mutable_range()->set_buffer(payload_);
    for (std::string_view rest(data.data(), data.size()); !rest.empty(); request.Clear()) {
      request.set_data(rest.substr(0, kMiB));
      rest.remove_prefix(request.data().size());
      if (!writer->Write(request)) break;
    }
    writer->WritesDone();
    return FromGrpc(writer->Finish());
  }

  absl::Status Download(std::span<char> data) override { return Read(payload_, data); }
  absl::StatusOr<std::span<char>> Map() override { return CopyMapped(false); }
  absl::Status CopyMapped(bool) override { return Unsupported("gRPC shares no memory"); }

 private:
  std::unique_ptr<grpc::ClientContext> NewContext() const {
    auto context = std::make_unique<grpc::ClientContext>();
    context->AddMetadata(kSessionKey, token_);
    return context;
  }

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*),
                                const Request& request) {
    Response response;
    RETURN_IF_ERROR(FromGrpc((stub_.*method)(NewContext().get(), request, &response)));
    return response;
  }

  absl::StatusOr<uint64_t> Allocate(uint64_t size) {
    v1::AllocateBufferRequest request;
    request.set_device(device_.id());
    request.set_size(size);
    ASSIGN_OR_RETURN(const v1::Created created, Call(&Stub::AllocateBuffer, request));
    return created.id();
  }

  absl::Status Read(uint64_t buffer, std::span<char> data) {
    const auto context = NewContext();
    v1::ReadBufferRequest request;
    request.mutable_range()->set_buffer(buffer);
    const auto reader = stub_.ReadBuffer(context.get(), request);
    for (v1::ReadBufferResponse response; reader->Read(&response);) {
      for (const std::string_view piece : response.data().Chunks()) {
        data = data.subspan(piece.copy(data.data(), data.size()));
      }
    }
    return FromGrpc(reader->Finish());
  }

  v1::Command& Add() {
    constexpr int kBatchCommands = 256;
    if (batch_.commands_size() == kBatchCommands) Send();
    return *batch_.add_commands();
  }

  v1::SubmitRequest& Submit() {
    v1::SubmitRequest& submit = *Add().mutable_submit();
    submit.set_queue(device_.queue());
    submit.set_coalesce(true);
    ++submitted_;
    return submit;
  }

  // A write that fails leaves the error to the next read.
  void Send() {
    batch_.set_sequence(++sequence_);
    stream_->Write(batch_);
    batch_.Clear();
  }

  absl::Status Finish() {
    Send();
    for (v1::Events events; stream_->Read(&events);) {
      if (!events.failures().empty()) return FromProto(events.failures(0).error());
      if (!events.rejections().empty()) return FromProto(events.rejections(0).error());
      if (!events.ended().empty() && events.ended(0).value() == submitted_) return absl::OkStatus();
    }
    return Unavailable("the stream has ended");
  }

  Stub stub_;
  std::string token_;
  v1::OpenDeviceResponse device_;
  std::unique_ptr<grpc::ClientContext> stream_context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::Batch, v1::Events>> stream_;
  v1::Batch batch_;
  v1::Launch launch_;
  uint64_t sequence_ = 0;
  uint64_t submitted_ = 0;
  uint64_t last_id_ = 0;
  uint64_t counter_ = 0;
  uint64_t payload_ = 0;
  uint64_t graph_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<BenchmarkTarget>> StockTarget(const Setup& setup) {
  auto target = std::make_unique<StockClient>(setup.tcp_address);
  RETURN_IF_ERROR(target->Start(setup.device));
  return target;
}

}  // namespace acceld::bench
