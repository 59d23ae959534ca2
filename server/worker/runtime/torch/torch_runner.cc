#include "server/worker/runtime/torch/torch_runner.h"

#include <dlfcn.h>

#include <bit>
#include <cstdint>

#include "acceld/v1/error.pb.h"
#include "backends/features.h"
#include "base/api/errors.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::worker {
namespace {

// A PyTorch from conda brings its own protobuf, whose symbols must not be taken from ours. The
// sanitizers refuse that flag.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr int kLoadFlags = RTLD_NOW | RTLD_LOCAL;
#else
constexpr int kLoadFlags = RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND;
#endif

absl::Status ErrorOf(const torch_interface::Failure& failure, const absl::Status& refusal) {
  const std::string_view exception = failure.exception;
  v1::ErrorDetail detail;
  if (exception == "OutOfMemoryError") {
    if (!refusal.ok()) detail = DetailOf(refusal);
    detail.set_reason(v1::ERROR_REASON_OUT_OF_MEMORY);
  } else {
    detail.set_reason(exception == "NotImplementedError" ? v1::ERROR_REASON_UNSUPPORTED
                                                         : v1::ERROR_REASON_INVALID_ARGUMENT);
  }
  detail.mutable_torch()->set_call(failure.call);
  detail.mutable_torch()->set_exception(PrintableLine(exception, 64));
  return MakeError(detail, Printable(failure.message, 2 * kKiB));
}

}  // namespace

absl::Status TorchRunner::Run(backend::Queue& queue,
                              std::span<const torch_interface::Buffer> buffers,
                              std::string_view calls) {
  ASSIGN_OR_RETURN(auto* torch_queue, backend::FeatureOf<backend::TorchQueue>(queue));
  if (!std::exchange(has_tried_, true)) library_ = Load(*torch_queue);
  RETURN_IF_ERROR(library_.status());
  ASSIGN_OR_RETURN(void* stream, torch_queue->TorchStream());
  refusal_ = absl::OkStatus();
  const torch_interface::Failure* failure =
      (*library_)->run(stream, buffers.data(), buffers.size(), calls.data(), calls.size());
  return failure == nullptr ? absl::OkStatus() : ErrorOf(*failure, refusal_);
}

void TorchRunner::Trim() {
  if (library_.ok()) (*library_)->trim();
}

absl::StatusOr<const torch_interface::Library*> TorchRunner::Load(
    const backend::TorchQueue& queue) {
  void* handle = dlopen(path_.c_str(), kLoadFlags);
  if (handle == nullptr) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc's is.
    return Unsupported("the worker cannot load PyTorch: ", PrintableLine(dlerror(), kKiB));
  }
  void* entry_point = dlsym(handle, torch_interface::kEntryPoint);
  if (entry_point == nullptr) {
    return Unsupported("acceld_torch on the daemon's host is for another release of acceld; ",
                       "install the daemon's own");
  }
  const auto* library = reinterpret_cast<const torch_interface::Library* (*)()>(entry_point)();
  if (const auto* failure = library->start(&host_, queue.TorchDevice().c_str()))
    return WithContext(ErrorOf(*failure, refusal_), "PyTorch cannot start in the worker");
  return library;
}

void* TorchRunner::Allocate(void* context, uint64_t size, const char** reason) {
  auto& runner = *static_cast<TorchRunner*>(context);
  const auto address = runner.workspace_.Allocate(size);
  if (address.ok()) return std::bit_cast<void*>(*address);
  runner.refusal_ = address.status();
  runner.refusal_text_ = address.status().message();
  *reason = runner.refusal_text_.c_str();
  return nullptr;
}

void TorchRunner::Release(void* context, void* memory) {
  static_cast<TorchRunner*>(context)->workspace_.Release(std::bit_cast<uint64_t>(memory));
}

}  // namespace acceld::worker
