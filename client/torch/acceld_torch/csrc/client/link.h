// The session, which belongs to the Python package acceld: these call the methods of _link.Link.
// Any thread may call them, but not with a lock of this library's, since they take the
// interpreter's. Python's exceptions pass through.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/Storage.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

namespace acceld_torch {

// Bytes of one of the session's buffers.
struct BufferRange {
  uint64_t buffer = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
};

// Bytes of this process, which Python may keep after a call has been interrupted.
struct HostBytes {
  c10::Storage owner;
  void* data;
  size_t size;
};

struct NewBuffer {
  // 0 after a refusal.
  uint64_t id = 0;
  // The field of a TorchCalls that names it, or else why it was refused.
  std::string text;
};

class Link {
 public:
  // 0 if the daemon cannot be reached.
  static c10::DeviceIndex DeviceCount() noexcept;

  explicit Link(c10::DeviceIndex index) : index_(index) {}

  // It calls Remote::Attach.
  void Open() const;
  NewBuffer Allocate(uint64_t size) const;
  // Free and total bytes.
  std::pair<size_t, size_t> MemoryInfo() const;

  // Each of the rest first sends the batches that have been sealed.
  void Send() const;
  void Free(uint64_t buffer) const;
  void Read(BufferRange source, HostBytes target) const;
  void Write(HostBytes source, BufferRange target) const;
  void CopyFrom(const Link& other, BufferRange source, BufferRange target) const;
  void Synchronize() const;
  bool IsIdle() const;

  // For events, which are numbers.
  uint64_t Mark(bool timed) const;
  bool HasPassed(uint64_t mark) const;
  void Await(uint64_t mark) const;
  double MillisecondsBetween(uint64_t first, uint64_t second) const;

 private:
  const c10::DeviceIndex index_;
};

}  // namespace acceld_torch
