// The Objective-C runtime's double. It ends the process where the real one would crash or leak: at
// an unknown selector, a message to nil or to a released object, or an autorelease without a pool.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace acceld::test::metal {

void Require(bool holds, std::string_view rule);

class Object {
 public:
  // By selector. Each takes the receiver, the selector and then its arguments.
  using Methods = std::map<std::string_view, void*>;

  Object();
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object();

  virtual const Methods& methods() const = 0;

  Object* Retain();
  void Release();
  Object* Autorelease();

 private:
  std::atomic<int> references_ = 1;
};

// Checks that it is alive.
Object& Alive(Object* object);

// Checks that it is also of that class.
template <typename Class>
Class& As(Object* object) {
  auto* found = dynamic_cast<Class*>(&Alive(object));
  Require(found != nullptr, "an argument is of the wrong class");
  return *found;
}

// Retains it for as long as any copy lasts.
template <typename Class>
std::shared_ptr<Class> Hold(Object* object) {
  Class& held = As<Class>(object);
  held.Retain();
  return {&held, [](Class* each) { each->Release(); }};
}

template <auto kMember>
struct Trampoline;
template <typename Class, typename Result, typename... Arguments,
          Result (Class::*kMember)(Arguments...)>
struct Trampoline<kMember> {
  static Result Call(Object* self, const char* /*selector*/, Arguments... arguments) {
    return (static_cast<Class*>(self)->*kMember)(arguments...);
  }
};

// For an entry of Methods.
template <auto kMember>
void* Method() {
  return reinterpret_cast<void*>(&Trampoline<kMember>::Call);
}

class String final : public Object {
 public:
  explicit String(std::string text) : text_(std::move(text)) {}

  const Methods& methods() const override;
  const char* Utf8() { return text_.c_str(); }

 private:
  const std::string text_;
};

// An autoreleased NSError.
Object* MakeError(std::string text);

// The class object of MTLCompileOptions, which metal.cc has.
Object* CompileOptionsClass();

}  // namespace acceld::test::metal
