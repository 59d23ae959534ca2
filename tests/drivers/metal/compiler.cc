#include "tests/drivers/metal/compiler.h"

#include <dlfcn.h>
#include <sys/ucontext.h>
#include <ucontext.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "base/os/file.h"
#include "base/os/process.h"
#include "tests/drivers/metal/library_text.h"
#include "tests/drivers/metal/runtime.h"

namespace acceld::test::metal {
namespace {

constexpr size_t kEnd = std::string::npos;

bool IsInWord(char c) { return absl::ascii_isalnum(c) || c == '_'; }

size_t FindWord(const std::string& text, std::string_view word, size_t at) {
  while ((at = text.find(word, at)) != kEnd) {
    if ((at == 0 || !IsInWord(text[at - 1])) && !IsInWord(text[at + word.size()])) break;
    ++at;
  }
  return at;
}

size_t ClosingOf(const std::string& text, size_t open, char closing) {
  for (size_t at = open, depth = 0; at < text.size(); ++at) {
    if (text[at] == text[open]) ++depth;
    if (text[at] == closing && --depth == 0) return at;
  }
  return kEnd;
}

void BlankComments(std::string& text) {
  for (size_t at = 0; (at = text.find('/', at)) != kEnd; ++at) {
    if (text[at + 1] != '/' && text[at + 1] != '*') continue;
    const size_t end = text[at + 1] == '/' ? text.find('\n', at) : text.find("*/", at) + 2;
    for (; at < std::min(end, text.size()); ++at) text[at] = text[at] == '\n' ? '\n' : ' ';
  }
}

// After each kernel, adds a function that calls it with what its attributes ask for.
void AddEntries(std::string& text) {
  for (size_t at = 0; (at = FindWord(text, "kernel", at)) != kEnd; ++at) {
    const size_t type = text.find_first_not_of("] \n", at + 6);
    if (type == kEnd || text.compare(type, 4, "void") != 0) continue;
    const size_t open = text.find('(', type);
    const size_t close = ClosingOf(text, open, ')');
    const size_t end = close == kEnd ? kEnd : ClosingOf(text, text.find('{', close), '}');
    if (end == kEnd) return;
    std::vector<std::string> sources;
    for (size_t from = open; (from = text.find("[[", from)) < close;) {
      const size_t size = text.find("]]", from) + 2 - from;
      const std::string attribute(absl::StripAsciiWhitespace(text.substr(from + 2, size - 4)));
      sources.push_back(absl::StrCat("metal_double::from_", attribute,
                                     absl::StrContains(attribute, '(') ? "" : "()"));
      text.replace(from, size, size, ' ');
    }
    const std::string_view name =
        absl::StripAsciiWhitespace(std::string_view(text).substr(type + 4, open - type - 4));
    text.insert(
        end + 1,
        absl::StrCat(" extern \"C\" void entry_", name,
                     "(const metal_double::Invocation* given) { metal_double::now = given; ", name,
                     "(", absl::StrJoin(sources, ", "), "); }"));
  }
}

// A group's own variables are static, since one group runs at a time.
void RespellGroupMemory(std::string& text) {
  constexpr std::string_view kWord = "threadgroup";
  for (size_t at = 0; (at = FindWord(text, kWord, at)) != kEnd;) {
    const char next = text[std::min(text.find_first_of("*&;[", at), text.size())];
    text.replace(at, kWord.size(), next == '*' || next == '&' ? "" : "static");
  }
}

// `.zyx` becomes `.swizzle<2, 1, 0>()`, which can only be read.
void RespellSwizzles(std::string& text) {
  for (size_t at = 0; (at = text.find('.', at)) != kEnd;) {
    const size_t end = std::min(text.find_first_not_of("xyzw", ++at), text.size());
    if (end - at < 2 || IsInWord(text[end])) continue;
    std::vector<size_t> lanes;
    for (size_t i = at; i < end; ++i) lanes.push_back(std::string_view("xyzw").find(text[i]));
    text.replace(at, end - at, absl::StrCat("swizzle<", absl::StrJoin(lanes, ","), ">()"));
  }
}

struct Fiber {
  ucontext_t context{};
  Invocation invocation;
  std::unique_ptr<std::array<char, 1 << 16>> stack =
      std::make_unique_for_overwrite<std::array<char, 1 << 16>>();
  bool has_ended = false;
};

thread_local ucontext_t scheduler;
thread_local Fiber* running = nullptr;
thread_local void (*running_entry)(const Invocation*) = nullptr;

void RunFibers(std::vector<Fiber>& fibers) {
  for (Fiber& fiber : fibers) {
    fiber.has_ended = false;
    getcontext(&fiber.context);
    fiber.context.uc_stack = {.ss_sp = fiber.stack->data(), .ss_size = fiber.stack->size()};
    fiber.context.uc_link = &scheduler;
    const auto run = [] {
      running_entry(&running->invocation);
      running->has_ended = true;
    };
    makecontext(&fiber.context, +run, 0);
  }
  while (!std::ranges::all_of(fibers, &Fiber::has_ended)) {
    for (Fiber& fiber : fibers) {
      running = &fiber;
      if (!fiber.has_ended) swapcontext(&scheduler, &fiber.context);
    }
  }
  running = nullptr;
}

template <typename Visit>
void ForEachPoint(const std::array<uint32_t, 3>& size, Visit visit) {
  for (uint32_t z = 0; z < size[2]; ++z) {
    for (uint32_t y = 0; y < size[1]; ++y) {
      for (uint32_t x = 0; x < size[0]; ++x) visit(std::array{x, y, z});
    }
  }
}

}  // namespace

std::shared_ptr<CompiledLibrary> CompiledLibrary::Compile(std::string source, std::string& log) {
  BlankComments(source);
  AddEntries(source);
  RespellGroupMemory(source);
  RespellSwizzles(source);
  const TempDir folder = TempDir::Create().value();
  const std::string path = folder.path();
  WriteFile(path + "/metal_stdlib", kMetalStandardLibrary).IgnoreError();
  for (const char* empty : {"/metal_math", "/metal_texture"})
    WriteFile(path + empty, "").IgnoreError();
  WriteFile(path + "/source.cc", source).IgnoreError();
  const char* compiler = std::getenv("CXX");  // NOLINT(concurrency-mt-unsafe)
  const ProcessOutput output =
      RunProcess(
          {compiler != nullptr ? compiler : "c++", "-std=c++20", "-O1", "-w", "-shared", "-fPIC",
           "-nostdinc", "-fno-exceptions", "-fno-gnu-unique", "-fno-strict-aliasing", "-fwrapv",
           "-ffp-contract=off", "-fsingle-precision-constant", "-I" + path, "-include",
           "metal_stdlib", path + "/source.cc", "-o", path + "/library.so"},
          absl::Minutes(5))
          .value();
  log = output.text;
  void* handle =
      output.wait_status == 0 ? dlopen((path + "/library.so").c_str(), RTLD_NOW) : nullptr;
  if (handle == nullptr) return nullptr;
  auto library = std::make_shared<CompiledLibrary>();
  library->handle_ = std::shared_ptr<void>(handle, dlclose);
  library->has_barriers_ = dlsym(handle, "metal_double_has_barriers") != nullptr;
  return library;
}

CompiledKernel CompiledLibrary::Find(const std::string& name) const {
  void* entry = dlsym(handle_.get(), ("entry_" + name).c_str());
  return {reinterpret_cast<void (*)(const Invocation*)>(entry), has_barriers_};
}

void RunGrid(const CompiledKernel& kernel, Invocation invocation) {
  invocation.require = [](bool holds, const char* rule) { Require(holds, rule); };
  invocation.barrier = [] { swapcontext(&running->context, &scheduler); };
  running_entry = kernel.entry;
  const auto [width, height, depth] = invocation.block;
  std::vector<Fiber> fibers(kernel.has_barriers ? width * height * depth : 0);
  ForEachPoint(invocation.grid, [&](const auto& group) {
    invocation.group = group;
    auto fiber = fibers.begin();
    ForEachPoint(invocation.block, [&](const auto& thread) {
      invocation.thread = thread;
      if (kernel.has_barriers) {
        (fiber++)->invocation = invocation;
      } else {
        kernel.entry(&invocation);
      }
    });
    RunFibers(fibers);
  });
}

}  // namespace acceld::test::metal
