#include "server/worker/runtime/commands/video.h"

#include <array>
#include <string>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/video.pb.h"
#include "backends/video.h"
#include "base/api/errors.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "server/protocol/wire.h"
#include "server/worker/runtime/commands/copies.h"

namespace acceld::worker {
namespace {

absl::StatusOr<const backend::Codec*> CodecOf(const CommandDecoder& buffers,
                                              const wire::CodecStep& step) {
  ASSIGN_OR_RETURN(const backend::Range range, buffers.Resolve({step.codec}));
  return static_cast<const backend::Codec*>(range.buffer);
}

absl::Status WritePacket(WorkerQueue& queue, const backend::VideoPacket& packet,
                         const backend::Range& target) {
  const std::array<uint32_t, 2> header = {static_cast<uint32_t>(packet.data.size()), packet.key};
  std::string bytes = absl::StrCat(BytesOf(header), packet.data);
  if (bytes.size() > target.size) {
    return LimitExceeded("the packet and its header have ", bytes.size(),
                         " bytes, but the range has ", target.size);
  }
  // Whole words are quicker to write.
  if (RoundUp(bytes.size(), 4) <= target.size) bytes.resize(RoundUp(bytes.size(), 4));
  for (uint64_t done = 0; done < bytes.size(); done += wire::kMaxInlineBytes) {
    RETURN_IF_ERROR(WriteBytes(queue, {target.buffer, target.offset + done},
                               std::string_view(bytes).substr(done, wire::kMaxInlineBytes)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<BufferPool::Block> TakeCodec(backend::Device& device, BufferPool& pool,
                                            std::string_view description, uint64_t charged) {
  v1::CodecDescription parsed;
  CHECK(parsed.ParseFromString(description));
  ASSIGN_OR_RETURN(auto codec, dynamic_cast<backend::VideoSupport&>(device).CreateCodec(parsed));
  BufferPool::Block block = pool.Adopt(charged, std::move(codec));
  block.KeepAddress();
  return block;
}

absl::Status RunDecode(const CommandDecoder& buffers, WorkerQueue& queue, std::string_view body) {
  const auto step = wire::Take<wire::CodecStep>(body);
  ASSIGN_OR_RETURN(const backend::Codec* decoder, CodecOf(buffers, step));
  if (step.kind == wire::CodecStep::Kind::kFlush) return decoder->Flush();
  if (step.kind == wire::CodecStep::Kind::kSend)
    return decoder->SendPacket(step.number, step.key != 0, body);
  ASSIGN_OR_RETURN(const backend::Range image, buffers.Resolve(step.range));
  return decoder->ReceiveFrame(queue.Lend(), step.number, *image.buffer);
}

absl::Status RunEncode(const CommandDecoder& buffers, WorkerQueue& queue, std::string_view body) {
  const auto step = wire::Take<wire::CodecStep>(body);
  ASSIGN_OR_RETURN(const backend::Codec* encoder, CodecOf(buffers, step));
  if (step.kind == wire::CodecStep::Kind::kFlush) return encoder->Flush();
  ASSIGN_OR_RETURN(const backend::Range range, buffers.Resolve(step.range));
  if (step.kind == wire::CodecStep::Kind::kSend)
    return encoder->SendFrame(queue.Lend(), step.number, step.key != 0, *range.buffer);
  ASSIGN_OR_RETURN(const backend::VideoPacket packet, encoder->ReceivePacket(step.number));
  return WritePacket(queue, packet, range);
}

}  // namespace acceld::worker
