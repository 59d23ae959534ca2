// A Stager for an API whose copies take only whole words of two different buffers, and whose fills
// only zeros, as WebGPU's do. A kernel, the mover, does the rest. backends/wgsl has its source.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "backends/host/stager.h"
#include "backends/images.h"

namespace acceld::backend::host {

// Which of the bytes that are read are wanted.
struct Rows {
  uint64_t wanted_bytes() const { return size * count; }
  // Puts them one after another.
  void Gather(const char* read, char* target) const;

  uint64_t first = 0;
  uint64_t size = 0;
  uint64_t count = 1;
  uint64_t pitch = 0;
};

class WordStager : public Stager {
 public:
  absl::Status Transfer(const ImageTransfer& transfer);

 protected:
  // Between a texture and a buffer, rows begin at multiples of this.
  static constexpr uint64_t kRowAlignment = 256;

  // No read or write is larger than `chunk_bytes`, which is 1 MiB or more.
  WordStager(Device& device, const Program& mover, uint64_t binding_alignment, uint64_t chunk_bytes)
      : Stager(device),
        mover_(mover),
        binding_alignment_(binding_alignment),
        chunk_bytes_(chunk_bytes) {}

  // These run in order with each other. All of their buffers are device-local.
  virtual absl::Status WriteWords(std::string_view words, const Range& target) = 0;
  virtual absl::Status ReadWords(const Range& source, const Rows& rows, char* target) = 0;
  virtual absl::Status CopyWords(const Copy& copy) = 0;
  virtual absl::Status ClearWords(const Range& range) = 0;
  virtual absl::Status WriteTexels(std::string_view texels, const ImageTransfer& transfer) = 0;
  // With the rows `pitch` bytes apart, which is a multiple of kRowAlignment.
  virtual absl::Status CopyTexels(const ImageTransfer& transfer, uint64_t pitch) = 0;
  virtual absl::Status Launch(const Dispatch& dispatch) = 0;
  // Whether a range that the launch only reads must be replaced with a copy. The index after the
  // last binding stands for the indirect grid.
  virtual bool NeedsCopy(const Dispatch& dispatch, size_t index) const = 0;

  using Stager::Run;
  absl::Status Upload(const char* source, const Range& target) override;

 private:
  absl::Status Download(const Range& source, char* target) final;
  absl::Status Run(const Copy& copy) final;
  absl::Status Run(const Fill& fill) final;
  absl::Status Run(const Dispatch& dispatch) final;

  absl::Status TransferPiece(const ImageTransfer& transfer);
  // Copies with the mover, or with a `pattern` fills.
  absl::Status Move(const Range& source, const Range& target, std::optional<uint32_t> pattern);
  // Small ones are used again once the caller has released them.
  absl::StatusOr<std::shared_ptr<Buffer>> Temporary(uint64_t size);

  const Program& mover_;
  const uint64_t binding_alignment_;
  const uint64_t chunk_bytes_;
  std::vector<std::shared_ptr<Buffer>> temporaries_;
};

}  // namespace acceld::backend::host
