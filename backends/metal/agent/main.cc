// acceld-metal: lends a Mac's GPU to a daemon. Each session gets a process of its own, since Metal
// checks no bounds, and ends a process that it finds at fault.
#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <stdexcept>
#include <string>
#include <vector>

#include "backends/attached/protocol.h"
#include "backends/metal/agent/objc.h"
#include "backends/metal/agent/session.h"
#include "backends/metal/agent/web_socket.h"

extern "C" char** environ;  // NOLINT(readability-redundant-declaration): macOS's headers lack it.

namespace acceld::agent {
namespace {

constexpr const char* kUsage =
    "usage: acceld-metal [--tls_ca FILE] LINK\n"
    "Lends this Mac's GPU to an acceld daemon until Ctrl-C. `accelctl attach` makes the link.\n"
    "FILE has the authority that signed the daemon's certificate; by default $ACCELD_TLS_CA.\n";
// Other users could read a command line.
constexpr const char* kChannelVariable = "ACCELD_METAL_CHANNEL";
constexpr auto kMaxSilence = std::chrono::minutes(1);

volatile std::sig_atomic_t interrupted = 0;

std::string Variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): there is one thread.
  return value != nullptr ? value : "";
}

// The daemon's words must not steer the terminal, and a name must not end a JSON string.
std::string Plain(std::string text) {
  std::ranges::replace_if(
      text, [](char c) { return c < ' ' || c > '~' || c == '"' || c == '\\'; }, '\'');
  return text;
}

// A Device of the API, in JSON. The fixed limits are those of every Apple GPU in a Mac.
std::string DescribeDevice(Id device) {
  const auto number = [&](const char* selector) {
    return std::to_string(Send<uint64_t>(device, selector));
  };
  const std::string most = number("maxBufferLength");
  return R"({"vendor": "Apple", "architecture": "metal", "driverVersion": "Metal", "model": ")" +
         Plain(FromNsString(Send(device, "name"))) + R"(", "heaps": [{"sizeBytes": )" +
         number("recommendedMaxWorkingSetSize") + R"(}], "limits": {"maxBufferBytes": )" + most +
         R"(, "maxStorageBindingBytes": )" + most + R"(, "maxUniformBindingBytes": )" + most +
         R"(, "maxSharedBytes": )" + number("maxThreadgroupMemoryLength") +
         R"(, "maxGrid": {"x": 2147483647, "y": 65535, "z": 65535},)"
         R"( "maxBlock": {"x": 1024, "y": 1024, "z": 1024}, "maxBlockThreads": 1024,)"
         R"( "storageOffsetAlignment": 16, "uniformOffsetAlignment": 256}})";
}

void ServeChannel(const Daemon& daemon, const std::string& key) {
  WebSocket socket(daemon, "channel-" + key);
  try {
    Session(socket).Serve();
  } catch (const std::exception& error) {
    Answer(socket, 0, Outcome::kLost, error.what());
  }
}

void StartChannel(char** argv, const std::string& key) {
  setenv(kChannelVariable, key.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
  if (posix_spawnp(nullptr, argv[0], nullptr, nullptr, argv, environ) != 0)
    throw std::runtime_error(std::string("cannot start ") + argv[0] + " again for a session");
}

void Attach(char** argv, const Daemon& daemon, const std::string& token) {
  const std::string description = DescribeDevice(OpenSystemDevice().get());
  WebSocket socket(daemon, "token-" + token);
  socket.SendText("attach metal " + description);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP})
    (void)std::signal(signal, [](int) { interrupted = 1; });
  for (auto heard_at = std::chrono::steady_clock::now(); interrupted == 0;) {
    if (std::chrono::steady_clock::now() - heard_at > kMaxSilence)
      throw std::runtime_error("the daemon has been silent for a minute");
    while (waitpid(-1, nullptr, WNOHANG) > 0) {
    }
    if (!socket.IsReadable(200)) continue;
    heard_at = std::chrono::steady_clock::now();
    const std::string message = socket.Receive().value_or("end");
    const std::string rest = Plain(message.substr(message.find(' ') + 1));
    if (message == "end") throw std::runtime_error("the connection to the daemon has ended");
    if (message.starts_with("refused "))
      throw std::runtime_error("the daemon has refused: " + rest);
    if (message == "ping") socket.SendText("pong");
    if (message.starts_with("open ")) StartChannel(argv, rest);
    if (message.starts_with("attached "))
      std::printf("Lending this GPU as %s. Ctrl-C stops.\n", rest.c_str());
    (void)std::fflush(stdout);
  }
  socket.SendText("bye acceld-metal was interrupted");
}

void CheckOrigin(const std::string& origin) {
  if (origin.starts_with("https://")) return;
  const std::string host = origin.substr(0, origin.rfind(':'));
  if (host == "http://127.0.0.1" || host == "http://localhost" || host == "http://[::1]") return;
  throw std::runtime_error("the link must begin with https://, or else be for 127.0.0.1");
}

int Main(int argc, char** argv) {
  std::vector<std::string> words(argv + 1, argv + argc);
  Daemon daemon{.origin = "", .ca_file = Variable("ACCELD_TLS_CA")};
  if (const auto flag = std::ranges::find(words, "--tls_ca"); words.end() - flag >= 2) {
    daemon.ca_file = flag[1];
    words.erase(flag, flag + 2);
  }
  const size_t mark = words.size() == 1 ? words[0].find("/#") : std::string::npos;
  if (mark == std::string::npos) {
    const bool asks = words.size() == 1 && (words[0] == "--help" || words[0] == "-h");
    (void)std::fputs(kUsage, asks ? stdout : stderr);
    return asks ? 0 : 2;
  }
  daemon.origin = words[0].substr(0, mark);
  CheckOrigin(daemon.origin);
  (void)std::signal(SIGPIPE, SIG_IGN);
  const AutoreleasePool pool;
  if (const std::string key = Variable(kChannelVariable); !key.empty()) {
    ServeChannel(daemon, key);
  } else {
    Attach(argv, daemon, Plain(words[0].substr(mark + 2)));
  }
  return 0;
}

}  // namespace
}  // namespace acceld::agent

int main(int argc, char** argv) {
  try {
    return acceld::agent::Main(argc, argv);
  } catch (const std::exception& error) {
    (void)std::fprintf(stderr, "acceld-metal: %s\n", error.what());
    return 1;
  }
}
