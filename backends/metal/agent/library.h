// A system library that is loaded at run time, so that linking needs no SDK. Failures throw.
#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace acceld::agent {

class Library {
 public:
  // It is never unloaded.
  Library([[maybe_unused]] const char* on_macos, [[maybe_unused]] const char* on_linux) {
#ifdef __APPLE__
    handle_ = dlopen(on_macos, RTLD_NOW);
#else
    handle_ = dlopen(on_linux, RTLD_NOW);
#endif
    // NOLINTNEXTLINE(concurrency-mt-unsafe): the agent has one thread.
    if (handle_ == nullptr) throw std::runtime_error(dlerror());
  }

  template <typename Function>
  Function* Find(const char* name) const {
    void* found = dlsym(handle_, name);
    if (found == nullptr) throw std::runtime_error(std::string("the system lacks ") + name);
    return reinterpret_cast<Function*>(found);
  }

 private:
  void* handle_ = nullptr;
};

}  // namespace acceld::agent
