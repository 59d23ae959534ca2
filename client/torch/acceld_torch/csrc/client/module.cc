// The extension module, which registers the device with PyTorch as it is imported.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/Layout.h>
#include <torch/csrc/utils/pybind.h>

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "client/forwarding.h"
#include "client/generator.h"
#include "client/graph.h"
#include "client/link.h"
#include "client/memory.h"
#include "client/operators.h"
#include "client/remote.h"
#include "client/runtime.h"
#include "common/encoding.h"
#include "common/schemas.h"

namespace acceld_torch {
namespace {

namespace py = pybind11;

using ShapeFields = std::tuple<c10::ScalarType, size_t, size_t, size_t>;
using Unlocked = py::call_guard<py::gil_scoped_release>;

std::vector<Graph::Shape> ShapesOf(const std::vector<ShapeFields>& fields) {
  std::vector<Graph::Shape> shapes;
  shapes.reserve(fields.size());
  for (const auto& [dtype, rank, first, base] : fields)
    shapes.push_back({dtype, rank, first, base});
  return shapes;
}

// The interpreter's lock guards it.
class Requests {
 public:
  explicit Requests(Remote& remote) : remote_(remote) {}

  py::object Take() {
    std::optional<Remote::Request> request = remote_.TakeSealed();
    if (!request) return py::none();
    first_call_ = request->first_call;
    return py::bytes(request->bytes);
  }
  std::optional<uint64_t> first_call() const { return first_call_; }

 private:
  Remote& remote_;
  std::optional<uint64_t> first_call_;
};

void DefineRemote(py::module_& module) {
  py::class_<Remote, std::unique_ptr<Remote, py::nodelete>>(module, "Remote")
      .def_static("at", &Remote::At, py::return_value_policy::reference)
      .def("attach", &Remote::Attach)
      .def("sealed_bytes", &Remote::sealed_bytes)
      .def("seal", [](Remote& remote) { remote.Flushed(); })
      .def("fail", &Remote::Fail)
      .def("lose", &Remote::Lose)
      .def("await_leftovers", &Remote::AwaitLeftovers, Unlocked())
      .def("stop", &Remote::Stop);
  py::class_<Requests>(module, "Requests")
      .def(py::init<Remote&>())
      .def("take", &Requests::Take)
      .def("first_call", &Requests::first_call);
  py::class_<HostBytes>(module, "HostBytes", py::buffer_protocol())
      .def_buffer([](const HostBytes& bytes) {
        return py::buffer_info(static_cast<uint8_t*>(bytes.data),
                               static_cast<py::ssize_t>(bytes.size));
      });
}

void DefineGraph(py::module_& module) {
  const auto make = [](c10::DeviceIndex device, std::string definition, bool is_random,
                       size_t number_count, const std::vector<ShapeFields>& strict_inputs,
                       const std::vector<ShapeFields>& places, size_t lasting_count,
                       const std::vector<ShapeFields>& outputs) {
    return new Graph(device,
                     {std::move(definition), is_random, number_count, ShapesOf(strict_inputs),
                      ShapesOf(places), lasting_count, ShapesOf(outputs)});
  };
  py::class_<Graph>(module, "Graph")
      .def(py::init(make))
      .def("run",
           torch::wrap_pybind_function_no_gil([](Graph& graph, std::vector<at::Tensor> inputs,
                                                 const std::vector<int64_t>& numbers) {
             return graph.Run(std::move(inputs), numbers);
           }));
  // As an operator takes them.
  module.def("number_of", [](c10::ScalarType value) { return static_cast<int>(value); });
  module.def("number_of", [](const py::handle& value) {
    return THPLayout_Check(value.ptr())
               ? static_cast<int>(reinterpret_cast<THPLayout*>(value.ptr())->layout)
               : static_cast<int>(value.cast<c10::MemoryFormat>());
  });
  module.def("schema_hash", [](const std::string& name, const std::string& overload) {
    const auto handle =
        c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), overload.c_str());
    return HashOf(TextOf(handle.schema()));
  });
}

// The buffer of a tensor that has values, and where its storage begins there.
std::pair<uint64_t, uint64_t> Locate(const at::Tensor& tensor) {
  Remote::Of(tensor.device()).CheckValues(tensor);
  const Block* block = BlockOf(tensor);
  if (block == nullptr) return {0, 0};
  return {block->segment->note.id, StartOf(tensor, *block)};
}

}  // namespace
}  // namespace acceld_torch

PYBIND11_MODULE(_native, module) {
  namespace own = acceld_torch;
  own::RegisterRuntime();
  own::RegisterForwarding();
  own::DefineRemote(module);
  own::DefineGraph(module);
  module.attr("MAX_DEVICES") = int{own::kMaxDevices};
  module.def("current_device", [] { return int{own::CurrentDevice()}; });
  module.def("set_device", [](c10::DeviceIndex index) {
    own::CurrentDevice() = own::Remote::At(index).device().index();
  });
  module.def("default_generator", &own::Generator::Default, pybind11::return_value_policy::copy);
  module.def("locate", torch::wrap_pybind_function(own::Locate));
}
