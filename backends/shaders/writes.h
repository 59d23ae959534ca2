// Finds the variables that a shader's functions may write. Belongs to one thread.
#pragma once

#include <spirv-tools/libspirv.h>

#include <cstdint>
#include <map>
#include <set>

namespace acceld::backend::shaders {

class Writes {
 public:
  // Takes each instruction of each function of a valid module.
  void Add(uint32_t function, const spv_parsed_instruction_t& instruction);

  // The ids that those functions use in any way but to read through them, with the variable in
  // place of each pointer into one.
  std::set<uint32_t> In(const std::set<uint32_t>& functions) const;

 private:
  // For a pointer into a variable, that variable.
  std::map<uint32_t, uint32_t> roots_;
  // By function.
  std::map<uint32_t, std::set<uint32_t>> used_;
};

}  // namespace acceld::backend::shaders
