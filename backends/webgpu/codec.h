// An encoder or a decoder of the browser's.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "acceld/v1/video.pb.h"
#include "backends/attached/connection.h"
#include "backends/video.h"

namespace acceld::backend::webgpu {

absl::StatusOr<std::unique_ptr<Codec>> CreateBrowserCodec(attached::Connection& connection,
                                                          const v1::CodecDescription& description);

}  // namespace acceld::backend::webgpu
