#include "acceld/program.h"

#include "acceld/internal/state.h"
#include "base/kernel_names.h"
#include "base/status_macros.h"

namespace acceld {

const v1::Kernel& Kernel::layout() const { return state_->description.kernels(index_); }

const v1::Program& Program::description() const { return state_->description; }

absl::StatusOr<Kernel> Program::GetKernel(std::string_view name) const {
  ASSIGN_OR_RETURN(const int index, FindKernel(description(), name));
  return internal::Access::Make<Kernel>(state_, index);
}

void Program::Unload() const { state_->Release(); }

}  // namespace acceld
