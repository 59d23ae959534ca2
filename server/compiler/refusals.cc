#include "server/compiler/refusals.h"

#include <algorithm>
#include <array>
#include <cstddef>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "base/api/names.h"

namespace acceld::compile {
namespace {

struct Family {
  v1::RefusalCategory category;
  std::string_view what;
  // A final * stands for any ending.
  std::string_view functions;
};

// The first match counts.
constexpr auto kFamilies = std::to_array<Family>({
    {v1::REFUSAL_CATEGORY_CHANNEL, "use channels",
     "pipe pipe2 mkfifo mkfifoat socketpair eventfd eventfd_* mq_* msgget msgsnd msgrcv msgctl"},
    {v1::REFUSAL_CATEGORY_TASK, "start or await tasks",
     "pthread_create pthread_join pthread_tryjoin_np pthread_timedjoin_np pthread_detach "
     "pthread_cancel thrd_create thrd_join thrd_detach fork vfork clone daemon posix_spawn "
     "posix_spawnp system popen pclose execl execle execlp execv execve execvp execvpe fexecve "
     "wait wait3 wait4 waitid waitpid GOMP_parallel* GOMP_task*"},
    {v1::REFUSAL_CATEGORY_VIRTUAL_TIME, "sleep or select",
     "sleep usleep nanosleep clock_nanosleep thrd_sleep pause alarm ualarm setitimer timer_create "
     "timer_settime timerfd_* select pselect poll ppoll epoll_* emscripten_sleep "
     "emscripten_thread_sleep"},
    {v1::REFUSAL_CATEGORY_NET, "use the network",
     "socket connect bind listen accept accept4 shutdown send sendto sendmsg sendmmsg recv "
     "recvfrom "
     "recvmsg recvmmsg getsockopt setsockopt getsockname getpeername getaddrinfo getnameinfo "
     "gethostbyname* gethostbyaddr* curl_* emscripten_fetch* emscripten_websocket_* "
     "emscripten_wget* emscripten_async_wget*"},
    {v1::REFUSAL_CATEGORY_DOM, "reach a browser or its page",
     "emscripten_* EM_ASM* EM_JS MAIN_THREAD_EM_ASM* emval_* _emval_* __wbindgen_* __wbg_*"},
});

const Family* FamilyOf(std::string_view function) {
  // glibc's headers send some calls to such variants.
  for (const std::string_view ending : {"_chk", "_time64", "64"}) {
    if (function.starts_with("__") && absl::ConsumeSuffix(&function, ending))
      function.remove_prefix(std::min<size_t>(2, function.size()));
  }
  for (const Family& family : kFamilies) {
    for (std::string_view name : absl::StrSplit(family.functions, ' ')) {
      if (absl::ConsumeSuffix(&name, "*") ? function.starts_with(name) : function == name)
        return &family;
    }
  }
  return nullptr;
}

}  // namespace

absl::Status Refuse(std::string_view source_name, std::span<const std::string> unresolved,
                    std::string_view unsupported_reason) {
  for (const std::string& function : unresolved) {
    const Family* family = FamilyOf(function);
    if (family == nullptr) continue;
    v1::ErrorDetail detail;
    detail.set_reason(v1::ERROR_REASON_UNSUPPORTED);
    detail.set_category(family->category);
    detail.set_call(function);
    return MakeError(
        detail, absl::StrCat(source_name, " calls ", function, " (", NameOf(family->category),
                             "), but a program cannot ", family->what, ": ", unsupported_reason));
  }
  return absl::OkStatus();
}

}  // namespace acceld::compile
