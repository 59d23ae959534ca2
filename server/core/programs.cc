#include "server/core/programs.h"

#include "base/names.h"
#include "base/status_macros.h"

namespace acceld::core {
namespace {

// Each holds its source in memory until the worker gets to it.
constexpr size_t kMaxLoads = 64;
constexpr size_t kMaxNameBytes = 200;

absl::Status CheckSource(const v1::ProgramSource& source, const Device& device) {
  const auto& formats = device.info().kernel_formats();
  const std::string taken = JoinNames<v1::KernelFormat>(formats);
  if (source.format() == v1::KERNEL_FORMAT_UNSPECIFIED) {
    return InvalidArgument("the program has no format; ", device.info().name(), " takes ", taken);
  }
  if (std::ranges::count(formats, source.format()) == 0) {
    return Unsupported(device.info().name(), " does not take ", NameOf(source.format()),
                       " programs; it takes ", taken);
  }
  if (source.code().empty()) return InvalidArgument("the program is empty");
  if (device.loads.size() + device.abandoned_loads.size() >= kMaxLoads) {
    return LimitExceeded(kMaxLoads, " programs are being loaded, which is the limit");
  }
  return absl::OkStatus();
}

absl::Status CheckLayouts(const v1::Program& program) {
  for (const v1::Kernel& kernel : program.kernels()) RETURN_IF_ERROR(CheckLayout(kernel));
  return absl::OkStatus();
}

// Sends the source and waits for the worker's answer.
absl::StatusOr<v1::Program> AskWorker(Session& session, const std::shared_ptr<Device>& device,
                                      worker::Link& link, ProgramId id,
                                      const v1::ProgramSource& source, const Call& call) {
  worker::ControlRequest request;
  request.mutable_load()->set_program(static_cast<uint64_t>(id));
  const uint64_t cache_bytes = session.environment().settings.cache_bytes;
  request.mutable_load()->set_cache_dir(session.CacheFolder("programs", cache_bytes));
  request.mutable_load()->set_cache_bytes(cache_bytes);
  v1::ProgramSource& sent = *request.mutable_load()->mutable_source() = source;
  sent.set_name(source.name().empty() ? "program" : PrintableLine(source.name(), kMaxNameBytes));
  // Copying a large source takes a while, so it is done without the session's lock.
  const absl::Status delivery = link.SendControl(request);

  Session::Lock state(session);
  const auto answered = [&] { return device->loads[id].has_value() || !device->lost.ok(); };
  // A failed send usually means that the worker has died, and its cause is the better error.
  const absl::Status waited =
      state.Await(call, answered, delivery.ok() ? absl::InfiniteDuration() : absl::Seconds(1));
  auto reply = std::move(device->loads.extract(id).mapped());
  RETURN_IF_ERROR(state->ended);
  RETURN_IF_ERROR(device->lost);
  RETURN_IF_ERROR(delivery);
  if (!reply) {
    device->abandoned_loads.insert(id);
    return waited;
  }
  if (reply->has_error()) return FromProto(reply->error());

  auto program = std::make_shared<Program>();
  program->device = device;
  program->id = id;
  program->description = std::move(*reply->mutable_program());
  if (absl::Status sound = CheckLayouts(program->description); !sound.ok()) {
    device->Send(wire::Unload{id});
    return sound;
  }
  state->objects.Add<Program>(static_cast<uint64_t>(id), program);
  return program->description;
}

}  // namespace

absl::StatusOr<v1::Program> LoadProgram(Session& session, const v1::LoadProgramRequest& request,
                                        const Call& call) {
  constexpr std::string_view kCommand = "load_program";
  session.environment().observer.CommandsReceived(kCommand, 1);
  std::shared_ptr<Device> device;
  std::shared_ptr<worker::Link> link;
  ProgramId id{};
  {
    const Session::Lock state(session);
    RETURN_IF_ERROR(state->ended);
    ASSIGN_OR_RETURN(const auto* found, state->objects.Find<Device>(request.device()));
    device = *found;
    RETURN_IF_ERROR(device->lost);
    RETURN_IF_ERROR(BlameCommand(device->Locate(CheckSource(request.source(), *device)), kCommand));
    ASSIGN_OR_RETURN(const uint64_t claimed, state->objects.ClaimId(0));
    id = ProgramId{claimed};
    link = device->link;
    device->loads[id];
  }
  auto program = AskWorker(session, device, *link, id, request.source(), call);
  if (!program.ok()) return BlameCommand(device->Locate(program.status()), kCommand);
  return program;
}

absl::StatusOr<v1::Program> GetProgram(Session& session, const v1::GetProgramRequest& request,
                                       const Call&) {
  const Session::Lock state(session);
  RETURN_IF_ERROR(state->ended);
  ASSIGN_OR_RETURN(const auto* program, state->objects.Find<Program>(request.program()));
  return (*program)->description;
}

}  // namespace acceld::core
