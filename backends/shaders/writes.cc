#include "backends/shaders/writes.h"

#include <glslang/SPIRV/spirv.hpp11>
#include <span>

namespace acceld::backend::shaders {

void Writes::Add(uint32_t function, const spv_parsed_instruction_t& instruction) {
  const auto root_of = [this](uint32_t id) { return roots_.contains(id) ? roots_[id] : id; };
  switch (spv::Op{instruction.opcode}) {
    case spv::Op::OpAccessChain:
    case spv::Op::OpInBoundsAccessChain:
    case spv::Op::OpPtrAccessChain:
    case spv::Op::OpCopyObject:
      roots_[instruction.result_id] = root_of(instruction.words[3]);
      return;
    case spv::Op::OpLoad:
    case spv::Op::OpAtomicLoad:
    case spv::Op::OpArrayLength:
    case spv::Op::OpCooperativeMatrixLoadKHR:
    case spv::Op::OpCooperativeMatrixLoadNV:
      return;
    case spv::Op::OpCopyMemory:
      used_[function].insert(instruction.words[1]);
      return;
    default:
      for (const auto& operand : std::span(instruction.operands, instruction.num_operands)) {
        if (operand.type == SPV_OPERAND_TYPE_ID)
          used_[function].insert(instruction.words[operand.offset]);
      }
  }
}

std::set<uint32_t> Writes::In(const std::set<uint32_t>& functions) const {
  // Only now are all roots known, since a phi may name a pointer before its definition.
  std::set<uint32_t> ids;
  for (const uint32_t function : functions) {
    const auto used = used_.find(function);
    if (used == used_.end()) continue;
    for (const uint32_t id : used->second) {
      const auto root = roots_.find(id);
      ids.insert(root != roots_.end() ? root->second : id);
    }
  }
  return ids;
}

}  // namespace acceld::backend::shaders
