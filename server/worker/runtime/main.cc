// acceld-worker: holds one device for one session, runs the compilers of a worker that does, or
// answers one request about the drivers.
// The daemon starts it, with the descriptors that server/protocol/control.h lists.
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <cstdio>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/log_severity.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "backends/backend.h"
#include "backends/discovery.h"
#include "backends/options.h"
#include "backends/registry.h"
#include "backends/variables.h"
#include "base/api/errors.h"
#include "base/ipc/ring_channel.h"
#include "base/ipc/shared_memory.h"
#include "base/ipc/socket.h"
#include "base/os/file.h"
#include "base/status_macros.h"
#include "server/compiler/process/serve.h"
#include "server/compiler/slang/compiler.h"
#include "server/protocol/control.h"
#include "server/protocol/control.pb.h"
#include "server/protocol/scratch.h"
#include "server/protocol/wire.h"
#include "server/worker/runtime/control_requests.h"
#include "server/worker/runtime/discover.h"
#include "server/worker/runtime/executor.h"
#include "server/worker/runtime/models/models.h"
#include "server/worker/runtime/pending_imports.h"
#include "server/worker/runtime/programs.h"
#include "server/worker/runtime/ring_transport.h"
#include "server/worker/runtime/tiny_kernel.h"
#include "server/worker/runtime/torch/torch_runner.h"
#include "server/worker/runtime/workspace.h"
#include "server/worker/sandbox/policy.h"
#include "server/worker/sandbox/sandbox.h"

namespace acceld::worker {
namespace {

// Without destructors: they would wait for kernels that may never end.
[[noreturn]] void Exit(int status) {
  (void)std::fflush(nullptr);
  _exit(status);
}

void Answer(ControlReply reply, const absl::Status& status) {
  if (!status.ok()) *reply.mutable_error() = ToProto(status);
  if (!SendReply(kControlFd, std::move(reply)).ok()) Exit(1);
}

absl::StatusOr<std::unique_ptr<backend::Driver>> CreateDriver(const DriverConfig& config) {
  std::map<std::string, std::string> options(config.options().begin(), config.options().end());
  options.erase(kOwnHeapOption);
  return backend::CreateDriver(config.backend(), backend::Options(std::move(options)));
}

VariableConfig MergeVariables(bool sandboxed) {
  VariableConfig all;
  const auto add = [](const std::vector<std::string>& items, auto* list) {
    list->Add(items.begin(), items.end());
  };
  for (const backend::Variables& declared : backend::DeclaredVariables()) {
    add(declared.passed, all.mutable_passed());
    add(declared.forced, all.mutable_forced());
    if (sandboxed) add(declared.forced_in_sandbox, all.mutable_forced());
    add(declared.defaults, all.mutable_defaults());
    add(declared.scratch_folders, all.mutable_scratch_folders());
  }
  return all;
}

ControlReply ListBackends(const ControlRequest::List& list) {
  ControlReply reply;
  if (list.has_sandbox()) *reply.mutable_sandbox() = MakeSandboxPolicy({}, list.sandbox());
  *reply.mutable_variables() = MergeVariables(list.has_sandbox());
  for (const backend::Registration& registration : backend::Registrations()) {
    ControlReply::Implemented& entry = *reply.add_backends();
    entry.set_backend(registration.kind);
    entry.set_on_by_default(registration.on_by_default);
    entry.set_attaches(registration.attaches);
    entry.set_caveat(registration.caveat);
    for (const std::string& word : backend::LoaderFor(registration.kind)) entry.add_loader(word);
  }
  return reply;
}

ControlReply ReadSensors(const ControlRequest::ReadSensors& request) {
  ControlReply reply;
  for (const std::string& uuid : request.uuids()) {
    const auto read = backend::ReadSensors(uuid);
    if (!read) continue;
    Sensors& sensors = (*reply.mutable_sensors())[uuid];
    if (read->utilization) sensors.set_utilization(*read->utilization);
    if (read->celsius) sensors.set_celsius(*read->celsius);
    if (read->watts) sensors.set_watts(*read->watts);
    if (read->memory_used_bytes) sensors.set_memory_used_bytes(*read->memory_used_bytes);
  }
  return reply;
}

[[noreturn]] void Probe(const DriverConfig& config) {
  ControlReply reply;
  const auto driver = CreateDriver(config);
  const absl::Status status = driver.ok() ? ListDevices(**driver, config, reply) : driver.status();
  Answer(std::move(reply), status);
  Exit(0);
}

[[noreturn]] void AnswerTest(backend::Device& device, Programs& programs) {
  ControlReply reply;
  const absl::Status status = RunTinyKernel(device, programs, reply);
  Answer(std::move(reply), status);
  // The daemon may not read this answer if the worker has ended already.
  ControlRequest none;
  ReceiveControl(kControlFd, none, SIZE_MAX).IgnoreError();
  Exit(0);
}

[[noreturn]] void ServeControlRequests(backend::Device& device, Programs& programs,
                                       PendingImports& imports, Workspace& workspace) {
  while (true) {
    ControlRequest request;
    Fd attachment;
    if (!ReceiveControl(kControlFd, request, SIZE_MAX, &attachment).ok()) Exit(0);
    if (request.has_workspace_grant()) {
      workspace.OnGrant(request.workspace_grant());
      continue;
    }
    if (request.has_load() || request.has_restore_program()) ChooseScratchFolder();
    ControlReply reply;
    reply.set_id(request.id());
    const absl::Status status =
        HandleControlRequest(device, programs, imports, request, attachment, reply);
    Answer(std::move(reply), status);
  }
}

// For a worker without a device. Returns only on failure.
absl::Status AnswerOneCompile() {
  Answer({}, absl::OkStatus());
  ControlRequest request;
  RETURN_IF_ERROR(ReceiveControl(kControlFd, request, SIZE_MAX));
  ControlReply reply;
  ASSIGN_OR_RETURN(*reply.mutable_translation(), compile::slang::Translate(request.compile()));
  Answer(std::move(reply), absl::OkStatus());
  Exit(0);
}

// Returns only on failure.
absl::Status ServeAsCompiler(const DriverConfig& config) {
  prctl(PR_SET_NAME, "acceld-compiler");
  // The daemon passes none of these, but may itself have been started with one.
  for (int fd = kControlFd + 1; fd <= kCompilerSupervisorFd; ++fd) close(fd);
  if (config.has_sandbox()) RETURN_IF_ERROR(EnterSandbox(config.sandbox()).status());
  ASSIGN_OR_RETURN(const auto driver, CreateDriver(config));
  compile::ServeCompileJobs(kControlFd, *driver);
  Exit(0);
}

// Returns only if the device cannot be opened.
absl::Status Serve(const ControlRequest::Open& open) {
  if (open.driver().has_sandbox()) RETURN_IF_ERROR(EnterSandbox(open.driver().sandbox()).status());
  if (!open.has_device()) return AnswerOneCompile();
  ASSIGN_OR_RETURN(auto rings, SharedMemory::Attach(Fd(kRingsFd), RingChannel::kMemorySize));
  ASSIGN_OR_RETURN(const auto staging, SharedMemory::Attach(Fd(kStagingFd), wire::kStagingBytes));
  ASSIGN_OR_RETURN(Waker waker, Waker::Create());
  ASSIGN_OR_RETURN(const auto driver, CreateDriver(open.driver()));
  if (auto* user = dynamic_cast<backend::AgentUser*>(driver.get())) {
    ControlRequest request;
    Fd socket;
    RETURN_IF_ERROR(ReceiveControl(kControlFd, request, SIZE_MAX, &socket));
    user->UseSocket(std::move(socket));
  }
  ASSIGN_OR_RETURN(const auto device, OpenExpectedDevice(*driver, open));
  Programs programs(*device, open.device());
  PendingImports imports;
  for (const int format : open.device().kernel_formats()) {
    device->CompilerIdentity(static_cast<v1::KernelFormat>(format)).IgnoreError();
  }
  RingTransport transport(std::move(rings), Fd(kDoorbellFd), std::move(waker));
  Workspace workspace(*device, transport);
  Models models(*device, workspace);
  programs.set_models(models);
  TorchRunner torch(open.driver().torch().library(), workspace);
  ASSIGN_OR_RETURN(const auto executor,
                   Executor::Create(*device, programs, imports,
                                    {.replies = transport,
                                     .staging = {staging.data(), staging.size()},
                                     .mappable = Fd(kMappableFd),
                                     .native_graphs = open.native_graphs(),
                                     .torch = open.driver().has_torch() ? &torch : nullptr}));
  Answer({}, absl::OkStatus());
  if (open.only_test()) AnswerTest(*device, programs);

  std::thread([&] { ServeControlRequests(*device, programs, imports, workspace); }).detach();
  const absl::Status cause = transport.Serve(*executor);
  if (cause.ok()) Exit(0);
  (void)std::fflush(nullptr);
  executor->ReportLoss(cause);
  Exit(1);
}

// Those that the daemon itself was started with.
void CloseInheritedDescriptors() {
  std::vector<int> open;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    open.push_back(std::stoi(entry.path().filename()));
  }
  for (const int fd : open) {
    if (fd > kCompilerSupervisorFd) close(fd);
  }
}

void PrepareProcess() {
  // If the daemon died before this, the control socket is closed, and that ends the worker too.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // Kernels are expected to crash. A core file would delay the news, and hold a client's data.
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  // If the host runs out of memory, the kernel should end a worker and not the daemon.
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  for (int fd = kControlFd; fd <= kCompilerSupervisorFd; ++fd) fcntl(fd, F_SETFD, FD_CLOEXEC);
  CloseInheritedDescriptors();
  // Backends that poll the device sleep for microseconds, and the default slack is 50.
  prctl(PR_SET_TIMERSLACK, 1000);
  (void)setvbuf(stdout, nullptr, _IOLBF, 0);
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kWarning);
  absl::EnableLogPrefix(false);
}

}  // namespace
}  // namespace acceld::worker

#ifdef __SANITIZE_ADDRESS__
// PoCL copies a string onto itself.
extern "C" const char* __asan_default_suppressions() { return "interceptor_via_lib:libpocl"; }
#endif

int main() {
  namespace worker = acceld::worker;
  worker::PrepareProcess();
  worker::ControlRequest request;
  if (!worker::ReceiveControl(worker::kControlFd, request, SIZE_MAX).ok()) {
    (void)std::fputs("acceld-worker is started by acceld, not by hand\n", stderr);
    return 2;
  }
  if (request.has_list()) {
    worker::Answer(worker::ListBackends(request.list()), absl::OkStatus());
  } else if (request.has_start_compiler()) {
    // The daemon quotes the last output of a compiler process that ends.
    LOG(ERROR) << worker::ServeAsCompiler(request.start_compiler()).message();
    worker::Exit(1);
  } else if (request.has_read_sensors()) {
    worker::Answer(worker::ReadSensors(request.read_sensors()), absl::OkStatus());
  } else if (request.has_probe()) {
    worker::Probe(request.probe());
  } else {
    worker::Answer({}, worker::Serve(request.open()));
  }
  worker::Exit(0);
}
