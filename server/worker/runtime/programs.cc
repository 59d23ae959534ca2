#include "server/worker/runtime/programs.h"

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "acceld/v1/error.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/features.h"
#include "base/api/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/compiler/composite.h"
#include "server/compiler/slang/compiler.h"
#include "server/compiler/slang/program.h"
#include "server/protocol/control.h"

namespace acceld::worker {
namespace {

constexpr size_t kMaxLogBytes = 64 * kKiB;
// Less counts as the worker's overhead. Drivers take memory for code in steps of up to 2 MiB.
constexpr uint64_t kNotableBytes = 4 * kMiB;

// Names come from the client's bytes, and a proto string must be UTF-8.
void CleanNames(v1::Program& program) {
  const auto clean = [](auto& named) { named.set_name(Printable(named.name(), 4 * kKiB)); };
  for (v1::Kernel& kernel : *program.mutable_kernels()) {
    clean(kernel);
    kernel.set_symbol(Printable(kernel.symbol(), 4 * kKiB));
    std::ranges::for_each(*kernel.mutable_bindings(), clean);
    std::ranges::for_each(*kernel.mutable_parameters(), clean);
  }
  std::ranges::for_each(*program.mutable_constants(), clean);
}

}  // namespace

void AddPortableFormats(v1::Device& device) {
  if (!compile::slang::TargetsOf(device).empty() && compile::slang::CompilerIdentity().ok())
    device.add_kernel_formats(v1::KERNEL_FORMAT_SLANG);
  if (compile::tensor::RunsTensors(device)) device.add_kernel_formats(v1::KERNEL_FORMAT_TENSOR);
}

absl::StatusOr<std::unique_ptr<backend::Program>> Programs::Build(
    compile::Builder& builder, const ControlRequest::Load& load) {
  const v1::ProgramSource& source = load.source();
  if (compile::slang::Reads(source)) return compile::slang::Load(builder, source);
  if (source.format() == v1::KERNEL_FORMAT_TENSOR) return tensors_.Load(builder, source);
  if (source.format() == v1::KERNEL_FORMAT_ONNX) return models_->Load(builder, source);
  return builder.Build(source, load.only_check());
}

std::optional<uint64_t> Programs::DriverBytes() {
  auto* meter = dynamic_cast<backend::MemoryMeter*>(&device_);
  auto bytes = meter != nullptr ? meter->DriverBytes() : std::nullopt;
  if (!bytes) return std::nullopt;
  // A driver's figure may lag behind a free, and must not cost a session its worker.
  if (const uint64_t last = std::exchange(last_driver_bytes_, *bytes);
      last != 0 && *bytes >= last + kNotableBytes) {
    absl::SleepFor(absl::Milliseconds(20));
    last_driver_bytes_ = std::min(*bytes, meter->DriverBytes().value_or(*bytes));
  }
  return last_driver_bytes_;
}

std::optional<uint64_t> Programs::UnattributedBytes() {
  const uint64_t reported = reported_bytes_;
  const auto all = DriverBytes();
  return all ? std::optional(*all - std::min(*all, reported)) : std::nullopt;
}

absl::Status Programs::Load(ProgramId id, const ControlRequest::Load& load, ControlReply& reply) {
  compiler_.SetTimeout(absl::Nanoseconds(load.compile_timeout_nanos()));
  compile::Builder builder(device_, info_, compiler_, load.cached());
  return Add(id, load, builder, /*saved=*/nullptr, reply);
}

absl::Status Programs::Save(ProgramId id, int file) {
  ASSIGN_OR_RETURN(const auto wanted, Find(id));
  std::vector<std::shared_ptr<const Loaded>> kept;
  std::vector<const backend::Program*> all;
  if (HasVariables(*wanted->program)) {
    const absl::MutexLock lock(mutex_);
    for (const auto& entry : loaded_) all.push_back(kept.emplace_back(entry.second)->program.get());
  }
  return SaveProgram(*wanted->program, wanted->origin, all, file);
}

absl::Status Programs::Restore(const ControlRequest::RestoreProgram& restore, int file,
                               ControlReply& reply) {
  ASSIGN_OR_RETURN(const SavedProgram saved, SavedProgram::Open(file));
  compiler_.SetTimeout(absl::Nanoseconds(restore.compile_timeout_nanos()));
  ControlRequest::Load load;
  *load.mutable_source() = saved.source();
  const ProgramId id{restore.program()};
  compile::Builder builder(device_, info_, compiler_, /*cached=*/"");
  builder.Reuse(saved.binaries());
  absl::Status status = Add(id, load, builder, &saved, reply);
  // An older driver, for one, refuses what a newer compiler has made.
  if (!status.ok() && ReasonOf(status) != v1::ERROR_REASON_DEVICE_LOST &&
      ReasonOf(status) != v1::ERROR_REASON_OUT_OF_MEMORY && builder.used_cache()) {
    compile::Builder afresh(device_, info_, compiler_, /*cached=*/"");
    status = Add(id, load, afresh, &saved, reply);
  }
  return WithContext(status, "cannot restore " + saved.source().name());
}

absl::Status Programs::Add(ProgramId id, const ControlRequest::Load& load,
                           compile::Builder& builder, const SavedProgram* saved,
                           ControlReply& reply) {
  const v1::ProgramSource& source = load.source();
  const auto before = DriverBytes();
  ASSIGN_OR_RETURN(auto program, Build(builder, load));
  reply.set_compiled(builder.compiles() > 0);
  reply.set_from_cache(builder.compiles() == 0 && builder.used_cache());
  if (builder.entry_changed() && load.wants_binary() &&
      builder.entry().ByteSizeLong() <= kMaxCachedBinaryBytes)
    reply.set_binary(builder.entry().SerializeAsString());
  if (program == nullptr) return absl::OkStatus();
  v1::Program description = program->description();

  if (!source.constants().empty() && description.constants().empty()) {
    return InvalidArgument(source.name(), " has no specialization constants");
  }
  CleanNames(description);
  description.set_log(Printable(builder.log() + description.log(), kMaxLogBytes));
  if (description.ByteSizeLong() > 3 * kMiB) {
    return LimitExceeded(source.name(), " has ", description.kernels_size(),
                         " kernels, whose layouts take more than 3 MiB");
  }
  if (load.only_check()) return absl::OkStatus();
  if (saved != nullptr) RETURN_IF_ERROR(saved->Restore(*program));
  *reply.mutable_program() = std::move(description);
  const uint64_t growth = before ? std::max(DriverBytes().value_or(0), *before) - *before : 0;
  const uint64_t taken = std::max(program->variable_bytes(), growth);
  reply.set_program_bytes(taken < kNotableBytes ? 0 : taken);
  reported_bytes_ += reply.program_bytes();
  auto loaded = std::make_unique<Loaded>(std::move(program),
                                         ProgramOrigin{source, builder.used().SerializeAsString()});
  const absl::MutexLock lock(mutex_);
  loaded_[id] = {loaded.release(), [this, bytes = reply.program_bytes()](const auto* unloaded) {
                   delete unloaded;
                   reported_bytes_ -= bytes;
                 }};
  return absl::OkStatus();
}

Programs::Launchable Programs::Get(ProgramId id) {
  const absl::MutexLock lock(mutex_);
  const backend::Program* program = loaded_.at(id)->program.get();
  // Only such a program has a target, and this is quicker than a dynamic_cast.
  const bool is_composite = program->description().target() != v1::KERNEL_FORMAT_UNSPECIFIED;
  return {program, is_composite ? static_cast<const compile::Composite*>(program) : nullptr};
}

absl::StatusOr<std::shared_ptr<const backend::Program>> Programs::Share(ProgramId id) {
  ASSIGN_OR_RETURN(const auto loaded, Find(id));
  return std::shared_ptr<const backend::Program>(loaded, loaded->program.get());
}

absl::StatusOr<std::shared_ptr<const Programs::Loaded>> Programs::Find(ProgramId id) {
  const absl::MutexLock lock(mutex_);
  const auto entry = loaded_.find(id);
  if (entry == loaded_.end()) return UnknownObject("program ", id, " has been unloaded");
  return entry->second;
}

absl::StatusOr<std::unique_ptr<backend::Buffer>> Programs::FindSymbol(ProgramId id,
                                                                      const std::string& name) {
  ASSIGN_OR_RETURN(const auto program, Share(id));
  ASSIGN_OR_RETURN(const auto* symbols, backend::FeatureOf<const backend::SymbolTable>(*program));
  return symbols->FindSymbol(name);
}

void Programs::Unload(ProgramId id) {
  std::shared_ptr<const Loaded> program;
  {
    const absl::MutexLock lock(mutex_);
    if (auto entry = loaded_.extract(id)) program = std::move(entry.mapped());
  }
  const bool is_model =
      program != nullptr && program->origin.source.format() == v1::KERNEL_FORMAT_ONNX;
  program = nullptr;
  if (is_model) models_->Trim();
}

}  // namespace acceld::worker
