// The states of a client's random number generators. Each lives in a tensor of the client's, and so
// survives swapping and parking. The worker keeps copies, since reading one waits for the device.
// For the worker's main thread.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <string>
#include <unordered_map>

#include "common/encoding.h"
#include "worker/decoder.h"

namespace acceld_torch::worker {

class Generators {
 public:
  struct Name {
    static Name Read(Reader& in, Decoder& decoder);

    // A generator gets a new one whenever it is seeded.
    uint64_t key = 0;
    at::Tensor tensor;
  };

  // While it lasts, libtorch's default generator for the device has that state.
  class Use {
   public:
    Use(Generators& generators, Name name, bool keeps_state);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    // Once the numbers have been drawn.
    void Finish();

   private:
    Generators& generators_;
    const Name name_;
    const bool keeps_state_;
  };

  explicit Generators(c10::Device device);

  void Copy(const Name& source, const Name& target);
  // Writes the states that have changed to their tensors. Every batch ends with it.
  void Save();

 private:
  const std::string& StateOf(const Name& name);

  at::Generator generator_;
  std::unordered_map<uint64_t, std::string> states_;
  std::map<uint64_t, at::Tensor> changed_;
};

}  // namespace acceld_torch::worker
