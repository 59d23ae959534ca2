// What the client works out once about each operator. Thread-safe.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace acceld_torch {

struct Operator {
  // It lasts as long as the process.
  static const Operator& Of(const c10::OperatorHandle& handle);
  static const Operator& Named(const char* name, const char* overload = "");

  explicit Operator(const c10::OperatorHandle& handle);
  const c10::FunctionSchema& schema() const { return handle.schema(); }

  c10::OperatorHandle handle;
  // With its overload, and without that or the underscore of one that works in place.
  std::string name;
  std::string base_name;
  uint64_t schema_hash;
  // The indices of the arguments that it may write.
  std::vector<size_t> mutables;
  // For each result, the index of the argument that it is.
  std::vector<std::optional<size_t>> aliases;
  // For each argument, whether its tensors may be the CPU's although they have axes.
  std::vector<bool> takes_host_tensors;
  std::optional<size_t> generator;
  bool is_random = false;
  // Whether it has `out` arguments; and whether it has those or new results, whose sizes it
  // decides.
  bool has_out = false;
  bool decides_sizes = false;
  // Whether those sizes depend on its tensors' values.
  bool depends_on_values = false;
};

}  // namespace acceld_torch
