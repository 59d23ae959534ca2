// Deadlines and cancels that race with completion. Under ASan, the daemon's exit status also says
// that nothing leaked.
#include <grpcpp/create_channel.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "acceld/v1/command.pb.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "acceld/v1/service.grpc.pb.h"
#include "acceld/v1/session.pb.h"
#include "base/grpc/grpc_support.h"
#include "base/text.h"
#include "tests/e2e/daemon_test.h"
#include "tests/support/fixtures.h"
#include "tests/support/matchers.h"

namespace acceld::test {
namespace {

class Cancellation : public DaemonTest {
 protected:
  void SetUp() override {
    Start({"--backend_option=dummy.latency=200us"});
    stub_ = v1::Acceld::NewStub(
        grpc::CreateChannel(daemon_->address(), grpc::InsecureChannelCredentials()));
    grpc::ClientContext context;
    Must(FromGrpc(stub_->CreateSession(&context, {}, &session_)));
    Must(FromGrpc(stub_->OpenDevice(Context(kTestTimeout).get(), {}, &device_)));
    Must(FromGrpc(stub_->AllocateBuffer(Context(kTestTimeout).get(), Allocation(), &buffer_)));
  }

  std::unique_ptr<grpc::ClientContext> Context(absl::Duration timeout) const {
    auto context = std::make_unique<grpc::ClientContext>();
    context->AddMetadata(kSessionKey, session_.token());
    context->set_deadline(absl::ToChronoTime(absl::Now() + timeout));
    return context;
  }

  v1::AllocateBufferRequest Allocation() const {
    v1::AllocateBufferRequest request;
    request.set_device(device_.id());
    request.set_size(8 * kMiB);
    return request;
  }

  // Starts one call of some kind, and gives up on it after `timeout` or by cancelling.
  void Abandon(uint32_t kind, absl::Duration timeout, bool cancel) const {
    const auto context = Context(cancel ? kTestTimeout : timeout);
    const std::jthread canceller([&] {
      absl::SleepFor(timeout);
      if (cancel) context->TryCancel();
    });
    if (kind == 0) {
      v1::ReadBufferRequest request;
      request.mutable_range()->set_buffer(buffer_.id());
      const auto reader = stub_->ReadBuffer(context.get(), request);
      for (v1::ReadBufferResponse chunk; reader->Read(&chunk);) {
      }
      reader->Finish();
    } else if (kind == 1) {
      v1::WriteBufferRequest request;
      v1::WriteBufferResponse response;
      request.mutable_range()->set_buffer(buffer_.id());
      request.set_data(std::string(3 * kMiB, 'x'));
      const auto writer = stub_->WriteBuffer(context.get(), &response);
      writer->WriteLast(request, {});
      writer->Finish();
    } else if (kind == 2) {
      const auto stream = stub_->Execute(context.get());
      v1::Events events;
      v1::Batch batch;
      v1::SubmitRequest& submit = *batch.add_commands()->mutable_submit();
      submit.set_queue(device_.queue());
      submit.mutable_fill()->mutable_range()->set_buffer(buffer_.id());
      for (; stream->Read(&events); stream->Write(batch)) batch.set_sequence(events.accepted() + 1);
      stream->Finish();
    } else if (kind == 3) {
      v1::Done done;
      stub_->WaitIdle(context.get(), {}, &done);
    } else {
      v1::LoadProgramRequest request;
      v1::Program program;
      request.set_device(device_.id());
      request.mutable_source()->set_format(v1::KERNEL_FORMAT_DUMMY);
      request.mutable_source()->set_code("k()");
      stub_->LoadProgram(context.get(), request, &program);
    }
  }

  std::unique_ptr<v1::Acceld::Stub> stub_;
  v1::CreateSessionResponse session_;
  v1::OpenDeviceResponse device_;
  v1::Created buffer_;
};

TEST_F(Cancellation, AbandonedCallsLeaveNothingBehind) {
  {
    std::vector<std::jthread> threads(4);
    for (size_t seed = 0; seed < threads.size(); ++seed) {
      threads[seed] = std::jthread([this, seed] {
        std::mt19937 random(seed);
        for (int i = 0; i < 200; ++i)
          Abandon(random() % 5, absl::Microseconds(random() % 6000), i % 2 == 0);
      });
    }
  }
  // A transfer that had kept its reference would keep the buffer from being released.
  v1::FreeBufferRequest free;
  v1::Done done;
  free.set_buffer(buffer_.id());
  ASSERT_OK(FromGrpc(stub_->FreeBuffer(Context(kTestTimeout).get(), free, &done)));
  EXPECT_TRUE(Eventually([&] { return BudgetNamed("dummy").used_bytes() == 0; }));

  // And one that had kept staging slots would starve this.
  ASSERT_OK(FromGrpc(stub_->AllocateBuffer(Context(kTestTimeout).get(), Allocation(), &buffer_)));
  v1::ReadBufferRequest request;
  request.mutable_range()->set_buffer(buffer_.id());
  const auto context = Context(kTestTimeout);
  const auto reader = stub_->ReadBuffer(context.get(), request);
  std::string bytes;
  for (v1::ReadBufferResponse chunk; reader->Read(&chunk);) bytes += std::string(chunk.data());
  EXPECT_OK(FromGrpc(reader->Finish()));
  EXPECT_TRUE(bytes == std::string(8 * kMiB, '\0'));
}

}  // namespace
}  // namespace acceld::test
