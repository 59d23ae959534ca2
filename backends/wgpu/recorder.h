// Passes one queue's commands to wgpu. Belongs to that queue's thread, which it may block.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "backends/backend.h"
#include "backends/host/word_stager.h"
#include "backends/images.h"
#include "backends/wgpu/api.h"
#include "backends/wgpu/bind_groups.h"

namespace acceld::backend::wgpu {

class Recorder final : public host::WordStager {
 public:
  Recorder(const Context& context, Device& device, const Program& mover);

  // Waits until all that it has been given is done.
  absl::Status Finish();

 private:
  absl::Status WriteWords(std::string_view words, const Range& target) override;
  absl::Status ReadWords(const Range& source, const host::Rows& rows, char* target) override;
  absl::Status CopyWords(const Copy& copy) override;
  absl::Status ClearWords(const Range& range) override;
  absl::Status WriteTexels(std::string_view texels, const ImageTransfer& transfer) override;
  absl::Status CopyTexels(const ImageTransfer& transfer, uint64_t pitch) override;
  absl::Status Launch(const Dispatch& dispatch) override;
  bool NeedsCopy(const Dispatch& dispatch, size_t index) const override;

  absl::Status Bind(WGPUComputePassEncoder pass, const Dispatch& dispatch);
  WGPUCommandEncoder Encoder();
  absl::Status Submit();

  const Context& context_;
  GroupMaker groups_;
  Owned<WGPUCommandEncoder> encoder_;
  std::optional<WGPUSubmissionIndex> unfinished_;
  // What wgpu holds for work that has not finished, roughly.
  uint64_t held_bytes_ = 0;
  std::unique_ptr<Buffer> readback_;
};

}  // namespace acceld::backend::wgpu
