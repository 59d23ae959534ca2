#include "worker/graphs.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "common/layout.h"
#include "worker/host_bytes.h"

namespace acceld_torch::worker {
namespace {

constexpr size_t kMaxDefinitionBytes = size_t{256} << 20;
constexpr size_t kMaxRecordings = 1024;
// The earlier runs load kernels, choose algorithms and show where the results are allocated.
constexpr uint32_t kRunsBeforeRecording = 2;

// All that a recording depends on. False for a value that none can have.
bool AddToKey(const c10::IValue& value, const Decoder& decoder, c10::Device device, Writer& key) {
  if (value.isInt() || value.isDouble() || value.isBool()) {
    key.Fixed(value.toScalar().toDouble());
    key.Signed(value.isInt() ? value.toInt() : 0);
    return true;
  }
  if (!value.isTensor() || !value.toTensor().defined() || value.toTensor().device() != device)
    return false;
  const at::Tensor& tensor = value.toTensor();
  // A driver's graph refers to the memory itself, and another buffer may get the same address.
  const uint64_t buffer = decoder.BufferOf(tensor);
  key.Number(4 * buffer + (tensor.is_conj() ? 2 : 0) + (tensor.is_neg() ? 1 : 0));
  key.Fixed(std::bit_cast<uint64_t>(tensor.const_data_ptr()));
  Layout::Write(tensor, key);
  return buffer != 0;
}

}  // namespace

Graphs::Definition& Graphs::Load(uint64_t id, const at::Tensor& bytes) {
  if (const auto found = definitions_.find(id); found != definitions_.end()) return found->second;
  TORCH_CHECK_VALUE(bytes.nbytes() <= kMaxDefinitionBytes, "a graph has ", bytes.nbytes(),
                    " bytes; the limit is ", kMaxDefinitionBytes);
  definition_bytes_ += bytes.nbytes() + sizeof(Definition);
  if (definition_bytes_ > kMaxDefinitionBytes) {
    definitions_.clear();
    recordings_.clear();
    definition_bytes_ = bytes.nbytes();
  }
  Definition& definition = definitions_[id];
  auto forget = c10::make_scope_exit([&] { definitions_.erase(id); });
  definition.bytes = Download(bytes);
  Reader in(definition.bytes);
  for (size_t count = in.Count(); count > 0; --count)
    definition.operators.push_back(&ReadOperator(in));
  definition.slot_count = in.Number();
  TORCH_CHECK_VALUE(definition.slot_count <= size_t{1} << 22, "a graph has too many values");
  for (size_t count = in.Count(); count > 0; --count) {
    Part& part = definition.parts.emplace_back();
    part.can_record = in.Number() != 0;
    for (size_t uses = in.Count(); uses > 0; --uses)
      part.uses.push_back(in.Index(definition.slot_count, "slot"));
    part.nodes = in.Text();
  }
  forget.release();
  return definition;
}

void Graphs::Run(Reader& in, Decoder& decoder, uint64_t settings) {
  const auto id = in.Fixed<uint64_t>();
  Definition& definition = Load(id, decoder.Bytes(in));
  Frame frame{definition, decoder, std::vector<c10::IValue>(definition.slot_count)};
  const size_t given = in.Index(definition.slot_count + 1, "slot");
  for (size_t slot = 0; slot < given; ++slot) frame.slots[slot] = decoder.Value(in, nullptr);
  decoder.UseSlots(&frame.slots);
  const auto restore = c10::make_scope_exit([&] { decoder.UseSlots(nullptr); });
  for (size_t index = 0; index < definition.parts.size(); ++index) {
    Part& part = definition.parts[index];
    Writer key;
    for (const uint64_t number : {id, uint64_t{index}, settings}) key.Number(number);
    const auto add = [&](size_t slot) {
      return AddToKey(frame.slots[slot], decoder, accelerator_.device(), key);
    };
    if (part.can_record && std::ranges::all_of(part.uses, add)) {
      RunPart(part, frame, key.bytes());
    } else {
      RunNodes(part.nodes, frame);
    }
  }
}

void Graphs::RunPart(Part& part, Frame& frame, const std::string& key) {
  EvictRecordings();
  Recorded& recorded = recordings_[key];
  recorded.last_use = ++clock_;
  if (recorded.recording != nullptr) return recorded.recording->Replay();
  if (recorded.runs++ < kRunsBeforeRecording) {
    part.can_record = accelerator_.Rehearse([&] { RunNodes(part.nodes, frame); });
    return;
  }
  const size_t blocks = workspace_.recorded_blocks();
  auto recording = accelerator_.Record([&] {
    Frame copy = frame;
    frame.decoder.UseSlots(&copy.slots);
    const auto restore = c10::make_scope_exit([&] { frame.decoder.UseSlots(&frame.slots); });
    RunNodes(part.nodes, copy);
  });
  // A library has kept memory that the recordings use, and that nothing has filled.
  if (workspace_.recorded_blocks() > blocks) {
    recordings_.clear();
    recording = nullptr;
  }
  if (recording == nullptr) {
    part.can_record = false;
    return RunNodes(part.nodes, frame);
  }
  recording->Replay();
  recorded.recording = std::move(recording);
}

void Graphs::RunNodes(std::string_view nodes, Frame& frame) {
  std::vector<c10::IValue>& slots = frame.slots;
  const auto& operators = frame.definition.operators;
  std::vector<size_t> targets;
  std::vector<at::Tensor> places;
  for (Reader in(nodes); !in.rest().empty();) {
    const Operator& op = *operators[in.Index(operators.size(), "operator")];
    running_ = op.name;
    Call call = Call::Read(in, frame.decoder, op, in.Fixed<uint8_t>());
    targets.resize(in.Count());
    places.clear();
    // A result whose slot has a tensor already goes there.
    for (size_t& slot : targets) {
      slot = in.Index(slots.size(), "slot");
      places.push_back(slots[slot].isTensor() ? slots[slot].toTensor() : at::Tensor());
    }
    caller_.Run(call, places);
    for (size_t i = 0; i < targets.size(); ++i) slots[targets[i]] = std::move(places[i]);
    for (size_t count = in.Count(); count > 0; --count) slots[in.Index(slots.size(), "slot")] = {};
  }
}

// Those that were never made go first.
void Graphs::EvictRecordings() {
  if (recordings_.size() < kMaxRecordings) return;
  std::erase_if(recordings_, [&](const auto& entry) {
    return entry.second.recording == nullptr || entry.second.last_use + kMaxRecordings / 2 < clock_;
  });
}

}  // namespace acceld_torch::worker
