// A random number generator of the device. Its state is PyTorch's own for the worker's device, so a
// seed gives the numbers that it gives there. Only reading that state takes a round trip.
// Thread-safe.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <c10/core/GeneratorImpl.h>

#include <cstdint>
#include <mutex>
#include <string>

#include "client/batch.h"
#include "client/remote.h"

namespace acceld_torch {

// Unlike that of any other process which has had the session.
uint64_t NewKey();

// The state as the worker has it.
struct RemoteState {
  void Write(Batch& batch) const {
    batch.out().Fixed(key);
    batch.WriteTensor(tensor);
    // The worker writes it at the end of the batch.
    batch.Keep(tensor);
  }
  // Another, with the state that this has after the calls so far.
  RemoteState Snapshot(Remote& remote) const;

  uint64_t key = 0;
  at::Tensor tensor;
};

class Generator final : public c10::GeneratorImpl {
 public:
  static const at::Generator& Default(c10::DeviceIndex index);
  static at::Generator Make(c10::DeviceIndex index);
  // Of `given`, or else of the default one.
  static RemoteState StateFor(Remote& remote, const c10::IValue& given);

  explicit Generator(c10::DeviceIndex index);

  void set_current_seed(uint64_t seed) override;
  uint64_t current_seed() const override;
  uint64_t seed() override;
  void set_offset(uint64_t offset) override;
  uint64_t get_offset() const override;
  void set_state(const c10::TensorImpl& state) override;
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override;

 private:
  Generator* clone_impl() const override;
  void Reset(std::string state);
  std::string State() const;

  // PyTorch's own lock is held while Python waits for a state, so calls cannot take that one.
  mutable std::mutex state_mutex_;
  // What it was last set to. It begins with the seed, and may have nothing else.
  std::string initial_;
  // Undefined until it has been used since.
  RemoteState remote_;
};

}  // namespace acceld_torch
