// Operations as the API's messages, for queues and graphs alike. Thread-safe.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "acceld/buffer.h"
#include "acceld/image.h"
#include "acceld/internal/state.h"
#include "acceld/operations.h"
#include "acceld/program.h"
#include "acceld/v1/command.pb.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/image.pb.h"

namespace acceld::internal {

google::protobuf::Duration ToDurationProto(absl::Duration duration);

void EncodeLaunch(const SessionState& session, const Kernel& kernel, const LaunchShape& shape,
                  absl::Span<const Argument> arguments, v1::Launch& out);
absl::Status EncodeStridedCopy(const SessionState& session, const StridedCopy& copy,
                               v1::StridedCopy& out);
absl::Status EncodeGemm(const SessionState& session, const Gemm& gemm, v1::Gemm& out);
v1::ImageDescription EncodeImage(const ImageOptions& options);
void EncodeImageCopy(const SessionState& session, const ImageCopy& copy, v1::ImageCopy& out);
void EncodeClear(const SessionState& session, const ImageRegion& region, std::string_view texel,
                 v1::ClearImage& out);

// That `bytes`, which are numbers of the format `given`, keep their values in a buffer of `stored`.
absl::Status CheckNumbers(std::string_view bytes, v1::NumberFormat given, v1::NumberFormat stored);

// These refuse a target of other numbers or of too small a size, which the messages cannot express.
absl::Status EncodeFill(const SessionState& session, const BufferRange& target,
                        std::string_view pattern, v1::NumberFormat format, v1::Fill& out);
absl::Status EncodeCopy(const SessionState& session, const BufferRange& source,
                        const BufferRange& target, v1::Copy& out);
absl::Status EncodeUpdate(const SessionState& session, const BufferRange& target,
                          std::string_view bytes, v1::NumberFormat format, v1::Update& out);

}  // namespace acceld::internal
