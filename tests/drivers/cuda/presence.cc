#include "tests/drivers/cuda/presence.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <utility>

#include "tests/drivers/cuda/host.h"
#include "tests/drivers/parts.h"

namespace acceld::test::cuda {
namespace {

uint32_t* FutexOf(int group) {
  static auto* const words = [] {
    const int file = open((Host::Get().folder + "/futexes").c_str(), O_RDONLY | O_CLOEXEC);
    void* mapped = mmap(nullptr, 4096, PROT_READ, MAP_SHARED, file, 0);
    Require(mapped != MAP_FAILED, "a file named futexes, of 4096 zeros, is beside the library");
    close(file);
    return static_cast<uint32_t*>(mapped);
  }();
  return words + group;
}

}  // namespace

Presence::Presence(int group, std::function<void()> alerted)
    : group_(group), own_bit_(1U << getpid() % 32) {
  const int before = Count(group);
  waiter_ = std::thread([this, alerted = std::move(alerted)] {
    while (syscall(SYS_futex, FutexOf(group_), FUTEX_WAIT_BITSET, 0, 0, 0, own_bit_) != 0 &&
           errno == EINTR) {
    }
    if (!leaving_) alerted();
    left_ = true;
  });
  // Another member may leave meanwhile, so this gives up in the end.
  for (int i = 0; i < 1000 && Count(group) <= before; ++i) usleep(1000);
}

Presence::~Presence() {
  leaving_ = true;
  while (!left_) {
    syscall(SYS_futex, FutexOf(group_), FUTEX_WAKE_BITSET, INT_MAX, 0, 0, own_bit_);
    std::this_thread::yield();
  }
  waiter_.join();
}

int Presence::Count(int group) {
  // This moves the waiters to where they are already, and counts them.
  return static_cast<int>(
      syscall(SYS_futex, FutexOf(group), FUTEX_CMP_REQUEUE, 0, INT_MAX, FutexOf(group), 0));
}

void Presence::Alert(int group) { syscall(SYS_futex, FutexOf(group), FUTEX_WAKE, INT_MAX); }

}  // namespace acceld::test::cuda
