// The bytes of a TorchCalls, which the client writes and the worker reads.
// docs/pytorch-internals.md has the grammar, and _graph_definition.py writes a graph's part of it.
#pragma once

#include <c10/util/Exception.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

namespace acceld_torch {

// The first byte of a batch. It changes with anything in this folder that the other end sees.
inline constexpr uint8_t kEncodingVersion = 1;

enum class Record : uint8_t { kSettings, kCall, kGraph, kCopyGenerator, kTrim };

// Bits that say which optional parts a call has, and how it runs.
enum CallFlag : uint8_t {
  // It writes its outcome to a tensor, instead of failing the batch.
  kReplies = 1,
  // It changes nothing, and replies with the layouts that its results have.
  kDryRun = 2,
  kRandom = 4,
  // The generator is left as it was.
  kKeepsState = 8,
  // Some of its tensors require gradients, which may decide the kernel.
  kDifferentiated = 16,
  // Its results are the gradients of those tensors.
  kGradients = 32,
};

enum class Tag : uint8_t {
  kNone,
  kFalse,
  kTrue,
  kInteger,
  kUnsigned,
  kReal,
  kComplex,
  kText,
  kOwnDevice,
  kCpuDevice,
  kList,
  kTensor,
  // One that the record has had already.
  kSameTensor,
  kUndefinedTensor,
  // One of the client's own memory, with its bytes.
  kHostTensor,
  // A value of the graph that is running.
  kSlot,
  // In a reply: a tensor, without a place.
  kLayout,
};

enum TensorFlag : uint8_t { kConjugate = 1, kNegative = 2 };

// A generator's tensor has the length of its state in 8 bytes, and then PyTorch's own state. A
// state of 8 bytes is a seed.
inline constexpr int64_t kGeneratorBytes = 8192;

// The first byte of a reply, after its length.
enum class Outcome : uint8_t { kDone, kFailed };

// FNV-1a, which is the same in every process.
inline uint64_t HashOf(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : text) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return hash;
}

class Writer {
 public:
  template <typename Enum>
    requires std::is_enum_v<Enum>
  void Put(Enum value) {
    bytes_.push_back(static_cast<char>(value));
  }
  void Number(uint64_t value) {
    for (; value >= 128; value >>= 7) bytes_.push_back(static_cast<char>(value | 128));
    bytes_.push_back(static_cast<char>(value));
  }
  void Signed(int64_t value) {
    Number((static_cast<uint64_t>(value) << 1) ^ static_cast<uint64_t>(value >> 63));
  }
  template <typename T>
  void Fixed(T value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof(value));
  }
  void Text(std::string_view text) {
    Number(text.size());
    bytes_.append(text);
  }

  std::string& bytes() { return bytes_; }

 private:
  std::string bytes_;
};

// It throws rather than read past the end.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  std::string_view rest() const { return rest_; }

  std::string_view Bytes(uint64_t size) {
    TORCH_CHECK_VALUE(size <= rest_.size(), "the calls end in the middle of a value");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }
  template <typename T>
  T Fixed() {
    T value;
    Bytes(sizeof(value)).copy(reinterpret_cast<char*>(&value), sizeof(value));
    return value;
  }
  uint64_t Number() {
    uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
      const auto byte = Fixed<uint8_t>();
      TORCH_CHECK_VALUE(shift < 64, "the calls have a number of more than 64 bits");
      value |= static_cast<uint64_t>(byte & 127) << shift;
      if (byte < 128) return value;
    }
  }
  int64_t Signed() {
    const uint64_t value = Number();
    return static_cast<int64_t>((value >> 1) ^ -(value & 1));
  }
  // Of things that follow, each of a byte or more.
  size_t Count() {
    const uint64_t count = Number();
    TORCH_CHECK_VALUE(count <= rest_.size(), "the calls end in the middle of a list");
    return count;
  }
  size_t Index(size_t count, const char* what) {
    const uint64_t index = Number();
    TORCH_CHECK_VALUE(index < count, "there is no ", what, " ", index, "; there are ", count);
    return index;
  }
  std::string_view Text() { return Bytes(Number()); }

 private:
  std::string_view rest_;
};

}  // namespace acceld_torch
