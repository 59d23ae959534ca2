#include "backends/attached/program.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "acceld/v1/image.pb.h"
#include "backends/attached/protocol.h"
#include "backends/images.h"
#include "base/api/errors.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::backend::attached {
namespace {

constexpr size_t kMaxSourceBytes = 8 * kMiB;
constexpr size_t kMaxLogBytes = 64 * kKiB;

agent::Slot SlotOf(const v1::Binding& binding) {
  using enum agent::Slot;
  if (binding.type() == v1::Binding::TYPE_UNIFORM) return kUniform;
  if (IsBuffer(binding)) return binding.read_only() ? kReadOnly : kStorage;
  if (binding.type() == v1::Binding::TYPE_SAMPLER) return kSampler;
  if (!IsStorageImage(binding)) return kSampled;
  if (binding.read_only()) return kReadImage;
  return binding.image().write_only() ? kWrittenImage : kStorageImage;
}

// An agent's compiler has this name for any source.
std::string LogOf(std::string_view name, const Answer& answer) {
  return absl::StrReplaceAll(Printable(answer.bytes, kMaxLogBytes),
                             {{"program_source:", absl::StrCat(name, ":")}});
}

absl::Status VerdictOf(std::string_view name, const Answer& answer) {
  return answer.outcome == agent::Outcome::kInvalid ? CompileFailed(name, LogOf(name, answer))
                                                    : WithContext(answer.status(), name);
}

}  // namespace

void Slots::Add(const v1::Binding& binding) {
  const v1::ImageSlot& image = binding.image();
  AppendFields(fields_, SlotOf(binding), binding.set(), binding.binding());
  if (IsBuffer(binding)) {
    AppendFields(fields_, 0, binding.min_bytes());
  } else {
    AppendFields(fields_, image.kind(),
                 IsStorageImage(binding) ? +image.format() : +image.channel());
  }
}

void Slots::AddValue(uint32_t binding, uint32_t offset, uint32_t size) {
  AppendFields(fields_, agent::Slot::kValue, 0, binding, offset, size);
}

void Slots::AddShared(uint32_t binding) {
  AppendFields(fields_, agent::Slot::kShared, 0, binding, 0, 0);
}

absl::StatusOr<std::string> AgentProgram::Compile(std::string_view name, std::string_view text) {
  if (text.size() > kMaxSourceBytes) {
    return LimitExceeded(name, " has ", FormatSize(text.size()), ", and an attached device takes ",
                         FormatSize(kMaxSourceBytes));
  }
  ASSIGN_OR_RETURN(const Answer answer, module_.Create(agent::Request::kCompile, text));
  RETURN_IF_ERROR(VerdictOf(name, answer));
  return LogOf(name, answer);
}

absl::StatusOr<std::string> AgentProgram::CreateKernel(
    std::string_view program, uint32_t index, const Slots& slots,
    const std::map<std::string, double>& constants) {
  std::string values;
  for (const auto& [name, value] : constants) AppendFields(values, name, value);
  auto kernel = std::make_unique<Remote>(module_.connection());
  ASSIGN_OR_RETURN(Answer answer,
                   kernel->Create(agent::Request::kCreateKernel, module_.id(),
                                  description().kernels(static_cast<int>(index)).name(),
                                  slots.fields(), values));
  RETURN_IF_ERROR(VerdictOf(program, answer));
  kernels_[index] = std::move(kernel);
  return std::move(answer.bytes);
}

}  // namespace acceld::backend::attached
