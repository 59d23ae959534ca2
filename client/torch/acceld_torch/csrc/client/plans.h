// Works out a call's results before it has run, so that the client need not wait for it.
// Thread-safe.
//
// A signature is all about a call but its tensors' values, and a family leaves out their sizes too.
// The first call of a family is a dry run in the worker, which has the truth. Its second signature
// is one too, and shows whether PyTorch's meta kernel agrees. If so, that gives the sizes from then
// on, and the results keep the types and the order of axes that the worker's had.
#pragma once

#include <ATen/core/ivalue.h>

#include <memory>
#include <optional>
#include <vector>

#include "client/calls.h"
#include "common/layout.h"

namespace acceld_torch {

struct Plan {
  struct Result {
    // Set unless it is a tensor, or a list of them.
    std::optional<c10::IValue> constant;
    bool is_list = false;
    // How many of `tensors` are its own.
    size_t count = 0;
  };

  // Of the defined tensors that it may write, as they will be.
  std::vector<Layout> mutated;
  // Those that are no arguments, and their tensors. Nothing stands for an undefined one.
  std::vector<Result> results;
  std::vector<std::optional<Layout>> tensors;
};

// It throws the operator's error, if it waits for the worker.
std::shared_ptr<const Plan> PlanFor(const Call& call);

// For a call that needs no plan: whether one with the same operator and types has succeeded. Until
// then the client waits for it, so that an unsupported type is an error in the right place.
class Trial {
 public:
  explicit Trial(const Call& call);
  bool is_needed() const { return is_needed_; }
  void NoteSuccess() const;

 private:
  size_t key_;
  bool is_needed_;
};

}  // namespace acceld_torch
