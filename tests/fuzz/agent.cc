// All that is parsed from an agent, and the MSL that its worker reads. The first byte chooses
// which.
#include "server/attach/agent.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/attached/connection.h"
#include "backends/attached/protocol.h"
#include "backends/metal/signatures.h"
#include "backends/metal/source.h"
#include "backends/options.h"
#include "backends/webgpu/driver.h"
#include "base/bytes.h"
#include "base/ipc/socket.h"
#include "base/os/file.h"
#include "server/attach/web_server.h"
#include "tests/fuzz/target.h"

namespace acceld::fuzz {
namespace {

// Between the messages of an input.
constexpr char kSeparator = '|';

void Describe(std::string_view json) {
  backend::Options options({{"description", std::string(json)}, {"owner", "ann"}});
  const auto devices = backend::webgpu::CreateVideoDriver(options)->Enumerate();
  if (!devices.ok()) return;
  const v1::Device& device = devices->front();
  CHECK_EQ(device.owner(), "ann");
  CHECK_EQ(device.heaps(0).id(), device.uuid());
  CHECK(device.pci_address().empty());
  CHECK_EQ(256 % device.limits().storage_offset_alignment(), 0U);
  CHECK_LE(device.model().size(), 100U);
}

// Whatever comes, a read writes only its own bytes, and has done so by the signal after it.
void Answer(std::string_view messages) {
  auto [ours, theirs] = StreamSocketPair().value();
  std::string target = "........";
  backend::attached::Connection connection(std::move(ours));
  connection.Read(/*buffer=*/7, 0, 8, {.first = 1, .size = 2, .count = 2, .pitch = 4}, &target[2]);
  const uint64_t signal = connection.Signal();
  for (const std::string_view message : absl::StrSplit(messages, kSeparator))
    SendSized(theirs.get(), message).IgnoreError();
  shutdown(theirs.get(), SHUT_WR);
  const auto answer =
      connection.Call(agent::Request::kCompile, connection.NewId(), target.substr(6));
  if (answer.ok()) answer->status().IgnoreError();
  CHECK(!connection.AwaitSignal(signal + 1, absl::InfiniteDuration()).ok());
  CHECK(target.starts_with("..") && target.ends_with(".."));
}

void ServeAsAgent(attach::WebSocket& socket) {
  socket.Admit();
  attach::Agent(absl::Minutes(1), [] {
    return true;
  }).ServeControl(socket, [](std::string_view why) { CHECK_EQ(why.find('\n'), why.npos); });
}

// HTTP, the frames of a WebSocket, and the control messages in those.
void Connect(std::string_view bytes) {
  static const attach::WebServer* const server =
      attach::WebServer::Start({"127.0.0.1", 0}, {}, {"page", "script", ServeAsAgent})
          .value()
          .release();
  const Fd client(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address{AF_INET, htons(server->port()), {htonl(INADDR_LOOPBACK)}};
  CHECK_EQ(connect(client.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)), 0);
  send(client.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  shutdown(client.get(), SHUT_WR);
  for (std::array<char, 4096> reply{}; recv(client.get(), reply.data(), reply.size(), 0) > 0;) {
  }
}

void ReadMsl(std::string_view text) {
  v1::ProgramSource source;
  source.set_code(text);
  (*source.mutable_headers())["a.h"] = text;
  const auto joined = backend::metal::JoinSource(source);
  if (!joined.ok()) return;
  for (const auto& kernel : backend::metal::ReadSignatures(*joined).kernels) {
    CHECK_EQ(std::ssize(kernel.values), kernel.layout.parameters_size());
    for (int i = 0; const auto& value : kernel.values)
      CHECK(RangeFits(kernel.layout.parameters(i++).offset(), value.size,
                      kernel.layout.parameter_bytes()));
  }
}

void RunAgent(std::string_view input) {
  constexpr std::array kParts = {Describe, Answer, Connect, ReadMsl};
  if (!input.empty()) kParts[static_cast<uint8_t>(input[0]) % kParts.size()](input.substr(1));
}

std::string Frame(uint8_t first, std::string_view payload) {
  return absl::StrCat(
      std::string{static_cast<char>(first), static_cast<char>(0x80 | payload.size()), 0, 0, 0, 0},
      payload);
}

std::string AnswerOf(uint64_t id, agent::Outcome outcome, std::string_view rest) {
  return absl::StrCat(BytesOf(id), BytesOf(static_cast<uint64_t>(outcome)), rest);
}

}  // namespace

Target MakeTarget() {
  const std::string answers = "1" + AnswerOf(1, agent::Outcome::kDone, "12345678") + kSeparator +
                              AnswerOf(2, agent::Outcome::kDone, "") + kSeparator +
                              AnswerOf(3, agent::Outcome::kInvalid, "no");
  return {
      .run = RunAgent,
      .seeds = {R"(0{"model": "m", "type": 4, "heaps": [{"sizeBytes": 1e9}], "numberFormats": [9],
              "imageFormats": [{"format": 3, "usage": [1, 2]}], "limits": {"maxBufferBytes": 268435456,
              "maxStorageBindingBytes": 134217728, "maxUniformBindingBytes": 65536, "maxImage2d": 8192,
              "maxGrid": {"x": 65535, "y": 65535, "z": 65535}, "maxBlock": {"x": 256, "y": 256, "z": 64},
              "maxBlockThreads": 256, "maxSharedBytes": 16384, "storageOffsetAlignment": 32,
              "uniformOffsetAlignment": 256}})",
                answers,
                "2GET /page.js HTTP/1.1\r\nHost: localhost:1\r\nRange: bytes=1-2,4-\r\n\r\n",
                absl::StrCat(
                    "2GET /agent HTTP/1.1\r\nHost: 127.0.0.1\r\nOrigin: http://127.0.0.1\r\n"
                    "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
                    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
                    "Sec-WebSocket-Protocol: acceld-agent-1, token-00\r\n\r\n",
                    Frame(0x01, "po"), Frame(0x89, "ping"), Frame(0x80, "ng"),
                    Frame(0x81, "bye now")),
                R"(3#include "a.h"
              [[kernel]] void k(const device atomic<uint>* x [[buffer(A + 1)]], constant float3& v,
                  threadgroup half* s [[threadgroup(0)]], uint2 i [[thread_position_in_grid]]) {}
              kernel void j(constant unsigned int& n [[buffer(3)]]) { /* kernel */ })"},
      .rounds = 6'000};
}

}  // namespace acceld::fuzz
