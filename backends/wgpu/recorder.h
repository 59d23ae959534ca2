// Passes one queue's commands to wgpu. Belongs to that queue's thread, which it may block.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "backends/host/stager.h"
#include "backends/images.h"
#include "backends/wgpu/api.h"
#include "backends/wgpu/bind_groups.h"

namespace acceld::backend::wgpu {

// What a Recorder needs as its `mover`.
absl::StatusOr<std::unique_ptr<Program>> LoadMover(const Context& context);

class Recorder final : public host::Stager {
 public:
  Recorder(const Context& context, Device& device, const Program& mover)
      : Stager(device), context_(context), mover_(mover), groups_(context) {}

  absl::Status Transfer(const ImageTransfer& transfer);
  // Waits until all that it has been given is done.
  absl::Status Finish();

 private:
  using Stager::Run;
  absl::Status Upload(const char* source, const Range& target) override;
  absl::Status Download(const Range& source, char* target) override;
  absl::Status Run(const Copy& copy) override;
  absl::Status Run(const Fill& fill) override;
  absl::Status Run(const Dispatch& dispatch) override;

  absl::Status TransferPiece(const ImageTransfer& transfer);
  absl::Status DownloadTexels(const ImageTransfer& transfer, char* target);
  // With the rows `pitch` bytes apart, which is a multiple of 256 unless there is only one.
  absl::Status CopyTexels(const ImageTransfer& transfer, uint64_t pitch);
  // Copies with the mover, or with a `pattern` fills.
  absl::Status Move(const Range& source, const Range& target, std::optional<uint32_t> pattern);
  // Within one launch a buffer may be written, or only read, but not both. This replaces `range`
  // with a copy, if the launch writes its buffer.
  absl::StatusOr<std::unique_ptr<Buffer>> Detach(const Dispatch& dispatch, Range& range);
  absl::Status Bind(WGPUComputePassEncoder pass, const Dispatch& dispatch,
                    std::span<const Range> ranges);
  WGPUCommandEncoder Encoder();
  absl::Status Submit();

  const Context& context_;
  const Program& mover_;
  GroupMaker groups_;
  Owned<WGPUCommandEncoder> encoder_;
  std::optional<WGPUSubmissionIndex> unfinished_;
  // What wgpu holds for work that has not finished, roughly.
  uint64_t held_bytes_ = 0;
  std::unique_ptr<Buffer> readback_;
};

}  // namespace acceld::backend::wgpu
