// Connection's bulk transfers.
#include <grpcpp/channel.h>

#include <future>

#include "absl/synchronization/notification.h"
#include "acceld/internal/connection.h"
#include "acceld/v1/service.grpc.pb.h"
#include "base/bytes.h"
#include "base/errors.h"
#include "base/text.h"

namespace acceld::internal {
namespace {

constexpr uint64_t kChunkBytes = kMiB;
// One connection is bound by one core's copying.
constexpr uint64_t kMaxStripes = 4;
constexpr uint64_t kMinStripeBytes = 4 * kMiB;

template <typename Request>
Request FirstRequest(const BulkTarget& target, uint64_t start, uint64_t size) {
  Request request;
  request.mutable_range()->set_buffer(target.id);
  request.mutable_range()->set_offset(target.offset + start);
  request.mutable_range()->set_size(size);
  request.mutable_waits()->Assign(target.waits.begin(), target.waits.end());
  return request;
}

// Calls `move(channel, start, size)` for each stripe, in parallel.
template <typename Mover>
absl::Status Stripe(const BulkTarget& target, uint64_t size, Mover move) {
  // A range that does not fit goes as one, so that it is refused before any of it is moved.
  const uint64_t stripes = RangeFits(target.offset, size, target.size)
                               ? std::clamp<uint64_t>(size / kMinStripeBytes, 1, kMaxStripes)
                               : 1;
  const uint64_t each = stripes == 1 ? size : RoundUp(size / stripes + 1, kChunkBytes);
  std::vector<std::future<absl::Status>> others;
  for (uint64_t start = each; start < size; start += each) {
    others.push_back(std::async(std::launch::async, move, others.size() + 2, start,
                                std::min(each, size - start)));
  }
  // What fits in one chunk cannot hold commands up, and is not worth another connection.
  absl::Status status = move(size <= kChunkBytes ? 0 : 1, 0, each);
  for (auto& other : others) status.Update(other.get());
  return status;
}

grpc::Status WriteStripe(v1::Acceld::Stub& stub, const BulkTarget& target, uint64_t start,
                         std::span<const char> data, const CallOptions& options,
                         const std::shared_ptr<void>& borrowed) {
  grpc::ClientContext context;
  Connection::Prepare(context, options);
  // The headers then share a packet with the first chunk.
  context.set_initial_metadata_corked(true);
  v1::WriteBufferResponse response;
  const auto writer = target.is_mapping ? stub.FlushMapping(&context, &response)
                                        : stub.WriteBuffer(&context, &response);
  auto request = FirstRequest<v1::WriteBufferRequest>(target, start, data.size());
  for (bool last = false; !last; request.Clear()) {
    const std::string_view chunk(data.data(), std::min(data.size(), kChunkBytes));
    data = data.subspan(chunk.size());
    last = data.empty();
    request.set_data(absl::MakeCordFromExternal(chunk, [borrowed] {}));
    grpc::WriteOptions write;
    if (last) write.set_last_message();
    if (!writer->Write(request, write)) break;
  }
  return writer->Finish();
}

grpc::Status ReadStripe(v1::Acceld::Stub& stub, const BulkTarget& target, uint64_t start,
                        std::span<char> data, const CallOptions& options) {
  grpc::ClientContext context;
  Connection::Prepare(context, options);
  const auto request = FirstRequest<v1::ReadBufferRequest>(target, start, data.size());
  const auto reader = target.is_mapping ? stub.InvalidateMapping(&context, request)
                                        : stub.ReadBuffer(&context, request);
  uint64_t received = 0;
  for (v1::ReadBufferResponse response; reader->Read(&response);) {
    for (const std::string_view piece : response.data().Chunks()) {
      if (RangeFits(received, piece.size(), data.size())) piece.copy(&data[received], piece.size());
      received += piece.size();
    }
  }
  grpc::Status status = reader->Finish();
  if (!status.ok() || received == data.size()) return status;
  return {grpc::StatusCode::DATA_LOSS,
          absl::StrCat("the daemon sent ", received, " bytes of ", data.size())};
}

}  // namespace

absl::Status Connection::Write(const BulkTarget& target, std::span<const char> data,
                               const CallOptions& options) {
  absl::Notification returned;
  absl::Status status;
  {
    // gRPC sends straight from `data`, and may hold on to it for a moment after a failed call.
    const std::shared_ptr<void> borrowed(nullptr, [&](void*) { returned.Notify(); });
    status = Stripe(target, data.size(), [&](size_t channel, uint64_t start, uint64_t size) {
      return Translate(WriteStripe(*v1::Acceld::NewStub(Channel(channel)), target, start,
                                   data.subspan(start, size), options, borrowed));
    });
  }
  returned.WaitForNotification();
  return status;
}

absl::Status Connection::Read(const BulkTarget& target, std::span<char> data,
                              const CallOptions& options) {
  return Stripe(target, data.size(), [&](size_t channel, uint64_t start, uint64_t size) {
    return Translate(ReadStripe(*v1::Acceld::NewStub(Channel(channel)), target, start,
                                data.subspan(start, size), options));
  });
}

}  // namespace acceld::internal
