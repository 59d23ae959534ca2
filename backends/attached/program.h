// A program that an agent has compiled.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "backends/attached/connection.h"
#include "backends/backend.h"

namespace acceld::backend::attached {

// What the agent must know of a kernel's arguments.
class Slots {
 public:
  // In the order of the kernel's bindings.
  void Add(const v1::Binding& binding);
  void AddValue(uint32_t binding, uint32_t offset, uint32_t size);
  void AddShared(uint32_t binding);

  const std::string& fields() const { return fields_; }

 private:
  std::string fields_;
};

class AgentProgram : public Program {
 public:
  static const AgentProgram& Of(const Dispatch& dispatch) {
    return *static_cast<const AgentProgram*>(dispatch.program);
  }

  uint64_t IdOf(uint32_t kernel) const { return kernels_.at(kernel)->id(); }
  // Refuses a launch at which the agent would lose the device.
  virtual absl::Status Check(const Dispatch& /*dispatch*/) const { return absl::OkStatus(); }
  // As host::WordStager's.
  virtual bool NeedsCopy(const Dispatch& /*dispatch*/, size_t /*index*/) const { return false; }

 protected:
  explicit AgentProgram(Connection& connection) : module_(connection) {}

  // Returns the compiler's warnings.
  absl::StatusOr<std::string> Compile(std::string_view name, std::string_view text);
  // Returns the bytes of the agent's answer. An error is one that PrepareKernels takes.
  absl::StatusOr<std::string> CreateKernel(std::string_view program, uint32_t index,
                                           const Slots& slots,
                                           const std::map<std::string, double>& constants = {});

 private:
  Remote module_;
  std::map<uint32_t, std::unique_ptr<Remote>> kernels_;
};

}  // namespace acceld::backend::attached
