#include "backends/shaders/control_flow.h"

#include <algorithm>
#include <cstdint>
#include <glslang/SPIRV/spirv.hpp11>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "base/status_macros.h"

namespace acceld::backend::shaders {
namespace {

class FlowGraph {
 public:
  void Add(const spv_parsed_instruction_t& instruction) {
    const Words words(instruction.words, instruction.num_words);
    switch (spv::Op{instruction.opcode}) {
      case spv::Op::OpLabel:
        current_ = words[1];
        break;
      case spv::Op::OpLoopMerge:
        blocks_[words[1]].ends_loop = current_;
        if (words[2] != current_) blocks_[words[2]].continues_loop = current_;
        break;
      case spv::Op::OpSelectionMerge:
        blocks_[current_].merge = words[1];
        break;
      case spv::Op::OpBranch:
        blocks_[current_].successors = {words[1]};
        break;
      case spv::Op::OpBranchConditional:
        blocks_[current_].successors = {words[2], words[3]};
        break;
      case spv::Op::OpSwitch:
        switches_.push_back(current_);
        for (const auto& operand :
             std::span(instruction.operands, instruction.num_operands).subspan(1)) {
          if (operand.type == SPV_OPERAND_TYPE_ID)
            blocks_[current_].successors.push_back(words[operand.offset]);
        }
        break;
      default:
        break;
    }
  }

  bool AnySwitchLeavesLoop() const {
    return std::ranges::any_of(switches_, [this](uint32_t label) { return LeavesLoop(label); });
  }

 private:
  // Its numbers are labels, or 0. A loop is known by that of its header.
  struct Block {
    std::vector<uint32_t> successors;
    uint32_t merge = 0;
    uint32_t ends_loop = 0;
    uint32_t continues_loop = 0;
  };

  bool LeavesLoop(uint32_t label) const {
    const Block& header = blocks_.at(label);
    // A loop within the switch is entered before its other blocks are reached.
    absl::flat_hash_set<uint32_t> reached = {0, header.merge};
    for (std::vector<uint32_t> pending = header.successors; !pending.empty();) {
      const auto next = blocks_.find(pending.back());
      pending.pop_back();
      if (next == blocks_.end() || !reached.insert(next->first).second) continue;
      const Block& block = next->second;
      if (!reached.contains(block.ends_loop)) return true;
      if (reached.contains(block.continues_loop))
        pending.insert(pending.end(), block.successors.begin(), block.successors.end());
    }
    return false;
  }

  absl::flat_hash_map<uint32_t, Block> blocks_;
  std::vector<uint32_t> switches_;
  uint32_t current_ = 0;
};

}  // namespace

absl::StatusOr<bool> LeavesLoopFromSwitch(Words words) {
  FlowGraph graph;
  RETURN_IF_ERROR(ForEachInstruction(words, [&](const auto& next) { graph.Add(next); }));
  return graph.AnySwitchLeavesLoop();
}

}  // namespace acceld::backend::shaders
