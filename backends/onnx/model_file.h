// A client's model, made so that it names no file and writes every output. Thread-compatible.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "backends/onnx/index_checks.h"
#include "backends/onnx/model.pb.h"

namespace acceld::backend::onnx {

using Shape = std::vector<int64_t>;

// An input or an output, as ONNX Runtime knows it.
struct Port {
  std::string name;
  int32_t element_type = 0;
};

class ModelFile {
 public:
  // External weights come from the source's headers, and its constants fix lengths by their names.
  static absl::StatusOr<ModelFile> Read(const v1::ProgramSource& source);

  // One kernel, with a binding for each input and then each output.
  const v1::Program& description() const { return description_; }
  const std::vector<Port>& ports() const { return ports_; }
  int input_count() const { return static_cast<int>(inputs_.size()); }
  // Those of all ports, unless the model leaves a length open.
  std::optional<std::vector<Shape>> FixedShapes() const;

  // For a provider that does not check them itself.
  void CheckIndices() { AddIndexChecks(model_); }

  // With `shapes`, one for each port, it has only those.
  std::string Serialize(std::span<const Shape> shapes = {});
  // Serialize may not follow.
  void DropGraph() { model_ = Model(); }

 private:
  absl::Status AddPort(Value& value, bool is_input, const v1::ProgramSource& source);

  Model model_;
  v1::Program description_;
  std::vector<Port> ports_;
  // Where those are among the graph's inputs, which may also list weights.
  std::vector<int> inputs_;
};

}  // namespace acceld::backend::onnx
