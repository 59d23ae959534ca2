// Just enough of the Objective-C runtime to call Metal. Belongs to one thread.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace acceld::agent {

struct Object;
using Id = Object*;

// objc_msgSend, and a registered selector.
void* MessageFunction();
const void* Selector(const char* name);

// The types must be exactly those of the method. NSUInteger is uint64_t.
template <typename Result = Id, typename... Arguments>
Result Send(Id receiver, const char* selector, Arguments... arguments) {
  using Method = Result(Id, const void*, Arguments...);
  return reinterpret_cast<Method*>(MessageFunction())(receiver, Selector(selector), arguments...);
}

struct Release {
  void operator()(Id object) const { Send<void>(object, "release"); }
};

// What a method whose name begins with "new" returns. Other results last until the pool ends.
using Owned = std::unique_ptr<Object, Release>;

inline Owned Retain(Id object) { return Owned(Send(object, "retain")); }

class AutoreleasePool {
 public:
  AutoreleasePool();
  AutoreleasePool(const AutoreleasePool&) = delete;
  AutoreleasePool& operator=(const AutoreleasePool&) = delete;
  ~AutoreleasePool();

 private:
  void* mark_;
};

Owned NewObject(const char* class_name);
// Null unless `text` is UTF-8.
Id ToNsString(const std::string& text);
std::string FromNsString(Id text);
// Of an NSError, which may be null.
std::string TextOfError(Id error);

// Throws if there is none.
Owned OpenSystemDevice();

}  // namespace acceld::agent
