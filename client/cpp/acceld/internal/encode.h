// Operations as the API's messages, for queues and graphs alike. Thread-safe.
#pragma once

#include "acceld/internal/state.h"

namespace acceld::internal {

google::protobuf::Duration ToDurationProto(absl::Duration duration);

void EncodeLaunch(const SessionState& session, const Kernel& kernel, const LaunchShape& shape,
                  absl::Span<const Argument> arguments, v1::Launch& out);
void EncodeFill(const SessionState& session, const BufferRange& target, std::string_view pattern,
                v1::Fill& out);
void EncodeStridedCopy(const SessionState& session, const StridedCopy& copy, v1::StridedCopy& out);
void EncodeGemm(const SessionState& session, const Gemm& gemm, v1::Gemm& out);

// These refuse a target that was given too small a size, which the messages cannot express.
absl::Status EncodeCopy(const SessionState& session, const BufferRange& source,
                        const BufferRange& target, v1::Copy& out);
absl::Status EncodeUpdate(const SessionState& session, const BufferRange& target,
                          std::string_view bytes, v1::Update& out);

}  // namespace acceld::internal
