// Turns a client's operation into one that a worker can trust. The session's lock guards it.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/command.pb.h"
#include "server/core/model/device.h"
#include "server/core/model/graph.h"
#include "server/core/model/object_table.h"
#include "server/core/model/operation.h"
#include "server/core/model/queue.h"
#include "server/core/model/resource.h"
#include "server/core/validation/operation_builder.h"

namespace acceld::core {

// The kind of `request`, as errors and metrics name it.
std::string_view OperationName(const v1::SubmitRequest& request);

class Validator {
 public:
  explicit Validator(const ObjectTable& objects) : builder_(objects) {}

  // A few bytes of a batch can stand for a whole graph, so each batch has a limit on that work.
  void BeginBatch() { builder_.graph_counts().batch_work = 0; }

  // These two overwrite operation(), all but its value.
  absl::Status Validate(const v1::SubmitRequest& request, const Queue& queue);
  // Makes it one that only waits and fails with `error`, and that names what `request` was to
  // write, as far as that can be told. `device` is that of its queue, or null if it has none.
  void Refuse(const v1::SubmitRequest& request, const absl::Status& error, const Device* device);

  // Fills in `graph`, whose device is set, and returns its wire::Nodes.
  absl::StatusOr<std::string> ValidateGraph(const v1::CreateGraphRequest& request, Graph& graph);

  // The latest, whose memory is used again for the next.
  Operation& operation() { return builder_.operation(); }
  // Call it once operation() is the latest on `queue`, before the object table changes.
  void NoteUses(Queue& queue) const {
    for (Resource* resource : builder_.resources()) resource->NoteUse(queue);
  }

 private:
  OperationBuilder builder_;
};

}  // namespace acceld::core
