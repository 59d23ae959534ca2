// The evaluator's own kernels for the CPU device. _runners.py says what they are for.
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

// The daemon refuses the library's functions for sleeping and waiting.
long syscall(long number, ...);

// The layout of `report`.
enum { kStart, kEnd, kThreads, kProcesses, kHandlers };

static int64_t threads_before, children_before;
static uint64_t handlers_before;

static void sleep_for(long nanoseconds) {
  syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = nanoseconds}, NULL);
}

// It grows by one with each thread.
static int64_t count_threads(void) {
  struct stat folder = {0};
  stat("/proc/self/task", &folder);
  return folder.st_nlink;
}

static int has_children(void) {
  siginfo_t child;
  const int of_any_kind = 0x40000000;  // __WALL
  return syscall(SYS_waitid, P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT | of_any_kind, 0) == 0;
}

static uint64_t hash_handlers(void) {
  uint64_t hash = 0;
  for (int signal = 1; signal < NSIG; ++signal) {
    struct sigaction action = {0};
    sigaction(signal, NULL, &action);
    hash = hash * 31 + (uintptr_t)action.sa_handler;
  }
  return hash;
}

// The worker starts a thread for a queue when it first has to wait for it for longer than it polls.
// That must not be taken for a kernel's.
ACCELD_KERNEL void settle(const acceld_group* group) { sleep_for(20 * 1000 * 1000); }

ACCELD_KERNEL void before(const acceld_group* group) {
  threads_before = count_threads();
  children_before = has_children();
  handlers_before = hash_handlers();
}

ACCELD_KERNEL void after(const acceld_group* group, int64_t* report) {
  // A benchmark's own threads may still be ending.
  for (int i = 0; i < 500 && count_threads() > threads_before; ++i) sleep_for(1000 * 1000);
  report[kThreads] = count_threads() > threads_before;
  report[kProcesses] = has_children() > children_before;
  report[kHandlers] = hash_handlers() != handlers_before;
}

ACCELD_KERNEL void stamp(const acceld_group* group, int64_t* report, int is_end) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  report[is_end ? kEnd : kStart] = now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}
