#include "server/worker/runtime/programs.h"

#include "absl/time/clock.h"
#include "backends/features.h"
#include "base/crypto.h"
#include "base/errors.h"
#include "base/names.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/worker/control.h"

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

absl::StatusOr<backend::Binary> Programs::BinaryOf(const ControlRequest::Load& load,
                                                   ControlReply& reply) {
  const v1::ProgramSource& source = load.source();
  ASSIGN_OR_RETURN(const std::string compiler, device_.CompilerIdentity(source.format()));
  if (compiler.empty()) {
    if (!source.options().empty() || !source.defines().empty() || !source.headers().empty() ||
        !source.instantiations().empty()) {
      return InvalidArgument(
          NameOf(source.format()),
          " is not compiled, so it takes no options, defines, headers or instantiations");
    }
    return backend::Binary{.code = source.code()};
  }
  const std::string compiler_sha256 = Sha256(compiler);
  CachedBinary entry;
  if (entry.ParseFromString(load.cached()) && entry.compiler_sha256() == compiler_sha256) {
    reply.set_from_cache(true);
    return backend::Binary{
        entry.code(), entry.log(), {entry.symbols().begin(), entry.symbols().end()}};
  }
  ASSIGN_OR_RETURN(backend::Binary binary, device_.Compile(source));
  reply.set_compiled(true);
  entry.set_compiler_sha256(compiler_sha256);
  entry.set_code(binary.code);
  entry.set_log(binary.log);
  entry.mutable_symbols()->Assign(binary.symbols.begin(), binary.symbols.end());
  if (load.wants_binary() && entry.ByteSizeLong() <= kMaxCachedBinaryBytes)
    reply.set_binary(entry.SerializeAsString());
  return binary;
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

std::optional<uint64_t> Programs::StrayBytes() {
  const uint64_t reported = reported_bytes_;
  const auto all = DriverBytes();
  return all ? std::optional(*all - std::min(*all, reported)) : std::nullopt;
}

absl::Status Programs::Load(ProgramId id, const ControlRequest::Load& load, ControlReply& reply) {
  const v1::ProgramSource& source = load.source();
  ASSIGN_OR_RETURN(const backend::Binary binary, BinaryOf(load, reply));
  const auto before = DriverBytes();
  ASSIGN_OR_RETURN(auto program, device_.Load(source, binary));
  v1::Program description = program->description();
  if (description.kernels().empty()) return InvalidArgument(source.name(), " has no kernels");
  if (!source.constants().empty() && description.constants().empty()) {
    return InvalidArgument(source.name(), " has no specialization constants");
  }
  if (std::ssize(binary.symbols) != source.instantiations_size()) {
    return InvalidArgument(NameOf(source.format()), " has no templates to instantiate");
  }
  CleanNames(description);
  description.set_log(Printable(binary.log, kMaxLogBytes));
  if (description.ByteSizeLong() > 3 * kMiB) {
    return LimitExceeded(source.name(), " has ", description.kernels_size(),
                         " kernels, whose layouts take more than 3 MiB");
  }
  *reply.mutable_program() = std::move(description);
  const uint64_t growth = before ? std::max(DriverBytes().value_or(0), *before) - *before : 0;
  const uint64_t taken = std::max(program->variable_bytes(), growth);
  reply.set_program_bytes(taken < kNotableBytes ? 0 : taken);
  reported_bytes_ += reply.program_bytes();
  const absl::MutexLock lock(mutex_);
  loaded_[id] = {program.release(), [this, bytes = reply.program_bytes()](const auto* unloaded) {
                   delete unloaded;
                   reported_bytes_ -= bytes;
                 }};
  return absl::OkStatus();
}

const backend::Program& Programs::Get(ProgramId id) {
  const absl::MutexLock lock(mutex_);
  return *loaded_.at(id);
}

absl::StatusOr<std::shared_ptr<const backend::Program>> Programs::Share(ProgramId id) {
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
  std::shared_ptr<const backend::Program> program;
  const absl::MutexLock lock(mutex_);
  if (auto entry = loaded_.extract(id)) program = std::move(entry.mapped());
}

}  // namespace acceld::worker
