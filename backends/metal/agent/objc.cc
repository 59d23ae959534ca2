#include "backends/metal/agent/objc.h"

#include <stdexcept>

#include "backends/metal/agent/library.h"

namespace acceld::agent {
namespace {

constexpr const char* kDouble = "libmetal_double.so";

struct Runtime {
  Library objc{"/usr/lib/libobjc.A.dylib", kDouble};
  Library foundation{"/System/Library/Frameworks/Foundation.framework/Foundation", kDouble};
  // Without this one, a command-line program has no default device.
  Library graphics{"/System/Library/Frameworks/CoreGraphics.framework/CoreGraphics", kDouble};
  Library metal{"/System/Library/Frameworks/Metal.framework/Metal", kDouble};

  void* send = objc.Find<void>("objc_msgSend");
  const void* (*selector)(const char*) = objc.Find<const void*(const char*)>("sel_registerName");
  Id (*find_class)(const char*) = objc.Find<Id(const char*)>("objc_getClass");
  void* (*push_pool)() = objc.Find<void*()>("objc_autoreleasePoolPush");
  void (*pop_pool)(void*) = objc.Find<void(void*)>("objc_autoreleasePoolPop");
  Id (*default_device)() = metal.Find<Id()>("MTLCreateSystemDefaultDevice");
};

const Runtime& TheRuntime() {
  static const Runtime runtime;
  return runtime;
}

}  // namespace

void* MessageFunction() { return TheRuntime().send; }

const void* Selector(const char* name) { return TheRuntime().selector(name); }

AutoreleasePool::AutoreleasePool() : mark_(TheRuntime().push_pool()) {}

AutoreleasePool::~AutoreleasePool() { TheRuntime().pop_pool(mark_); }

Owned NewObject(const char* class_name) {
  return Owned(Send(Send(TheRuntime().find_class(class_name), "alloc"), "init"));
}

Id ToNsString(const std::string& text) {
  constexpr uint64_t kUtf8 = 4;
  return Send(TheRuntime().find_class("NSString"), "stringWithCString:encoding:", text.c_str(),
              kUtf8);
}

std::string FromNsString(Id text) {
  const char* bytes = text != nullptr ? Send<const char*>(text, "UTF8String") : nullptr;
  return bytes != nullptr ? bytes : "";
}

std::string TextOfError(Id error) {
  return error != nullptr ? FromNsString(Send(error, "localizedDescription")) : "";
}

Owned OpenSystemDevice() {
  Owned device(TheRuntime().default_device());
  if (device == nullptr) throw std::runtime_error("this Mac has no Metal device");
  return device;
}

}  // namespace acceld::agent
