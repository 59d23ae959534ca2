#include "backends/onnx/index_checks.h"

#define ORT_API_MANUAL_INIT
#include <onnxruntime/core/session/onnxruntime_cxx_api.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "google/protobuf/repeated_ptr_field.h"

namespace acceld::backend::onnx {
namespace {

// Its inputs are the indices, and the shape of what they index. Its output is empty.
constexpr const char* kCheckName = "CheckIndices";

// Each takes the data and then the indices.
constexpr auto kIndexingOperators = std::to_array<std::string_view>(
    {"Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND"});

using Nodes = google::protobuf::RepeatedPtrField<Node>;

bool Indexes(const Node& node) {
  return (node.domain().empty() || node.domain() == "ai.onnx") && node.inputs_size() >= 2 &&
         std::ranges::count(kIndexingOperators, node.op_type()) > 0;
}

void AddText(Node& node, std::string_view name, std::string_view text) {
  constexpr int kStringType = 3;
  Attribute& attribute = *node.add_attributes();
  attribute.set_name(name);
  attribute.set_type(kStringType);
  attribute.set_text(text);
}

void Import(OperatorSet& imported) {
  imported.set_domain(kIndexCheckDomain);
  imported.set_version(1);
}

class CheckAdder {
 public:
  void Visit(Nodes& nodes) {
    absl::flat_hash_set<std::string> shapes;
    Nodes checks;
    for (Node& node : nodes) {
      for (Attribute& attribute : *node.mutable_attributes()) {
        if (attribute.has_graph()) Visit(*attribute.mutable_graph()->mutable_nodes());
      }
      if (node.op_type() == "Shape") shapes.insert(node.outputs().begin(), node.outputs().end());
      // Picking from a shape is left alone, since the fusions of transformers look for it.
      if (Indexes(node) && !shapes.contains(node.inputs(0))) AddCheck(node, checks);
    }
    nodes.MergeFrom(checks);
  }

 private:
  void AddCheck(const Node& node, Nodes& checks) {
    const std::string name = absl::StrCat("acceld_index_check_", count_++);
    Node& shape = *checks.Add();
    shape.set_op_type("Shape");
    shape.add_inputs(node.inputs(0));
    shape.add_outputs(name + "_shape");
    Node& check = *checks.Add();
    check.set_domain(kIndexCheckDomain);
    check.set_op_type(kCheckName);
    check.add_inputs(node.inputs(1));
    check.add_inputs(shape.outputs(0));
    check.add_outputs(name);
    // Whole, since one in a function may stand for the caller's.
    for (const Attribute& attribute : node.attributes()) {
      if (attribute.name() == "axis" || attribute.name() == "batch_dims")
        *check.add_attributes() = attribute;
    }
    AddText(check, "operator", node.op_type());
    AddText(check, "node", PrintableLine(node.name(), 100));
  }

  int count_ = 0;
};

// ONNX Runtime catches what it throws.
class CheckKernel {
 public:
  explicit CheckKernel(const OrtKernelInfo* info)
      : what_(Ort::ConstKernelInfo(info).GetAttribute<std::string>("operator")),
        takes_tuples_(what_.ends_with("ND")) {
    const auto name = Ort::ConstKernelInfo(info).GetAttribute<std::string>("node");
    if (!name.empty()) absl::StrAppend(&what_, " \"", name, "\"");
    const Ort::Status absent(Ort::GetApi().KernelInfoGetAttribute_int64(
        info, takes_tuples_ ? "batch_dims" : "axis", &axis_));
  }

  void Compute(OrtKernelContext* raw_context) const {
    const Ort::KernelContext context(raw_context);
    context.GetOutput(0, std::vector<int64_t>{0});
    const Ort::ConstValue indices = context.GetInput(0);
    const Ort::TensorTypeAndShapeInfo info = indices.GetTensorTypeAndShapeInfo();
    const auto shape = ElementsOf<int64_t>(context.GetInput(1));
    const int64_t first = axis_ < 0 ? axis_ + std::ssize(shape) : axis_;
    const int64_t count =
        takes_tuples_ && info.GetDimensionsCount() > 0 ? info.GetShape().back() : 1;
    // The node itself refuses those.
    if (first < 0 || count <= 0 || first > std::ssize(shape) - count) return;
    const auto lengths = shape.subspan(first, count);
    if (info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32)
      Check(ElementsOf<int32_t>(indices), lengths, first);
    if (info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64)
      Check(ElementsOf<int64_t>(indices), lengths, first);
  }

 private:
  template <typename T>
  static std::span<const T> ElementsOf(Ort::ConstValue value) {
    return {value.GetTensorData<T>(), value.GetTensorTypeAndShapeInfo().GetElementCount()};
  }

  template <typename T>
  void Check(std::span<const T> indices, std::span<const int64_t> lengths, int64_t first) const {
    for (size_t place = 0; const int64_t index : indices) {
      const int64_t length = lengths[place];
      if (index >= length || (index < 0 && ~index >= length)) {
        throw std::out_of_range(absl::StrCat(what_, " has the index ", index, ", but axis ",
                                             first + place, " has the length ", length));
      }
      if (++place == lengths.size()) place = 0;
    }
  }

  std::string what_;
  // Each row of its indices has one for each of several axes.
  bool takes_tuples_;
  int64_t axis_ = 0;
};

struct CheckOperator : Ort::CustomOpBase<CheckOperator, CheckKernel> {
  static const char* GetName() { return kCheckName; }
  static void* CreateKernel(const OrtApi&, const OrtKernelInfo* info) {
    return new CheckKernel(info);
  }
  static size_t GetInputTypeCount() { return 2; }
  static ONNXTensorElementDataType GetInputType(size_t index) {
    return index == 0 ? ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED
                      : ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64;
  }
  static size_t GetOutputTypeCount() { return 1; }
  static ONNXTensorElementDataType GetOutputType(size_t) {
    return ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64;
  }
};

}  // namespace

void AddIndexChecks(Model& model) {
  CheckAdder adder;
  for (Function& function : *model.mutable_functions()) {
    Import(*function.add_operator_sets());
    adder.Visit(*function.mutable_nodes());
  }
  Import(*model.add_operator_sets());
  adder.Visit(*model.mutable_graph()->mutable_nodes());
}

const OrtCustomOp& IndexCheckOperator() {
  static const absl::NoDestructor<CheckOperator> check;
  return *check;
}

}  // namespace acceld::backend::onnx
