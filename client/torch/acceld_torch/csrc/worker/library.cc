// The library that acceld's worker loads: it runs a batch's records, one after another.
#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/GradMode.h>
#include <c10/util/Exception.h>

#include <cstdint>
#include <exception>
#include <memory>
#include <new>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/encoding.h"
#include "common/settings.h"
#include "worker/accelerator.h"
#include "worker/caller.h"
#include "worker/decoder.h"
#include "worker/generators.h"
#include "worker/graphs.h"
#include "worker/host_bytes.h"
#include "worker/interface.h"
#include "worker/operators.h"
#include "worker/workspace.h"

namespace acceld_torch::worker {
namespace {

namespace interface = acceld::torch_interface;

// A dry run's results are needed only once, and the client is about to allocate as much.
constexpr uint64_t kLargeDryRunBytes = uint64_t{64} << 20;

template <typename Error>
bool Is(const std::exception& error) {
  return dynamic_cast<const Error*>(&error) != nullptr;
}

const char* PythonClassOf(const std::exception& error) {
  if (Is<c10::OutOfMemoryError>(error) || Is<std::bad_alloc>(error)) return "OutOfMemoryError";
  if (Is<c10::IndexError>(error)) return "IndexError";
  if (Is<c10::ValueError>(error)) return "ValueError";
  if (Is<c10::TypeError>(error)) return "TypeError";
  if (Is<c10::NotImplementedError>(error)) return "NotImplementedError";
  return Is<c10::LinAlgError>(error) ? "LinAlgError" : "RuntimeError";
}

std::string MessageOf(const std::exception& error, std::string_view operation) {
  constexpr size_t kMaxBytes = 1500;
  const auto* own = dynamic_cast<const c10::Error*>(&error);
  std::string message = own != nullptr ? own->what_without_backtrace() : error.what();
  // The rest lists every kernel that the operator has.
  if (message.starts_with("Could not run")) message.resize(message.find("backend.") + 7);
  if (!operation.empty()) message.insert(0, std::string(operation) + ": ");
  return message.substr(0, kMaxBytes);
}

std::unique_ptr<Accelerator> StartAccelerator(Workspace& workspace, c10::Device device) {
#ifdef ACCELD_TORCH_CUDA
  if (device.is_cuda()) return StartCuda(workspace, device);
#endif
  TORCH_CHECK_NOT_IMPLEMENTED(device.is_cpu(), "this PyTorch cannot use ", device);
  return StartCpu(workspace);
}

class Interpreter {
 public:
  Interpreter(const interface::Host& host, c10::Device device)
      : workspace_(host), accelerator_(StartAccelerator(workspace_, device)), generators_(device) {
    workspace_.Connect([this] { accelerator_->Synchronize(); },
                       [this] { graphs_.ForgetRecordings(); });
  }

  // After an exception, these two tell where it happened.
  uint32_t record() const { return record_; }
  std::string_view running() const { return running_; }

  void Run(void* stream, std::span<const interface::Buffer> buffers, Reader in) {
    const at::AutoDispatchBelowADInplaceOrView no_autograd;
    const c10::NoGradGuard no_gradients;
    record_ = 0;
    running_ = {};
    operators_.clear();
    TORCH_CHECK_NOT_IMPLEMENTED(in.Fixed<uint8_t>() == kEncodingVersion,
                                "the client's acceld-torch is of another release than the ",
                                "daemon's; install the same on both machines");
    accelerator_->UseStream(stream);
    workspace_.TrimStale();
    Decoder decoder(*accelerator_, buffers);
    try {
      for (; !in.rest().empty(); ++record_) RunRecord(in, decoder);
    } catch (...) {
      generators_.Save();
      throw;
    }
    generators_.Save();
  }

  void Trim() { workspace_.Trim(); }

 private:
  void RunRecord(Reader& in, Decoder& decoder) {
    running_ = {};
    decoder.BeginRecord();
    switch (in.Fixed<Record>()) {
      case Record::kSettings:
        if (const uint64_t wanted = in.Number(); wanted != settings_) {
          settings_.reset();
          ApplySettings(wanted);
          settings_ = wanted;
        }
        return;
      case Record::kCall:
        return RunCall(in, decoder);
      case Record::kGraph: {
        std::optional<Generators::Use> random;
        if (in.Number() != 0)
          random.emplace(generators_, Generators::Name::Read(in, decoder), false);
        graphs_.Run(in, decoder, settings_.value_or(0));
        if (random) random->Finish();
        return;
      }
      case Record::kCopyGenerator: {
        const auto source = Generators::Name::Read(in, decoder);
        return generators_.Copy(source, Generators::Name::Read(in, decoder));
      }
      case Record::kTrim:
        return workspace_.Trim();
    }
    TORCH_CHECK_VALUE(false, "the calls have a record of an unknown kind");
  }

  void RunCall(Reader& in, Decoder& decoder) {
    const auto flags = in.Fixed<uint8_t>();
    if ((flags & kReplies) == 0) return RunCall(in, decoder, flags, nullptr);
    // It has a length, so that the batch can go on after an error in the middle of it.
    const at::Tensor target = decoder.Bytes(in);
    Reader body(in.Bytes(in.Fixed<uint32_t>()));
    Writer reply;
    reply.Put(Outcome::kDone);
    try {
      RunCall(body, decoder, flags, &reply);
    } catch (const std::exception& error) {
      reply = {};
      reply.Put(Outcome::kFailed);
      reply.Text(PythonClassOf(error));
      reply.Text(MessageOf(error, running_));
    }
    if ((flags & kDryRun) != 0) workspace_.TrimLarge(kLargeDryRunBytes);
    UploadWithLength(reply.bytes(), target);
  }

  void RunCall(Reader& in, Decoder& decoder, uint8_t flags, Writer* reply) {
    const Operator& op = NextOperator(in, /*keeps=*/reply == nullptr);
    running_ = op.name;
    const bool is_dry = (flags & kDryRun) != 0 && reply != nullptr;
    std::optional<Generators::Use> random;
    if ((flags & kRandom) != 0) {
      random.emplace(generators_, Generators::Name::Read(in, decoder),
                     is_dry || (flags & kKeepsState) != 0);
    }
    Call call = Call::Read(in, decoder, op, flags);
    if (is_dry) return caller_.DryRun(call, *reply);
    std::vector<at::Tensor> places(in.Count());
    for (at::Tensor& place : places) place = decoder.Place(in);
    caller_.Run(call, places);
    if (random) random->Finish();
  }

  // By its number in the batch, from 1, or by its name.
  const Operator& NextOperator(Reader& in, bool keeps) {
    if (const size_t number = in.Index(operators_.size() + 1, "operator"); number > 0)
      return *operators_[number - 1];
    const Operator& op = ReadOperator(in);
    if (keeps) operators_.push_back(&op);
    return op;
  }

  Workspace workspace_;
  const std::unique_ptr<Accelerator> accelerator_;
  Generators generators_;
  Caller caller_{workspace_};
  std::string_view running_;
  Graphs graphs_{*accelerator_, workspace_, caller_, running_};
  std::optional<uint64_t> settings_;
  std::vector<const Operator*> operators_;
  uint32_t record_ = 0;
};

// Never destroyed, since libtorch keeps its allocator.
Interpreter* interpreter = nullptr;

const interface::Failure* FailureOf(const std::exception& error) {
  static auto& message = *new std::string;
  static interface::Failure failure;
  message = MessageOf(error, interpreter != nullptr ? interpreter->running() : "");
  failure = {interpreter != nullptr ? interpreter->record() : 0, PythonClassOf(error),
             message.c_str()};
  return &failure;
}

const interface::Failure* Start(const interface::Host* host, const char* device) try {
  interpreter = new Interpreter(*host, c10::Device(device));
  return nullptr;
} catch (const std::exception& error) {
  return FailureOf(error);
}

const interface::Failure* Run(void* stream, const interface::Buffer* buffers, size_t buffer_count,
                              const char* calls, size_t size) try {
  interpreter->Run(stream, {buffers, buffer_count}, Reader({calls, size}));
  return nullptr;
} catch (const std::exception& error) {
  return FailureOf(error);
}

void Trim() { interpreter->Trim(); }

}  // namespace
}  // namespace acceld_torch::worker

extern "C" [[gnu::visibility("default")]] const acceld::torch_interface::Library*
AcceldTorchLibrary1() {
  namespace worker = acceld_torch::worker;
  static constexpr acceld::torch_interface::Library kLibrary{worker::Start, worker::Run,
                                                             worker::Trim};
  return &kLibrary;
}
