// A compiled graph, as the client runs it: it makes the results' tensors, and queues one record.
// _compiler.py works out all that it is given. Thread-safe.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Device.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "client/remote.h"
#include "common/layout.h"

namespace acceld_torch {

class Graph {
 public:
  // A run has a list of numbers. A tensor's sizes, strides and offset are there, from `first` on.
  struct Shape {
    c10::ScalarType dtype;
    size_t rank;
    size_t first;
    // For an input, its index. For an output, that of the input or place which it is a view of.
    size_t base;
  };
  struct Description {
    std::string definition;
    bool is_random = false;
    // The first of the numbers are inputs of the graph, after its tensors.
    size_t number_count = 0;
    // Inputs whose strides the graph relies on.
    std::vector<Shape> strict_inputs;
    // Those for results. The last few are for values between its parts, and keep their addresses.
    std::vector<Shape> places;
    size_t lasting_count = 0;
    std::vector<Shape> outputs;
  };

  Graph(c10::DeviceIndex device, Description description)
      : remote_(Remote::At(device)), description_(std::move(description)) {}

  std::vector<at::Tensor> Run(std::vector<at::Tensor> inputs, const std::vector<int64_t>& numbers);

 private:
  // What it keeps on the device.
  struct Resident {
    uint64_t id;
    at::Tensor definition;
    std::vector<at::Tensor> lasting;
  };

  std::shared_ptr<const Resident> Load(const std::vector<int64_t>& numbers);

  Remote& remote_;
  const Description description_;
  std::mutex mutex_;
  std::shared_ptr<const Resident> resident_;
};

}  // namespace acceld_torch
