// Linked into every program that runs under TSan. The prebuilt absl::Mutex has no TSan
// annotations, so interpose on it. Mutex::Await releases the lock inside Abseil, out of this
// shim's sight: wait on an absl::CondVar instead.
#ifdef __SANITIZE_THREAD__
#include <absl/synchronization/mutex.h>
#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>

#include <string>

#define ACCELD_QUOTE(x) #x
#define ACCELD_EXPAND_AND_QUOTE(x) ACCELD_QUOTE(x)

namespace {

// Abseil's own definition of the function whose mangled name ends in `tail`.
template <typename Function>
Function* Real(const char* tail) {
  const std::string prefix =
      "_ZN4absl12" ACCELD_EXPAND_AND_QUOTE(ABSL_OPTION_INLINE_NAMESPACE_NAME);
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, (prefix + tail).c_str()));
}

}  // namespace

void absl::Mutex::lock() {
  static auto* const real = Real<void(Mutex*)>("5Mutex4lockEv");
  real(this);
  __tsan_acquire(this);
}

bool absl::Mutex::try_lock() {
  static auto* const real = Real<bool(Mutex*)>("5Mutex8try_lockEv");
  const bool locked = real(this);
  if (locked) __tsan_acquire(this);
  return locked;
}

void absl::Mutex::unlock() {
  static auto* const real = Real<void(Mutex*)>("5Mutex6unlockEv");
  __tsan_release(this);
  real(this);
}

bool absl::CondVar::WaitCommon(Mutex* mutex, synchronization_internal::KernelTimeout timeout) {
  static auto* const real = Real<bool(CondVar*, Mutex*, synchronization_internal::KernelTimeout)>(
      "7CondVar10WaitCommonEPNS0_5MutexENS0_24synchronization_internal13KernelTimeoutE");
  __tsan_release(mutex);
  const bool timed_out = real(this, mutex, timeout);
  __tsan_acquire(mutex);
  return timed_out;
}
#endif
