#include "worker/generators.h"

#include <ATen/Context.h>

#include <utility>

#include "worker/host_bytes.h"

namespace acceld_torch::worker {

Generators::Name Generators::Name::Read(Reader& in, Decoder& decoder) {
  Name name{in.Fixed<uint64_t>(), decoder.Bytes(in)};
  TORCH_CHECK_VALUE(name.tensor.numel() == kGeneratorBytes, "a generator's tensor has ",
                    name.tensor.numel(), " bytes");
  return name;
}

Generators::Use::Use(Generators& generators, Name name, bool keeps_state)
    : generators_(generators), name_(std::move(name)), keeps_state_(keeps_state) {
  const std::string& state = generators.StateOf(name_);
  if (state.size() == sizeof(uint64_t)) {
    generators.generator_.set_current_seed(Reader(state).Fixed<uint64_t>());
  } else {
    generators.generator_.set_state(HostView(state));
  }
}

void Generators::Use::Finish() {
  if (keeps_state_) return;
  generators_.states_[name_.key] = Download(generators_.generator_.get_state());
  generators_.changed_.emplace(name_.key, name_.tensor);
}

Generators::Generators(c10::Device device)
    : generator_(at::globalContext().defaultGenerator(device)) {}

const std::string& Generators::StateOf(const Name& name) {
  auto found = states_.find(name.key);
  if (found == states_.end()) {
    const std::string saved = Download(name.tensor);
    Reader in(saved);
    found = states_.emplace(name.key, in.Bytes(in.Fixed<uint64_t>())).first;
  }
  return found->second;
}

void Generators::Copy(const Name& source, const Name& target) {
  std::string state = StateOf(source);
  states_[target.key] = std::move(state);
  changed_.emplace(target.key, target.tensor);
}

void Generators::Save() {
  constexpr size_t kMaxStates = 4096;
  for (const auto& [key, tensor] : std::exchange(changed_, {}))
    UploadWithLength(states_[key], tensor);
  if (states_.size() > kMaxStates) states_.clear();
}

}  // namespace acceld_torch::worker
