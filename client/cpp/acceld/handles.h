// Memory and sync points that other programs on the daemon's host have too, through file
// descriptors. The session must be on a Unix socket. The caller closes the descriptors that it
// gets, and keeps those that it gives. docs/handles.md has the rules. Thread-safe.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/buffer.h"
#include "acceld/device.h"
#include "acceld/image.h"
#include "acceld/sync_point.h"
#include "acceld/v1/handles.pb.h"

namespace acceld {

struct NativeHandle {
  int descriptor = -1;
  v1::NativeMemory memory;
};

template <typename Object>
struct Exported {
  Object object;
  NativeHandle handle;
};

// A new one, all zeros. With `color_attachment`, the other program can render to the image.
absl::StatusOr<Exported<Buffer>> ExportBuffer(const Device& device, uint64_t size);
absl::StatusOr<Exported<Image>> ExportImage(const Device& device, const ImageOptions& options,
                                            bool color_attachment = false);
absl::StatusOr<Buffer> ImportBuffer(const Device& device, const NativeHandle& handle,
                                    uint64_t size);
absl::StatusOr<Image> ImportImage(const Device& device, const NativeHandle& handle,
                                  const ImageOptions& options, bool color_attachment = false);

// A socket that becomes readable when the operation has ended. It then has "ok" after a success.
absl::StatusOr<int> DescriptorOf(const SyncPoint& point);
// Has the daemon signal the gate when `descriptor` is readable.
absl::Status SignalWhenReadable(const Gate& gate, int descriptor);

}  // namespace acceld
