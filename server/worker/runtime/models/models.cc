#include "server/worker/runtime/models/models.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <list>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "acceld/v1/device.pb.h"
#include "backends/onnx/model_file.h"
#include "backends/onnx/provider.h"
#include "backends/onnx/runtime.h"
#include "base/api/errors.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "server/compiler/composite.h"

namespace acceld::worker {
namespace {

namespace onnx = backend::onnx;
using Shapes = std::vector<onnx::Shape>;

// For a plugin, which compiles a model for each set of shapes.
constexpr size_t kMaxCompiledShapes = 8;
// The widest load of a GPU. Some of the provider's kernels assume it, and would fault.
constexpr size_t kGpuAlignment = 32;

// The daemon has put there, for each binding, the number of its axes and then their lengths.
Shapes ShapesOf(const backend::Dispatch& dispatch) {
  Shapes shapes(dispatch.bindings.size());
  size_t offset = 0;
  const auto next = [&] {
    return ReadAt<int64_t>(dispatch.parameters, sizeof(int64_t) * offset++).value_or(0);
  };
  for (onnx::Shape& shape : shapes) {
    shape.resize(next());
    std::ranges::generate(shape, next);
  }
  return shapes;
}

class Model final : public compile::Composite {
 public:
  Model(onnx::ModelFile file, onnx::Provider provider, TensorCache& tensors)
      : file_(std::move(file)), provider_(std::move(provider)), tensors_(tensors) {
    mutable_description() = file_.description();
    mutable_description().set_target(v1::KERNEL_FORMAT_ONNX);
  }

  absl::Status Start(compile::Builder& builder, const v1::ProgramSource& source) {
    if (provider_.cuda_device) file_.CheckIndices();
    const auto fixed = file_.FixedShapes();
    std::string model = file_.Serialize();
    const uint64_t model_bytes = model.size();
    uint64_t runtime_bytes = model_bytes;
    if (fixed || !provider_.is_plugin()) {
      file_.DropGraph();
      if (provider_.is_plugin()) {
        ASSIGN_OR_RETURN(model, Compile(builder, source, model));
      }
      absl::StatusOr<std::unique_ptr<onnx::Session>> session;
      runtime_bytes = std::max(model.size(), TensorCache::CountLoading([&] {
                                 session = onnx::Session::Create(provider_, model);
                               }));
      ASSIGN_OR_RETURN(only_, std::move(session));
    }
    // The worker keeps the source too, for parking. A GPU's driver tells what it has taken itself.
    if (!provider_.cuda_device) set_variable_bytes(model_bytes + runtime_bytes);
    return absl::OkStatus();
  }

  absl::Status Enqueue(const backend::Dispatch& dispatch,
                       compile::CommandSink& sink) const override {
    RETURN_IF_ERROR(sink.Finish());
    const Shapes shapes = ShapesOf(dispatch);
    std::vector<onnx::Session::Argument> arguments;
    for (size_t i = 0; i < shapes.size(); ++i) {
      const auto& [buffer, offset, size] = dispatch.bindings[i];
      arguments.push_back(
          {&file_.ports()[i], &shapes[i], backend::PointerTo(buffer, offset), size});
    }
    return tensors_.WhileRunning([&]() -> absl::Status {
      ASSIGN_OR_RETURN(onnx::Session * session, SessionFor(shapes));
      return RunAligned(*session, arguments);
    });
  }

 private:
  struct Compiled {
    Shapes shapes;
    // A plugin allocates by itself, so this untouched memory stands in for what it takes.
    std::shared_ptr<void> charge;
    std::unique_ptr<onnx::Session> session;
  };

  // On a GPU, an argument that is not aligned is replaced with a copy.
  absl::Status RunAligned(onnx::Session& session,
                          std::span<onnx::Session::Argument> arguments) const {
    onnx::ModelMemory* device = tensors_.device();
    const size_t inputs = file_.input_count();
    std::vector<std::shared_ptr<void>> copies;
    std::vector<std::pair<void*, const onnx::Session::Argument*>> moved_outputs;
    for (size_t i = 0; device != nullptr && i < arguments.size(); ++i) {
      onnx::Session::Argument& argument = arguments[i];
      if (argument.size == 0 || std::bit_cast<uintptr_t>(argument.address) % kGpuAlignment == 0)
        continue;
      ASSIGN_OR_RETURN(copies.emplace_back(), Borrow(argument.size));
      void* original = std::exchange(argument.address, copies.back().get());
      if (i < inputs) {
        RETURN_IF_ERROR(device->CopyForModel(argument.address, original, argument.size));
      } else {
        moved_outputs.emplace_back(original, &argument);
      }
    }
    RETURN_IF_ERROR(session.Run(arguments.first(inputs), arguments.subspan(inputs)));
    for (const auto& [original, copy] : moved_outputs)
      RETURN_IF_ERROR(device->CopyForModel(original, copy->address, copy->size));
    return device != nullptr ? device->FinishModels() : absl::OkStatus();
  }

  absl::StatusOr<std::shared_ptr<void>> Borrow(size_t size) const {
    void* memory = tensors_.Allocate(size);
    if (memory == nullptr) return Internal("there is no memory for the model");
    return std::shared_ptr<void>(memory, [this](void* each) { tensors_.Free(each); });
  }

  absl::StatusOr<std::string> Compile(compile::Builder& builder, const v1::ProgramSource& source,
                                      std::string_view model) const {
    ASSIGN_OR_RETURN(const std::string identity, onnx::IdentityOf(provider_));
    const auto compile = [&]() -> absl::StatusOr<backend::Binary> {
      ASSIGN_OR_RETURN(std::string code, onnx::CompileModel(provider_, model));
      return backend::Binary{std::move(code)};
    };
    ASSIGN_OR_RETURN(backend::Binary binary, builder.Cached(identity, source, compile));
    return std::move(binary.code);
  }

  absl::StatusOr<onnx::Session*> SessionFor(const Shapes& shapes) const {
    if (only_ != nullptr) return only_.get();
    if (const auto known = std::ranges::find(compiled_, shapes, &Compiled::shapes);
        known != compiled_.end()) {
      compiled_.splice(compiled_.begin(), compiled_, known);
      return known->session.get();
    }
    if (compiled_.size() == kMaxCompiledShapes) compiled_.pop_back();
    ASSIGN_OR_RETURN(const std::string model,
                     onnx::CompileModel(provider_, file_.Serialize(shapes)));
    Compiled made{shapes};
    ASSIGN_OR_RETURN(made.charge, Borrow(model.size()));
    ASSIGN_OR_RETURN(made.session, onnx::Session::Create(provider_, model));
    return compiled_.emplace_front(std::move(made)).session.get();
  }

  mutable onnx::ModelFile file_;
  const onnx::Provider provider_;
  TensorCache& tensors_;
  // It has either this one, or those, with the latest first.
  std::unique_ptr<onnx::Session> only_;
  mutable std::list<Compiled> compiled_;
};

}  // namespace

bool RunsModels(const backend::Driver& driver) {
  const auto* able = dynamic_cast<const onnx::ModelDriver*>(&driver);
  if (able == nullptr) return false;
  const std::string_view name = able->ModelProviderName();
  // A plugin's driver would have listed no device without it.
  return (name != onnx::kCpuProvider && name != onnx::kCudaProvider) || onnx::HasProvider(name);
}

absl::StatusOr<std::unique_ptr<backend::Program>> Models::Load(compile::Builder& builder,
                                                               const v1::ProgramSource& source) {
  const onnx::Provider provider = dynamic_cast<onnx::ModelDevice&>(device_).ModelProvider();
  if (!started_) started_ = onnx::UseMemory(provider, tensors_);
  RETURN_IF_ERROR(*started_);
  auto file = onnx::ModelFile::Read(source);
  RETURN_IF_ERROR(WithContext(file.status(), source.name()));
  auto model = std::make_unique<Model>(*std::move(file), provider, tensors_);
  RETURN_IF_ERROR(WithContext(model->Start(builder, source), source.name()));
  return model;
}

}  // namespace acceld::worker
