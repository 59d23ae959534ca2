#include "acceld/program.h"

#include "acceld/internal/state.h"
#include "acceld/v1/session.pb.h"
#include "base/api/kernel_names.h"
#include "base/status_macros.h"

namespace acceld {

const v1::Kernel& Kernel::layout() const { return state_->description.kernels(index_); }

absl::StatusOr<v1::Occupancy> Kernel::Occupancy(uint32_t block_threads,
                                                uint32_t shared_bytes) const {
  v1::GetOccupancyRequest request;
  request.set_program(state_->id);
  request.set_kernel_index(index_);
  request.set_block_threads(block_threads);
  request.set_shared_bytes(shared_bytes);
  return state_->device->session->Call<v1::Occupancy>("GetOccupancy", request);
}

const v1::Program& Program::description() const { return state_->description; }

absl::StatusOr<Kernel> Program::GetKernel(std::string_view name) const {
  ASSIGN_OR_RETURN(const int index, FindKernel(description(), name));
  return internal::Access::Make<Kernel>(state_, index);
}

absl::StatusOr<Buffer> Program::GetSymbol(std::string_view name) const {
  v1::OpenSymbolRequest request;
  request.set_program(state_->id);
  request.set_name(name);
  ASSIGN_OR_RETURN(const auto info,
                   state_->device->session->Call<v1::BufferInfo>("OpenSymbol", request));
  return internal::Access::MakeBuffer(state_->device, info);
}

void Program::Unload() const { state_->Release(); }

}  // namespace acceld
