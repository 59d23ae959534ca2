#include "tests/drivers/metal/runtime.h"

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <mutex>
#include <set>
#include <vector>

#include "absl/base/no_destructor.h"

namespace acceld::test::metal {
namespace {

struct Registry {
  std::mutex mutex;
  std::set<const Object*> alive;
  std::set<std::string, std::less<>> selectors;
};

Registry& TheRegistry() {
  static absl::NoDestructor<Registry> registry;
  return *registry;
}

thread_local std::vector<std::vector<Object*>> pools;

class Error final : public Object {
 public:
  explicit Error(std::string text) : text_(std::move(text)) {}

  const Methods& methods() const override {
    static const Methods kMethods = {{"localizedDescription", Method<&Error::Description>()}};
    return kMethods;
  }
  Object* Description() { return (new String(text_))->Autorelease(); }

 private:
  const std::string text_;
};

class StringClass final : public Object {
 public:
  const Methods& methods() const override {
    static const Methods kMethods = {{"stringWithCString:encoding:", Method<&StringClass::Make>()}};
    return kMethods;
  }
  Object* Make(const char* text, uint64_t encoding) {
    Require(text != nullptr && encoding == 4, "a string must be given in UTF-8");
    return (new String(text))->Autorelease();
  }
};

}  // namespace

void Require(bool holds, std::string_view rule) {
  if (holds) return;
  std::cerr << "Metal's double: " << rule << '\n';
  std::abort();
}

Object::Object() {
  const std::scoped_lock lock(TheRegistry().mutex);
  TheRegistry().alive.insert(this);
}

Object::~Object() {
  const std::scoped_lock lock(TheRegistry().mutex);
  TheRegistry().alive.erase(this);
}

Object* Object::Retain() {
  ++references_;
  return this;
}

void Object::Release() {
  if (--references_ == 0) delete this;
}

Object* Object::Autorelease() {
  Require(!pools.empty(), "an object is autoreleased without a pool");
  pools.back().push_back(this);
  return this;
}

Object& Alive(Object* object) {
  const std::scoped_lock lock(TheRegistry().mutex);
  Require(TheRegistry().alive.contains(object), "an object is nil, or has been released");
  return *object;
}

const Object::Methods& String::methods() const {
  static const Methods kMethods = {{"UTF8String", Method<&String::Utf8>()}};
  return kMethods;
}

Object* MakeError(std::string text) { return (new Error(std::move(text)))->Autorelease(); }

// NOLINTBEGIN(readability-identifier-naming): these are the runtime's own names.
extern "C" {

const char* sel_registerName(const char* name) {
  const std::scoped_lock lock(TheRegistry().mutex);
  return TheRegistry().selectors.emplace(name).first->c_str();
}

Object* objc_getClass(const char* name) {
  static auto* const strings = new StringClass;
  if (std::string_view(name) == "NSString") return strings;
  return std::string_view(name) == "MTLCompileOptions" ? CompileOptionsClass() : nullptr;
}

void* objc_autoreleasePoolPush() {
  pools.emplace_back();
  return std::bit_cast<void*>(pools.size());
}

void objc_autoreleasePoolPop(void* mark) {
  Require(std::bit_cast<size_t>(mark) == pools.size(), "pools end out of order");
  for (Object* object : pools.back()) Alive(object).Release();
  pools.pop_back();
}

__attribute__((used, visibility("hidden"))) void* find_method(Object* receiver,
                                                              const char* selector) {
  const std::string_view name = selector;
  const Object::Methods& methods = Alive(receiver).methods();
  if (name == "retain") return Method<&Object::Retain>();
  if (name == "release") return Method<&Object::Release>();
  const auto found = methods.find(name);
  Require(found != methods.end(), "unrecognized selector " + std::string(name));
  return found->second;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace acceld::test::metal

// As the real one does, it jumps to the method with every argument in place. None is a float.
asm(R"(
  .pushsection .text
  .globl objc_msgSend
  .type objc_msgSend, @function
objc_msgSend:
  push %rdi; push %rsi; push %rdx; push %rcx; push %r8; push %r9; push %rax
  call find_method
  mov %rax, %r11
  pop %rax; pop %r9; pop %r8; pop %rcx; pop %rdx; pop %rsi; pop %rdi
  jmp *%r11
  .popsection
)");
