#include "server/worker/runtime/questions.h"

#include <cstdio>

#include "backends/features.h"
#include "base/status_macros.h"

namespace acceld::worker {

absl::Status AnswerQuestion(backend::Device& device, Programs& programs, Loans& loans,
                            const ControlRequest& request, const Fd& attachment,
                            ControlReply& reply) {
  if (request.has_load()) {
    RETURN_IF_ERROR(programs.Load(ProgramId{request.id()}, request.load(), reply));
  } else if (request.has_find_symbol()) {
    const ControlRequest::FindSymbol& wanted = request.find_symbol();
    ASSIGN_OR_RETURN(const auto symbol,
                     programs.FindSymbol(ProgramId{wanted.program()}, wanted.name()));
    reply.set_symbol_bytes(symbol->properties().size);
  } else if (request.has_occupancy()) {
    ASSIGN_OR_RETURN(const auto program, programs.Share(ProgramId{request.occupancy().program()}));
    ASSIGN_OR_RETURN(const auto* model,
                     backend::FeatureOf<const backend::OccupancyModel>(*program));
    ASSIGN_OR_RETURN(*reply.mutable_occupancy(), model->Occupy(request.occupancy()));
  } else if (request.has_measure()) {
    if (const auto bytes = programs.StrayBytes()) reply.set_stray_bytes(*bytes);
  } else if (request.has_borrow()) {
    RETURN_IF_ERROR(loans.Add(BufferId{request.id()}, attachment, request.borrow().size()));
  } else if (request.has_flush_output()) {
    if (auto* held = dynamic_cast<backend::OutputBuffer*>(&device)) held->FlushOutput();
    (void)std::fflush(stdout);
  }
  return absl::OkStatus();
}

}  // namespace acceld::worker
