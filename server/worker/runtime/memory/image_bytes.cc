#include "server/worker/runtime/memory/image_bytes.h"

#include <algorithm>

#include "backends/features.h"
#include "base/status_macros.h"

namespace acceld::worker {

absl::Status ForEachTransfer(const Place& texels, const backend::Range& bytes, bool to_image,
                             TransferVisitor visit) {
  const auto& [image, offset, size] = texels.range;
  const uint64_t unit = texels.image()->texel_bytes();
  const auto transfer = [&](const ImageBox& box, uint64_t before) {
    return visit(
        {image, box, {bytes.buffer, bytes.offset + before * unit, box.texels() * unit}, to_image});
  };
  return texels.box.texels() > 0
             ? ForEachBox(texels.box, offset / unit, size / unit, transfer)
             : ForEachBox(*texels.image(), offset / unit, size / unit, transfer);
}

absl::Status RepeatInto(const Place& texels, const backend::Range& bytes, TransferVisitor visit) {
  for (uint64_t done = 0; done < texels.range.size; done += bytes.size) {
    const Place part = texels.Part(done, std::min(bytes.size, texels.range.size - done));
    RETURN_IF_ERROR(ForEachTransfer(part, bytes, /*to_image=*/true, visit));
  }
  return absl::OkStatus();
}

absl::Status EnqueueCopy(backend::Device& device, backend::Queue& queue,
                         const backend::Copy& copy) {
  const Place source{copy.source};
  const Place target{{copy.target, copy.target_offset, copy.source.size}};
  const auto enqueue = [&](const backend::ImageTransfer& transfer) {
    return backend::EnqueueLibraryCall(device, queue, transfer);
  };
  if (source.image() != nullptr)
    return ForEachTransfer(source, target.range, /*to_image=*/false, enqueue);
  if (target.image() != nullptr)
    return ForEachTransfer(target, source.range, /*to_image=*/true, enqueue);
  return queue.Enqueue(copy);
}

}  // namespace acceld::worker
