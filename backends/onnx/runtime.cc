#include "backends/onnx/runtime.h"

#define ORT_API_MANUAL_INIT
#include <onnxruntime/core/session/onnxruntime_cxx_api.h>

#include <algorithm>
#include <exception>
#include <new>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/synchronization/mutex.h"
#include "backends/cpp_kernels/file_stamps.h"
#include "backends/onnx/index_checks.h"
#include "backends/runtime_library.h"
#include "base/api/errors.h"
#include "base/os/dynamic_library.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::backend::onnx {
namespace {

absl::StatusOr<const OrtApiBase*> LoadRuntime() {
  constexpr std::string_view kAdvice = "install ONNX Runtime 1.24 or later";
  ASSIGN_OR_RETURN(const DynamicLibrary library,
                   OpenRuntime({"libonnxruntime.so.1", "libonnxruntime.so"}, kAdvice));
  decltype(&OrtGetApiBase) get_base = nullptr;
  RETURN_IF_ERROR(library.Bind("OrtGetApiBase", get_base));
  const OrtApiBase* base = get_base();
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr)
    return Unavailable("ONNX Runtime is ", base->GetVersionString(), "; ", kAdvice);
  Ort::InitApi(api);
  return base;
}

const absl::StatusOr<const OrtApiBase*>& Runtime() {
  static const absl::NoDestructor loaded(LoadRuntime());
  return *loaded;
}

// The C API's own wrappers report its errors as exceptions.
template <typename Call>
auto Catching(Call call) -> decltype(call()) {
  RETURN_IF_ERROR(Runtime().status());
  try {
    return call();
  } catch (const std::exception& error) {
    const std::string message = Printable(error.what(), kKiB);
    const auto* own = dynamic_cast<const Ort::Exception*>(&error);
    if (own != nullptr && own->GetOrtErrorCode() == ORT_NOT_IMPLEMENTED)
      return Unsupported(message);
    return InvalidArgument(message);
  }
}

Ort::Env& Environment() {
  static absl::NoDestructor<Ort::Env> environment(ORT_LOGGING_LEVEL_FATAL, "acceld");
  return *environment;
}

std::vector<Ort::ConstEpDevice> DevicesOf(const Provider& plugin) {
  static absl::NoDestructor<absl::Mutex> mutex;
  static absl::NoDestructor<absl::flat_hash_set<std::string>> registered;
  const absl::MutexLock lock(*mutex);
  if (!registered->contains(plugin.name)) {
    Environment().RegisterExecutionProviderLibrary(plugin.name.c_str(), plugin.library);
    registered->insert(plugin.name);
  }
  std::vector<Ort::ConstEpDevice> devices = Environment().GetEpDevices();
  std::erase_if(devices, [&](const auto& device) { return device.EpName() != plugin.name; });
  return devices;
}

Ort::MemoryInfo PlaceOf(const Provider& provider) {
  return {provider.cuda_device ? "Cuda" : "Cpu", OrtDeviceAllocator,
          provider.cuda_device.value_or(0), OrtMemTypeDefault};
}

Ort::CustomOpDomain& IndexChecks() {
  static absl::NoDestructor<Ort::CustomOpDomain> checks([] {
    Ort::CustomOpDomain domain(kIndexCheckDomain);
    domain.Add(&IndexCheckOperator());
    return domain;
  }());
  return *checks;
}

Ort::SessionOptions OptionsFor(const Provider& provider, bool may_fall_back = false) {
  // CUDA's provider logs while it is set up, and fails unless this has made a log.
  Environment();
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(static_cast<int>(std::max(provider.threads, 1U)));
  // Its other format is not the one that ModelFile has checked.
  options.AddConfigEntry("session.load_model_format", "ONNX");
  options.AddConfigEntry("session.use_env_allocators", "1");
  // Between runs, the cores are other sessions'.
  options.AddConfigEntry("session.force_spinning_stop", "1");
  if (provider.cuda_device) {
    options.Add(IndexChecks());
    Ort::CUDAProviderOptions cuda;
    // Each update resets the options that it does not name.
    auto settings = provider.options;
    settings["device_id"] = absl::StrCat(*provider.cuda_device);
    cuda.Update(settings);
    cuda.UpdateWithValue("user_compute_stream", provider.cuda_stream);
    options.AppendExecutionProvider_CUDA_V2(*cuda);
  }
  if (provider.is_plugin()) {
    options.AddConfigEntry(may_fall_back ? "session.record_ep_graph_assignment_info"
                                         : "session.disable_cpu_ep_fallback",
                           "1");
    options.AppendExecutionProvider_V2(Environment(), DevicesOf(provider), provider.options);
  }
  return options;
}

// ONNX Runtime's own refusal names none.
absl::StatusOr<std::vector<std::string>> NodesLeftToCpu(const Provider& plugin,
                                                        std::string_view model) {
  return Catching([&]() -> absl::StatusOr<std::vector<std::string>> {
    const Ort::Session session(Environment(), model.data(), model.size(),
                               OptionsFor(plugin, /*may_fall_back=*/true));
    std::vector<std::string> nodes;
    for (const auto& part : session.GetEpGraphAssignmentInfo()) {
      if (part.GetEpName() != kCpuProvider) continue;
      for (const auto& node : part.GetNodes()) {
        nodes.push_back(PrintableLine(node.GetOperatorType(), 64));
        if (!node.GetName().empty())
          absl::StrAppend(&nodes.back(), " \"", PrintableLine(node.GetName(), 100), "\"");
      }
    }
    return nodes;
  });
}

struct MemoryAdapter : OrtAllocator {
  static MemoryAdapter& Of(const OrtAllocator* self) {
    return *static_cast<MemoryAdapter*>(const_cast<OrtAllocator*>(self));
  }

  MemoryAdapter(const Provider& provider, TensorMemory& source)
      : OrtAllocator{ORT_API_VERSION}, memory(source), place(PlaceOf(provider)) {
    Reserve = Alloc = [](OrtAllocator* self, size_t size) {
      void* address = Of(self).memory.Allocate(size);
      // ONNX Runtime catches this as it does its own allocator's, and would not check for null.
      if (address == nullptr) throw std::bad_alloc();
      return address;
    };
    Free = [](OrtAllocator* self, void* address) { Of(self).memory.Free(address); };
    Info = [](const OrtAllocator* self) -> const OrtMemoryInfo* { return Of(self).place; };
  }

  TensorMemory& memory;
  Ort::MemoryInfo place;
};

class RuntimeSession final : public Session {
 public:
  RuntimeSession(const Provider& provider, std::string_view model)
      : session_(Environment(), model.data(), model.size(), OptionsFor(provider)),
        place_(PlaceOf(provider)) {}

  absl::Status Run(std::span<const Argument> inputs, std::span<const Argument> outputs) override {
    return Catching([&] {
      std::vector<const char*> names;
      std::vector<Ort::Value> values;
      for (const std::span<const Argument> arguments : {inputs, outputs}) {
        for (const auto& [port, shape, address, size] : arguments) {
          names.push_back(port->name.c_str());
          values.push_back(
              Ort::Value::CreateTensor(place_, address, size, shape->data(), shape->size(),
                                       static_cast<ONNXTensorElementDataType>(port->element_type)));
        }
      }
      const size_t count = inputs.size();
      session_.Run(Ort::RunOptions(nullptr), names.data(), values.data(), count, &names[count],
                   &values[count], outputs.size());
      return absl::OkStatus();
    });
  }

 private:
  Ort::Session session_;
  const Ort::MemoryInfo place_;
};

}  // namespace

absl::StatusOr<std::string> RuntimeVersion() {
  ASSIGN_OR_RETURN(const OrtApiBase* base, Runtime());
  return base->GetVersionString();
}

bool HasProvider(std::string_view name) {
  return Catching([&]() -> absl::StatusOr<bool> {
           return std::ranges::count(Ort::GetAvailableProviders(), name) > 0;
         })
      .value_or(false);
}

absl::StatusOr<bool> HasHardware(const Provider& plugin) {
  return Catching([&]() -> absl::StatusOr<bool> {
    const std::vector<Ort::ConstEpDevice> devices = DevicesOf(plugin);
    if (devices.empty()) return Unavailable(plugin.name, " finds no device");
    return std::ranges::any_of(devices, [](const Ort::ConstEpDevice& device) {
      return device.Device().Type() == OrtHardwareDeviceType_NPU;
    });
  });
}

absl::Status UseMemory(const Provider& provider, TensorMemory& memory) {
  return Catching([&] {
    static absl::NoDestructor<MemoryAdapter> adapter(provider, memory);
    Environment().RegisterAllocator(adapter.get());
    return absl::OkStatus();
  });
}

absl::StatusOr<std::string> IdentityOf(const Provider& plugin) {
  ASSIGN_OR_RETURN(const std::string version, RuntimeVersion());
  return absl::StrCat(version, " ", StampProgram(plugin.library));
}

absl::StatusOr<std::string> CompileModel(const Provider& plugin, std::string_view model) {
  auto compiled = Catching([&]() -> absl::StatusOr<std::string> {
    std::string bytes;
    const auto append = [](void* state, const void* data, size_t size) -> OrtStatus* {
      static_cast<std::string*>(state)->append(static_cast<const char*>(data), size);
      return nullptr;
    };
    Ort::ModelCompilationOptions options(Environment(), OptionsFor(plugin));
    options.SetInputModelFromBuffer(model.data(), model.size())
        .SetEpContextEmbedMode(true)
        .SetGraphOptimizationLevel(ORT_ENABLE_BASIC)
        .SetOutputModelWriteFunc(append, &bytes);
    const Ort::Status status = Ort::CompileModel(Environment(), options);
    if (!status.IsOK()) return InvalidArgument(Printable(status.GetErrorMessage(), kKiB));
    return bytes;
  });
  if (compiled.ok() || !absl::StrContains(compiled.status().message(), "fallback")) return compiled;
  ASSIGN_OR_RETURN(const std::vector<std::string> nodes, NodesLeftToCpu(plugin, model));
  if (nodes.empty()) return compiled;
  constexpr size_t kNamedNodes = 5;
  return Unsupported(
      "the device cannot run the node", nodes.size() > 1 ? "s " : " ",
      absl::StrJoin(std::span(nodes).first(std::min(nodes.size(), kNamedNodes)), ", "),
      nodes.size() > kNamedNodes ? absl::StrCat(" and ", nodes.size() - kNamedNodes, " more") : "",
      ", and nothing falls back to the CPU");
}

absl::StatusOr<std::unique_ptr<Session>> Session::Create(const Provider& provider,
                                                         std::string_view model) {
  return Catching([&]() -> absl::StatusOr<std::unique_ptr<Session>> {
    return std::make_unique<RuntimeSession>(provider, model);
  });
}

}  // namespace acceld::backend::onnx
