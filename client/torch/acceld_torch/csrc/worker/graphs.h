// Runs compiled graphs. A graph's definition is in a tensor of the client's, so that it survives
// parking. Where the device can, a part of a graph that comes back with the same addresses is
// recorded once and then replayed. For the worker's main thread.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "common/encoding.h"
#include "worker/accelerator.h"
#include "worker/caller.h"
#include "worker/decoder.h"
#include "worker/operators.h"
#include "worker/workspace.h"

namespace acceld_torch::worker {

class Graphs {
 public:
  // `running` gets the name of each operator as it starts.
  Graphs(Accelerator& accelerator, Workspace& workspace, Caller& caller, std::string_view& running)
      : accelerator_(accelerator), workspace_(workspace), caller_(caller), running_(running) {}

  // Takes the rest of a graph's record.
  void Run(Reader& in, Decoder& decoder, uint64_t settings);
  void ForgetRecordings() { recordings_.clear(); }

 private:
  struct Part {
    std::string_view nodes;
    // The slots that it needs of the inputs and earlier parts, and the places that it writes.
    std::vector<size_t> uses;
    bool can_record = false;
  };
  struct Definition {
    std::string bytes;
    std::vector<const Operator*> operators;
    size_t slot_count = 0;
    std::vector<Part> parts;
  };
  // The first slots have the graph's inputs and the places for its results.
  struct Frame {
    const Definition& definition;
    Decoder& decoder;
    std::vector<c10::IValue> slots;
  };
  struct Recorded {
    uint32_t runs = 0;
    uint64_t last_use = 0;
    std::unique_ptr<Recording> recording;
  };

  Definition& Load(uint64_t id, const at::Tensor& bytes);
  void RunPart(Part& part, Frame& frame, const std::string& key);
  void RunNodes(std::string_view nodes, Frame& frame);
  void EvictRecordings();

  Accelerator& accelerator_;
  Workspace& workspace_;
  Caller& caller_;
  std::string_view& running_;
  std::unordered_map<uint64_t, Definition> definitions_;
  size_t definition_bytes_ = 0;
  // By the part, the settings, and all that it was given.
  std::unordered_map<std::string, Recorded> recordings_;
  uint64_t clock_ = 0;
};

}  // namespace acceld_torch::worker
