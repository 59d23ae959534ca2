// Carries out one worker's requests on a Metal command queue. A failure that loses the device
// throws. Belongs to one thread.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string_view>
#include <vector>

#include "backends/attached/protocol.h"
#include "backends/metal/agent/fields.h"
#include "backends/metal/agent/objc.h"
#include "backends/metal/agent/web_socket.h"

namespace acceld::agent {

void Answer(WebSocket& socket, uint64_t id, Outcome outcome, std::string_view bytes = {});

class Session {
 public:
  explicit Session(WebSocket& socket);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { EndEncoding(); }

  // Returns when the worker has gone.
  void Serve();

 private:
  struct Place {
    Slot slot;
    uint64_t index;
    // Of a value, in the launch's parameters.
    uint64_t offset;
    uint64_t size;
  };
  // A buffer, a library, or a pipeline with its places.
  struct Entry {
    Owned object;
    std::vector<Place> places = {};
  };
  struct Readback {
    uint64_t id;
    uint64_t size;
    Owned buffer;
  };
  // The commands up to a signal, whose id is also the event's value.
  struct Batch {
    Owned commands;
    std::vector<Readback> readbacks;
    uint64_t signal = 0;
  };

  void Handle(Request request, Fields& fields);
  void CreateBuffer(Fields& fields);
  void Compile(Fields& fields);
  void CreateKernel(Fields& fields);
  void Write(Fields& fields);
  void Read(Fields& fields);
  void Copy(Fields& fields);
  void Clear(Fields& fields);
  void Launch(Fields& fields);
  void Signal(Fields& fields);
  // Answers for the oldest batch, if that ends within the time.
  bool Retire(uint64_t milliseconds);

  const Entry& Find(uint64_t id) const;
  Id Commands();
  Id Encoder(bool for_launches);
  void EndEncoding();
  void CopyBytes(Id source, uint64_t from, Id target, uint64_t to, uint64_t size);

  WebSocket& socket_;
  const Owned device_;
  const Owned queue_;
  const Owned event_;
  std::map<uint64_t, Entry> entries_;
  Batch open_;
  Owned encoder_;
  bool encodes_launches_ = false;
  std::deque<Batch> running_;
};

}  // namespace acceld::agent
