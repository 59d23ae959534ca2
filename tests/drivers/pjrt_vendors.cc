// A PJRT plugin that starts as libtpu does, or as Neuron's if its file's name says so, and leaves
// all else to the plugin for the CPU that $TPU_TEST_CPU_PLUGIN names.
//
// Its device node, /dev/vfio/0 or /dev/neuron0, is an ordinary file with a name in it. The process
// that has bound the abstract socket of that name has the device, as the kernel gives it to one.
#include <dlfcn.h>
#include <fcntl.h>
#include <pjrt_c_api.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>
#include <system_error>

#include "tests/drivers/parts.h"

namespace {

const PJRT_Api* cpu = nullptr;
bool is_neuron = false;

// The one error that is this plugin's own.
std::string& FailureText() {
  static auto* const text = new std::string;
  return *text;
}
PJRT_Error* OwnError() { return reinterpret_cast<PJRT_Error*>(&FailureText()); }

PJRT_Error* Fail(const std::string& text) {
  FailureText() = text;
  return OwnError();
}

std::string Variable(const char* name, const char* otherwise = "") {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? value : otherwise;
}

bool MakeFolders(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  return !error;
}

PJRT_Error* StartAsLibtpu() {
  if (Variable("ALLOW_MULTIPLE_LIBTPU_LOAD") != "1" && Variable("TPU_LOAD_LIBRARY") != "1") {
    const int lock = open("/tmp/libtpu_lockfile", O_CREAT | O_RDWR | O_CLOEXEC, 0600);
    if (lock < 0 || lockf(lock, F_TLOCK, 0) != 0) return Fail("The TPU is already in use");
  }
  const std::string logs = Variable("TPU_LOG_DIR", "/tmp/tpu_logs");
  if (logs != "disabled" && !MakeFolders(logs)) return Fail("no folder for logs");
  // The real one would go on to ask the cloud's metadata server.
  if (Variable("TPU_SKIP_MDS_QUERY").empty()) return Fail("no metadata server");
  for (const char* name : {"TPU_ACCELERATOR_TYPE", "TPU_CHIPS_PER_HOST_BOUNDS", "TPU_HOST_BOUNDS",
                           "TPU_WORKER_ID", "TPU_WORKER_HOSTNAMES"}) {
    if (Variable(name).empty()) return Fail(std::string("nothing tells ") + name);
  }
  return nullptr;
}

PJRT_Error* TakeDevice() {
  const std::string node = is_neuron ? "/dev/neuron0" : "/dev/vfio/0";
  std::string name;
  if (!(std::fstream(node) >> name)) return Fail("cannot open " + node);
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t size = name.copy(&address.sun_path[1], sizeof(address.sun_path) - 1);
  if (bind(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), reinterpret_cast<sockaddr*>(&address),
           offsetof(sockaddr_un, sun_path) + 1 + size) == 0) {
    return nullptr;
  }
  return Fail(is_neuron ? "nrt_init failed" : "open(/dev/vfio/0): Device or resource busy");
}

PJRT_Error* Initialize(PJRT_Plugin_Initialize_Args* call) {
  PJRT_Error* error = is_neuron ? nullptr : StartAsLibtpu();
  return error != nullptr ? error : cpu->PJRT_Plugin_Initialize(call);
}

PJRT_Error* CreateClient(PJRT_Client_Create_Args* call) {
  PJRT_Error* error = TakeDevice();
  return error != nullptr ? error : cpu->PJRT_Client_Create(call);
}

PJRT_Error* Compile(PJRT_Client_Compile_Args* call) {
  const std::string cache = Variable("NEURON_COMPILE_CACHE_URL", "/var/tmp/neuron-compile-cache");
  const std::string work = "/tmp/" + Variable("USER", "no-user") + "/neuroncc_compile_workdir";
  if (is_neuron && (!MakeFolders(cache + "/MODULE_1") || !MakeFolders(work)))
    return Fail("neuronx-cc has no folder");
  return cpu->PJRT_Client_Compile(call);
}

PJRT_Error* PlatformName(PJRT_Client_PlatformName_Args* call) {
  call->platform_name = is_neuron ? "neuron" : "tpu";
  call->platform_name_size = std::strlen(call->platform_name);
  return nullptr;
}

// It tells a test what the plugin took the host for.
PJRT_Error* PlatformVersion(PJRT_Client_PlatformVersion_Args* call) {
  static const auto* const text = new std::string(Variable("TPU_ACCELERATOR_TYPE") + " " +
                                                  Variable("TPU_CHIPS_PER_HOST_BOUNDS"));
  call->platform_version = text->data();
  call->platform_version_size = text->size();
  return nullptr;
}

PJRT_Error* MemoryStats(PJRT_Device_MemoryStats_Args* call) {
  call->bytes_limit = int64_t{1} << 30;
  call->bytes_limit_is_set = true;
  return nullptr;
}

void DestroyError(PJRT_Error_Destroy_Args* call) {
  if (call->error != OwnError()) cpu->PJRT_Error_Destroy(call);
}

void ErrorMessage(PJRT_Error_Message_Args* call) {
  if (call->error != OwnError()) return cpu->PJRT_Error_Message(call);
  call->message = FailureText().data();
  call->message_size = FailureText().size();
}

PJRT_Error* ErrorCode(PJRT_Error_GetCode_Args* call) {
  if (call->error != OwnError()) return cpu->PJRT_Error_GetCode(call);
  call->code = PJRT_Error_Code_FAILED_PRECONDITION;
  return nullptr;
}

}  // namespace

extern "C" const PJRT_Api* GetPjrtApi() {
  Dl_info self{};
  dladdr(&is_neuron, &self);
  is_neuron = std::filesystem::path(self.dli_fname).filename() == "libneuronpjrt.so";
  void* library = dlopen(Variable("TPU_TEST_CPU_PLUGIN").c_str(), RTLD_NOW);
  acceld::test::Require(library != nullptr, "the plugin for the CPU loads");
  cpu = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"))();
  static PJRT_Api api = *cpu;
  api.struct_size = sizeof(api);
  api.PJRT_Plugin_Initialize = Initialize;
  api.PJRT_Client_Create = CreateClient;
  api.PJRT_Client_Compile = Compile;
  api.PJRT_Client_PlatformName = PlatformName;
  api.PJRT_Client_PlatformVersion = PlatformVersion;
  api.PJRT_Device_MemoryStats = MemoryStats;
  api.PJRT_Error_Destroy = DestroyError;
  api.PJRT_Error_Message = ErrorMessage;
  api.PJRT_Error_GetCode = ErrorCode;
  return &api;
}
