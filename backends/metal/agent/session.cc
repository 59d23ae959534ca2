#include "backends/metal/agent/session.h"

#include <array>
#include <stdexcept>
#include <string>
#include <utility>

namespace acceld::agent {
namespace {

// MTLResourceOptions. Metal orders the commands that use such buffers by itself.
constexpr uint64_t kSharedStorage = 0;
// MTLCommandBufferStatus.
constexpr uint64_t kStatusError = 5;

struct MtlSize {
  uint64_t width, height, depth;
};

struct NsRange {
  uint64_t location, length;
};

std::string_view BytesOfPair(const std::array<uint64_t, 2>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), sizeof(numbers)};
}

Id Needed(Id object, const char* what) {
  if (object == nullptr) throw std::runtime_error(std::string("Metal cannot make ") + what);
  return object;
}

void CheckStatus(Id commands) {
  if (Send<uint64_t>(commands, "status") == kStatusError)
    throw std::runtime_error(TextOfError(Send(commands, "error")));
}

}  // namespace

void Answer(WebSocket& socket, uint64_t id, Outcome outcome, std::string_view bytes) {
  socket.SendBytes(std::string(BytesOfPair({id, static_cast<uint64_t>(outcome)})).append(bytes));
}

Session::Session(WebSocket& socket)
    : socket_(socket),
      device_(OpenSystemDevice()),
      queue_(Needed(Send(device_.get(), "newCommandQueue"), "a queue")),
      event_(Needed(Send(device_.get(), "newSharedEvent"), "an event")) {}

void Session::Serve() {
  while (true) {
    const AutoreleasePool pool;
    while (Retire(0)) {
    }
    // An event has no descriptor to wait for beside the socket.
    if (!running_.empty() && !socket_.IsReadable(0)) {
      Retire(1);
      continue;
    }
    const auto message = socket_.Receive();
    if (!message) return;
    for (Fields fields(*message); !fields.empty();)
      Handle(static_cast<Request>(fields.Number()), fields);
  }
}

void Session::Handle(Request request, Fields& fields) {
  switch (request) {
    case Request::kCreateBuffer:
      return CreateBuffer(fields);
    case Request::kCompile:
      return Compile(fields);
    case Request::kCreateKernel:
      return CreateKernel(fields);
    case Request::kDestroy:
      // A command buffer retains what it uses.
      entries_.erase(fields.Number());
      return;
    case Request::kWrite:
      return Write(fields);
    case Request::kRead:
      return Read(fields);
    case Request::kCopy:
      return Copy(fields);
    case Request::kClear:
      return Clear(fields);
    case Request::kLaunch:
      return Launch(fields);
    case Request::kSignal:
      return Signal(fields);
    default:
      throw std::runtime_error("acceld-metal has no request " +
                               std::to_string(static_cast<int>(request)));
  }
}

void Session::CreateBuffer(Fields& fields) {
  const uint64_t id = fields.Number();
  // It comes cleared.
  Owned buffer(
      Send(device_.get(), "newBufferWithLength:options:", fields.Number(), kSharedStorage));
  Answer(socket_, id, buffer != nullptr ? Outcome::kDone : Outcome::kNoMemory);
  if (buffer != nullptr) entries_[id] = {std::move(buffer)};
}

void Session::Compile(Fields& fields) {
  const uint64_t id = fields.Number();
  Id source = Needed(ToNsString(std::string(fields.Bytes())), "a string of the source");
  const Owned options = NewObject("MTLCompileOptions");
  // By default Metal assumes that there are no infinities or NaN, and regroups sums.
  Send<void>(options.get(), "setFastMathEnabled:", false);
  Id error = nullptr;
  Owned library(
      Send(device_.get(), "newLibraryWithSource:options:error:", source, options.get(), &error));
  // Beside a library, the error has its warnings.
  Answer(socket_, id, library != nullptr ? Outcome::kDone : Outcome::kInvalid, TextOfError(error));
  if (library != nullptr) entries_[id] = {std::move(library)};
}

void Session::CreateKernel(Fields& fields) {
  const uint64_t id = fields.Number();
  Id library = Find(fields.Number()).object.get();
  const std::string name(fields.Bytes());
  Entry kernel;
  for (Fields slots(fields.Bytes()); !slots.empty();) {
    const auto slot = static_cast<Slot>(slots.Number());
    slots.Number();  // Metal has no groups.
    kernel.places.push_back({slot, slots.Number(), slots.Number(), slots.Number()});
  }
  fields.Bytes();  // Nor is it given constants.

  const Owned function(Send(library, "newFunctionWithName:", Needed(ToNsString(name), "a name")));
  if (function == nullptr)
    return Answer(socket_, id, Outcome::kUnsupported, "Metal has compiled no kernel " + name);
  Id error = nullptr;
  kernel.object.reset(
      Send(device_.get(), "newComputePipelineStateWithFunction:error:", function.get(), &error));
  Id pipeline = kernel.object.get();
  if (pipeline == nullptr) return Answer(socket_, id, Outcome::kInvalid, TextOfError(error));
  entries_[id] = std::move(kernel);
  Answer(socket_, id, Outcome::kDone,
         BytesOfPair({Send<uint64_t>(pipeline, "maxTotalThreadsPerThreadgroup"),
                      Send<uint64_t>(pipeline, "staticThreadgroupMemoryLength")}));
}

void Session::Write(Fields& fields) {
  Id target = Find(fields.Number()).object.get();
  const uint64_t offset = fields.Number();
  const std::string_view bytes = fields.Bytes();
  // Earlier commands may still be using the target, so the bytes wait in a buffer of their own.
  const Owned source(Send(
      device_.get(), "newBufferWithBytes:length:options:", static_cast<const void*>(bytes.data()),
      uint64_t{bytes.size()}, kSharedStorage));
  CopyBytes(Needed(source.get(), "a buffer to write from"), 0, target, offset, bytes.size());
}

void Session::Read(Fields& fields) {
  const uint64_t id = fields.Number();
  Id source = Find(fields.Number()).object.get();
  const uint64_t offset = fields.Number();
  const uint64_t size = fields.Number();
  Owned target(Send(device_.get(), "newBufferWithLength:options:", size, kSharedStorage));
  CopyBytes(source, offset, Needed(target.get(), "a buffer to read into"), 0, size);
  open_.readbacks.push_back({id, size, std::move(target)});
}

void Session::Copy(Fields& fields) {
  Id source = Find(fields.Number()).object.get();
  const uint64_t from = fields.Number();
  Id target = Find(fields.Number()).object.get();
  const uint64_t to = fields.Number();
  CopyBytes(source, from, target, to, fields.Number());
}

void Session::Clear(Fields& fields) {
  Id buffer = Find(fields.Number()).object.get();
  const NsRange range{fields.Number(), fields.Number()};
  Send<void>(Encoder(/*for_launches=*/false), "fillBuffer:range:value:", buffer, range, uint8_t{0});
}

void Session::Launch(Fields& fields) {
  const Entry& kernel = Find(fields.Number());
  const MtlSize grid{fields.Number(), fields.Number(), fields.Number()};
  const MtlSize block{fields.Number(), fields.Number(), fields.Number()};
  const uint64_t shared_bytes = fields.Number();
  const uint64_t counts = fields.Number();
  const uint64_t counts_offset = fields.Number();
  const std::string_view parameters = fields.Bytes();
  Fields resources(fields.Bytes());

  Id encoder = Encoder(/*for_launches=*/true);
  Send<void>(encoder, "setComputePipelineState:", kernel.object.get());
  for (const auto& [slot, index, offset, size] : kernel.places) {
    if (slot == Slot::kValue) {
      const std::string_view value = parameters.substr(offset, size);
      Send<void>(encoder, "setBytes:length:atIndex:", static_cast<const void*>(value.data()),
                 uint64_t{value.size()}, index);
    } else if (slot == Slot::kShared) {
      Send<void>(encoder, "setThreadgroupMemoryLength:atIndex:", (shared_bytes + 15) / 16 * 16,
                 index);
    } else {
      Id buffer = Find(resources.Number()).object.get();
      Send<void>(encoder, "setBuffer:offset:atIndex:", buffer, resources.Number(), index);
      resources.Number();  // Metal takes no size.
    }
  }
  if (counts == 0)
    return Send<void>(encoder, "dispatchThreadgroups:threadsPerThreadgroup:", grid, block);
  Send<void>(encoder,
             "dispatchThreadgroupsWithIndirectBuffer:indirectBufferOffset:threadsPerThreadgroup:",
             Find(counts).object.get(), counts_offset, block);
}

void Session::Signal(Fields& fields) {
  open_.signal = fields.Number();
  EndEncoding();
  Send<void>(Commands(), "encodeSignalEvent:value:", event_.get(), open_.signal);
  Send<void>(Commands(), "commit");
  running_.push_back(std::exchange(open_, {}));
}

bool Session::Retire(uint64_t milliseconds) {
  if (running_.empty()) return false;
  const Batch& batch = running_.front();
  if (milliseconds > 0)
    Send<bool>(event_.get(), "waitUntilSignaledValue:timeoutMS:", batch.signal, milliseconds);
  const bool is_signalled = Send<uint64_t>(event_.get(), "signaledValue") >= batch.signal;
  // Commands that fail may signal or not, and only their end tells that they have not failed.
  if (is_signalled) Send<void>(batch.commands.get(), "waitUntilCompleted");
  CheckStatus(batch.commands.get());
  if (!is_signalled) return false;
  for (const auto& [id, size, buffer] : batch.readbacks)
    Answer(socket_, id, Outcome::kDone, {Send<const char*>(buffer.get(), "contents"), size});
  Answer(socket_, batch.signal, Outcome::kDone);
  running_.pop_front();
  return true;
}

const Session::Entry& Session::Find(uint64_t id) const {
  const auto found = entries_.find(id);
  if (found == entries_.end()) throw std::runtime_error("there is no object " + std::to_string(id));
  return found->second;
}

Id Session::Commands() {
  if (open_.commands == nullptr)
    open_.commands = Retain(Needed(Send(queue_.get(), "commandBuffer"), "a command buffer"));
  return open_.commands.get();
}

Id Session::Encoder(bool for_launches) {
  if (encoder_ != nullptr && encodes_launches_ == for_launches) return encoder_.get();
  EndEncoding();
  encodes_launches_ = for_launches;
  // Such a compute encoder runs its launches one after another.
  Id encoder = for_launches ? Send(Commands(), "computeCommandEncoder")
                            : Send(Commands(), "blitCommandEncoder");
  encoder_ = Retain(Needed(encoder, "an encoder"));
  return encoder;
}

void Session::EndEncoding() {
  if (encoder_ != nullptr) Send<void>(encoder_.get(), "endEncoding");
  encoder_ = nullptr;
}

void Session::CopyBytes(Id source, uint64_t from, Id target, uint64_t to, uint64_t size) {
  Send<void>(Encoder(/*for_launches=*/false),
             "copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:", source, from, target,
             to, size);
}

}  // namespace acceld::agent
