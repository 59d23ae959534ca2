// The table of operations. A new one adds its two functions and a line of VisitOperation here, and
// defines the functions in a file of this folder. The session's lock is held.
#pragma once

#include <optional>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "acceld/v1/command.pb.h"
#include "base/api/errors.h"
#include "server/core/validation/operation_builder.h"
#include "server/protocol/wire.h"

namespace acceld::core {

// Check appends a valid operation's body and accesses to the builder. For one that has been
// refused, AddOutputs names what it was to write, so that those bytes are marked as failed.
absl::Status Check(const v1::Launch& launch, OperationBuilder& builder);
void AddOutputs(const v1::Launch& launch, OperationBuilder& builder);
absl::Status Check(const v1::Copy& copy, OperationBuilder& builder);
void AddOutputs(const v1::Copy& copy, OperationBuilder& builder);
absl::Status Check(const v1::StridedCopy& copy, OperationBuilder& builder);
void AddOutputs(const v1::StridedCopy& copy, OperationBuilder& builder);
absl::Status Check(const v1::Fill& fill, OperationBuilder& builder);
void AddOutputs(const v1::Fill& fill, OperationBuilder& builder);
absl::Status Check(const v1::Update& update, OperationBuilder& builder);
void AddOutputs(const v1::Update& update, OperationBuilder& builder);
absl::Status Check(const v1::Gemm& gemm, OperationBuilder& builder);
void AddOutputs(const v1::Gemm& gemm, OperationBuilder& builder);
absl::Status Check(const v1::ImageCopy& copy, OperationBuilder& builder);
void AddOutputs(const v1::ImageCopy& copy, OperationBuilder& builder);
absl::Status Check(const v1::ClearImage& clear, OperationBuilder& builder);
void AddOutputs(const v1::ClearImage& clear, OperationBuilder& builder);
absl::Status Check(const v1::Replay& replay, OperationBuilder& builder);
void AddOutputs(const v1::Replay& replay, OperationBuilder& builder);
absl::Status Check(const v1::TorchCalls& torch, OperationBuilder& builder);
void AddOutputs(const v1::TorchCalls& torch, OperationBuilder& builder);
absl::Status Check(const v1::Decode& decode, OperationBuilder& builder);
void AddOutputs(const v1::Decode& decode, OperationBuilder& builder);
absl::Status Check(const v1::Encode& encode, OperationBuilder& builder);
void AddOutputs(const v1::Encode& encode, OperationBuilder& builder);

// These write nothing.
absl::Status Check(const v1::Read& read, OperationBuilder& builder);
inline void AddOutputs(const v1::Read& /*read*/, OperationBuilder& /*builder*/) {}
absl::Status Check(const v1::Recover& recover, OperationBuilder& builder);
inline void AddOutputs(const v1::Recover& /*recover*/, OperationBuilder& /*builder*/) {}
absl::Status Check(const v1::Barrier& barrier, OperationBuilder& builder);
inline void AddOutputs(const v1::Barrier& /*barrier*/, OperationBuilder& /*builder*/) {}

// Calls `visit` with the kind and the message of the operation in `request`, if it has one.
// `Request` is a v1::SubmitRequest or a v1::GraphNode.
template <typename Request, typename Visitor>
void VisitOperation(const Request& request, Visitor visit) {
  using enum wire::OperationKind;
  if (request.has_launch()) return visit(kLaunch, request.launch());
  if (request.has_copy()) return visit(kCopy, request.copy());
  if (request.has_strided_copy()) return visit(kStridedCopy, request.strided_copy());
  if (request.has_fill()) return visit(kFill, request.fill());
  if (request.has_update()) return visit(kUpdate, request.update());
  if (request.has_gemm()) return visit(kGemm, request.gemm());
  if (request.has_image_copy()) return visit(kImageCopy, request.image_copy());
  if (request.has_clear_image()) return visit(kClearImage, request.clear_image());
  if constexpr (std::is_same_v<Request, v1::SubmitRequest>) {
    if (request.has_replay()) return visit(kReplay, request.replay());
    if (request.has_read()) return visit(kRead, request.read());
    if (request.has_recover()) return visit(kRecover, request.recover());
    if (request.has_barrier()) return visit(kBarrier, request.barrier());
    if (request.has_torch()) return visit(kTorch, request.torch());
    if (request.has_decode()) return visit(kDecode, request.decode());
    if (request.has_encode()) return visit(kEncode, request.encode());
  }
}

// Checks the operation in `request`, and sets its kind.
template <typename Request>
absl::Status CheckOperation(const Request& request, OperationBuilder& builder) {
  std::optional<absl::Status> verdict;
  VisitOperation(request, [&](wire::OperationKind kind, const auto& message) {
    verdict = Check(message, builder);
    builder.operation().kind = kind;
  });
  if (verdict) return *std::move(verdict);
  return InvalidArgument("it is empty, or of a kind that this daemon does not know");
}

}  // namespace acceld::core
