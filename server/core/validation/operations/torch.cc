// A batch of PyTorch's calls. Only the worker reads them, and checks their tensors against these
// ranges.
#include <cstdint>

#include "absl/status/status.h"
#include "acceld/v1/command.pb.h"
#include "acceld/v1/device.pb.h"
#include "base/api/errors.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "server/core/model/buffer.h"
#include "server/core/model/operation.h"
#include "server/core/validation/arguments.h"
#include "server/core/validation/checks.h"
#include "server/core/validation/operation_builder.h"
#include "server/core/validation/operations/operations.h"
#include "server/protocol/wire.h"

namespace acceld::core {

absl::Status Check(const v1::TorchCalls& torch, OperationBuilder& builder) {
  constexpr int kMaxTorchBuffers = 65'536;
  RETURN_IF_ERROR(CheckFeature(builder.device().info(), v1::FEATURE_TORCH));
  if (torch.buffers_size() > kMaxTorchBuffers) {
    return LimitExceeded("it names ", torch.buffers_size(), " buffers; the limit is ",
                         kMaxTorchBuffers);
  }
  Operation& operation = builder.operation();
  operation.body += BytesOf(wire::Torch{static_cast<uint64_t>(torch.buffers_size())});
  for (const v1::BufferRange& buffer : torch.buffers()) {
    ASSIGN_OR_RETURN(const wire::Range range, builder.Use(buffer, v1::BUFFER_USAGE_STORAGE));
    if (const Buffer& found = ***builder.FindBuffer(buffer.buffer()); found.shared != nullptr)
      return CheckUsage(found, v1::BUFFER_USAGE_TRANSFER_DESTINATION);
    operation.body += BytesOf(range);
    operation.AddAccess(range, wire::Access::Mode::kModify);
  }
  operation.body += torch.calls();
  return absl::OkStatus();
}

void AddOutputs(const v1::TorchCalls& torch, OperationBuilder& builder) {
  for (const v1::BufferRange& buffer : torch.buffers()) builder.AddOutput(buffer);
}

}  // namespace acceld::core
