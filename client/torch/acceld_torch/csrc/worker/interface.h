// What acceld's worker and this package's worker library say to each other. The library is built
// against the host's PyTorch, perhaps by another compiler, so only plain data crosses. One thread
// makes all calls into it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace acceld::torch_interface {

// The library's only symbol, a function that returns its Library. Its number changes with this
// file.
inline constexpr const char* kEntryPoint = "AcceldTorchLibrary1";

// The worker's side. The library makes one call at a time, from any thread, during a call into it.
struct Host {
  void* context;
  // Zeroed device memory that has been charged to the session. On a refusal it returns null, and
  // `reason` lasts until the next call.
  void* (*allocate)(void* context, uint64_t size, const char** reason);
  // No unfinished work uses it.
  void (*release)(void* context, void* memory);
};

struct Buffer {
  // Unlike its address, this is never another buffer's.
  uint64_t id;
  uint64_t address;
  uint64_t size;
};

// Its texts last until the next call.
struct Failure {
  // The index of the call that failed. Those before it have run, and those after it have not.
  uint32_t call;
  // The name of the exception's class in Python.
  const char* exception;
  const char* message;
};

// Where there is a Failure, null means success.
struct Library {
  // The first call. `device` is PyTorch's name, such as "cpu" or "cuda:0".
  const Failure* (*start)(const Host* host, const char* device);
  // Enqueues `calls`, which may be any bytes, on `stream`. Without a stream it runs them.
  const Failure* (*run)(void* stream, const Buffer* buffers, size_t buffer_count, const char* calls,
                        size_t size);
  // Releases the memory that it does not need at the moment, and forgets the driver's graphs.
  void (*trim)();
};

}  // namespace acceld::torch_interface
