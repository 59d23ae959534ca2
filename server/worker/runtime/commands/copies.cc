#include "server/worker/runtime/commands/copies.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "backends/images.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::worker {
namespace {

using compile::CommandSink;

// What passes through scratch memory at once. No budget is charged for that, so it is small.
constexpr uint64_t kScratchPieceBytes = 8 * kMiB;
// Bytes on their way between images are in the first, and whole texels in the second.
constexpr size_t kBetweenImagesSlot = 0;
constexpr size_t kWholeTexelsSlot = 1;

absl::Status FillWords(CommandSink& sink, const backend::Range& target, uint32_t pattern) {
  return target.size == 0 ? absl::OkStatus() : sink.Enqueue(backend::Fill{target, pattern});
}

absl::Status TransferTexels(CommandSink& sink, const Place& texels, const backend::Range& bytes,
                            bool to_image) {
  return ForEachTransfer(texels, bytes, to_image,
                         [&](const backend::ImageTransfer& each) { return sink.Enqueue(each); });
}

// No more than a piece, which starts or ends within a texel, or whose buffer is not aligned.
absl::Status TransferUnaligned(CommandSink& sink, const Place& image, const backend::Range& bytes,
                               bool to_image) {
  const uint64_t unit = image.image()->texel_bytes();
  const uint64_t skipped = image.range.offset % unit;
  const uint64_t size = RoundUp(skipped + bytes.size, unit);
  const Place texels{{image.range.buffer, image.range.offset - skipped, size}, image.box};
  ASSIGN_OR_RETURN(const backend::Range scratch, sink.Scratch(kWholeTexelsSlot, size));
  if (!to_image || size > bytes.size)
    RETURN_IF_ERROR(TransferTexels(sink, texels, scratch, /*to_image=*/false));
  if (!to_image) {
    return sink.Enqueue(
        backend::Copy{{scratch.buffer, skipped, bytes.size}, bytes.buffer, bytes.offset});
  }
  RETURN_IF_ERROR(sink.Enqueue(backend::Copy{bytes, scratch.buffer, skipped}));
  return TransferTexels(sink, texels, scratch, /*to_image=*/true);
}

absl::Status TransferBytes(CommandSink& sink, const Place& image, const backend::Range& bytes,
                           bool to_image) {
  const uint64_t start = bytes.buffer->properties().address + bytes.offset;
  if ((image.range.offset | bytes.size | start) % image.image()->texel_bytes() == 0)
    return TransferTexels(sink, image, bytes, to_image);
  for (uint64_t done = 0; done < bytes.size; done += kScratchPieceBytes) {
    const uint64_t size = std::min(kScratchPieceBytes, bytes.size - done);
    RETURN_IF_ERROR(TransferUnaligned(sink, image.Part(done, size),
                                      {bytes.buffer, bytes.offset + done, size}, to_image));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CopyBytes(CommandSink& sink, const Place& source, const Place& target) {
  const uint64_t total = source.range.size;
  if (total == 0) return absl::OkStatus();
  if (source.image() == nullptr) {
    if (target.image() != nullptr)
      return TransferBytes(sink, target, source.range, /*to_image=*/true);
    return sink.Enqueue(backend::Copy{source.range, target.range.buffer, target.range.offset});
  }
  if (target.image() == nullptr)
    return TransferBytes(sink, source, target.range, /*to_image=*/false);
  for (uint64_t done = 0; done < total; done += kScratchPieceBytes) {
    const uint64_t size = std::min(kScratchPieceBytes, total - done);
    ASSIGN_OR_RETURN(const backend::Range scratch, sink.Scratch(kBetweenImagesSlot, size));
    RETURN_IF_ERROR(TransferBytes(sink, source.Part(done, size), scratch, /*to_image=*/false));
    RETURN_IF_ERROR(TransferBytes(sink, target.Part(done, size), scratch, /*to_image=*/true));
  }
  return absl::OkStatus();
}

absl::Status WriteBytes(CommandSink& sink, const backend::Range& target, std::string_view bytes) {
  if (bytes.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const backend::Range staged, sink.Stage(bytes, /*alignment=*/16));
  return CopyBytes(sink, {staged}, {{target.buffer, target.offset, staged.size}});
}

absl::Status FillBuffer(CommandSink& sink, const backend::Range& target, std::string_view pattern) {
  std::array<char, 4096> run;
  const auto repeat = [&](uint64_t phase, uint64_t size) {
    for (uint64_t i = 0; i < size; ++i) run[i] = pattern[(phase + i) % pattern.size()];
    return std::string_view(run.data(), size);
  };
  if (pattern.size() > 4 && pattern.substr(0, pattern.size() - 4) != pattern.substr(4)) {
    // Devices fill only with words, so write a run of the pattern and keep doubling it.
    uint64_t done = std::min<uint64_t>(target.size, run.size());
    RETURN_IF_ERROR(WriteBytes(sink, target, repeat(0, done)));
    for (; done < target.size; done *= 2) {
      const backend::Range source{target.buffer, target.offset, std::min(done, target.size - done)};
      RETURN_IF_ERROR(sink.Enqueue(backend::Copy{source, target.buffer, target.offset + done}));
    }
    return absl::OkStatus();
  }
  // Whole words in the middle, and up to three bytes at each end.
  const uint64_t head =
      std::min(-(target.buffer->properties().address + target.offset) % 4, target.size);
  const uint64_t middle = (target.size - head) / 4 * 4;
  uint32_t word = 0;
  std::memcpy(&word, repeat(head, sizeof(word)).data(), sizeof(word));
  RETURN_IF_ERROR(WriteBytes(sink, target, repeat(0, head)));
  RETURN_IF_ERROR(FillWords(sink, {target.buffer, target.offset + head, middle}, word));
  return WriteBytes(sink, {target.buffer, target.offset + head + middle},
                    repeat(head + middle, target.size - head - middle));
}

absl::Status ClearImage(CommandSink& sink, const Place& target, std::string_view texel) {
  ASSIGN_OR_RETURN(const backend::Range run,
                   sink.Scratch(kWholeTexelsSlot, std::min(kScratchPieceBytes, target.range.size)));
  RETURN_IF_ERROR(FillBuffer(sink, run, texel));
  return RepeatInto(target, run,
                    [&](const backend::ImageTransfer& each) { return sink.Enqueue(each); });
}

}  // namespace acceld::worker
