#include "tests/drivers/cuda/ptx/machine.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/bytes.h"
#include "tests/drivers/cuda/context.h"
#include "tests/drivers/cuda/ptx/arithmetic.h"
#include "tests/drivers/cuda/ptx/texturing.h"
#include "tests/drivers/parts.h"

namespace acceld::test::cuda::ptx {
namespace {

constexpr uint32_t kWarp = 32;
// After this many instructions the next thread has a turn, since this one may be waiting for it.
constexpr int kTurn = 20'000;
constexpr size_t kMaxCallDepth = 256;

// Thrown to end the kernel.
struct Trap {
  CUresult error;
};

[[noreturn]] void Unsupported(std::string_view what) {
  (void)std::fputs(absl::StrCat("the CUDA test double cannot run ", what, "\n").c_str(), stderr);
  throw Trap{CUDA_ERROR_ILLEGAL_INSTRUCTION};
}

struct Frame {
  void Start(const Function& called) {
    function = &called;
    next = called.code.data();
    registers.resize(called.registers);
    memory.resize(called.frame_bytes);
  }

  const Function* function = nullptr;
  const Instruction* next = nullptr;
  std::vector<uint64_t> registers;
  std::vector<char> memory;
};

struct Thread {
  enum State : uint8_t { kRunning, kAtBarrier, kAtWarp, kExited };

  Frame& frame() { return frames.back(); }
  // The instruction at which it waits, or the call that it has returned to.
  const Instruction& last() { return frame().next[-1]; }

  uint32_t index = 0;
  State state = kRunning;
  bool carry = false;
  std::vector<Frame> frames;
};

uint32_t Along(uint64_t flat, const std::array<uint32_t, 3>& size, uint32_t axis) {
  for (uint32_t i = 0; i < axis; ++i) flat /= size[i];
  return flat % size[axis];
}

bool Within(uint64_t address, uint64_t size, const void* start, uint64_t length) {
  return RangeFits(address - reinterpret_cast<uint64_t>(start), size, length);
}

class Machine {
 public:
  Machine(CUctx_st& context, const Module& module, const Launch& launch)
      : context_(context),
        module_(module),
        launch_(launch),
        shared_end_(module.shared_end),
        shared_(std::make_unique_for_overwrite<char[]>(shared_end_)),  // NOLINT(*-c-arrays)
        threads_(size_t{launch.block[0]} * launch.block[1] * launch.block[2]) {}

  void RunGroup(const Function& kernel, uint64_t group) {
    group_ = group;
    for (uint32_t index = 0; Thread& thread : threads_) {
      thread.index = index++;
      thread.state = Thread::kRunning;
      thread.frames.resize(1);
      thread.frame().Start(kernel);
    }
    while (
        std::ranges::any_of(threads_, [](auto& each) { return each.state != Thread::kExited; })) {
      if (FaultError() != CUDA_SUCCESS) throw Trap{FaultError()};
      for (Thread& thread : threads_) {
        for (int left = kTurn; left > 0 && thread.state == Thread::kRunning && Step(thread);
             --left) {
        }
      }
      for (size_t first = 0; first < threads_.size(); first += kWarp)
        ReleaseWarp(
            std::span(threads_).subspan(first, std::min<size_t>(kWarp, threads_.size() - first)));
      ReleaseBarrier();
    }
  }

 private:
  uint64_t ReadSpecial(const Thread& thread, uint32_t index) const {
    const uint32_t lane = 1U << thread.index % kWarp;
    const uint32_t axis = index % 3;
    switch (static_cast<Special>(index < 12 ? index - axis : index)) {
      case Special::kTid:
        return Along(thread.index, launch_.block, axis);
      case Special::kNtid:
        return launch_.block[axis];
      case Special::kCtaid:
        return Along(group_, launch_.grid, axis);
      case Special::kNctaid:
        return launch_.grid[axis];
      case Special::kLaneid:
        return thread.index % kWarp;
      case Special::kWarpid:
        return thread.index / kWarp;
      case Special::kLanemaskLt:
        return lane - 1;
      case Special::kLanemaskLe:
        return 2 * lane - 1;
      case Special::kLanemaskGt:
        return ~(2 * lane - 1);
      case Special::kLanemaskGe:
        return ~(lane - 1);
      case Special::kDynamicShared:
        return launch_.shared_bytes;
      default:
        return NowInNanos();
    }
  }

  uint64_t Read(Thread& thread, const Operand& operand) const {
    if (operand.kind == Operand::kRegister)
      return (thread.frame().registers[operand.index] + operand.value) ^ (operand.negated ? 1 : 0);
    if (operand.kind == Operand::kImmediate) return operand.value;
    if (operand.kind == Operand::kSpecial) return ReadSpecial(thread, operand.index);
    const char* start =
        operand.kind == Operand::kFrame ? thread.frame().memory.data() : launch_.parameters.data();
    return reinterpret_cast<uint64_t>(start) + operand.value;
  }

  static void Write(Thread& thread, const Operand& operand, uint64_t value) {
    thread.frame().registers.at(operand.index) = value;
  }

  uint64_t SharedBase() const { return reinterpret_cast<uint64_t>(shared_.get()); }

  bool IsPrivate(const Thread& thread, uint64_t address, uint64_t size) const {
    const auto has_it = [&](const Frame& frame) {
      return Within(address, size, frame.memory.data(), frame.memory.size());
    };
    return Within(address, size, &shared_[kDynamicSharedStart], launch_.shared_bytes) ||
           Within(address, size, shared_.get() + kStaticSharedStart,
                  shared_end_ - kStaticSharedStart) ||
           Within(address, size, launch_.parameters.data(), launch_.parameters.size()) ||
           std::ranges::any_of(thread.frames, has_it);
  }

  // Of a generic address.
  char* Access(const Thread& thread, uint64_t address, uint64_t size, bool writes) {
    if (address % std::min<uint64_t>(size, 16) != 0) throw Trap{CUDA_ERROR_MISALIGNED_ADDRESS};
    if ((address & kDeviceBit) == 0 && IsPrivate(thread, address, size))
      return HostPointer(address);
    auto found =
        std::ranges::find_if(used_, [&](const Use& use) { return use->Contains(address, size); });
    if (found == used_.end()) {
      Use use = context_.memory.Find(address, size);
      if (use == nullptr) throw Trap{CUDA_ERROR_ILLEGAL_ADDRESS};
      found = used_.insert(found, std::move(use));
    }
    if ((*found)->access <
        (writes ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_READ))
      throw Trap{CUDA_ERROR_ILLEGAL_ADDRESS};
    return HostPointer(address);
  }

  // For `count` values at the address that is operand `index`.
  char* Access(Thread& thread, const Instruction& instruction, size_t index, size_t count) {
    uint64_t address = Read(thread, instruction.operands.at(index));
    if (instruction.Has(Flag::kShared)) address = SharedBase() + static_cast<uint32_t>(address);
    return Access(thread, address, count * BytesOf(instruction.type), instruction.op != Op::kLd);
  }

  static size_t BytesOf(Type type) { return type.bits / (type.pair ? 4 : 8); }

  static uint64_t LoadValue(const char* bytes, Type type) {
    uint64_t value = 0;
    std::memcpy(&value, bytes, BytesOf(type));
    return Extend(value, type);
  }

  void Load(Thread& thread, const Instruction& instruction) {
    const char* bytes = Access(thread, instruction, instruction.results, instruction.results);
    for (size_t i = 0; i < instruction.results; ++i, bytes += BytesOf(instruction.type))
      Write(thread, instruction.operands[i], LoadValue(bytes, instruction.type));
  }

  void Store(Thread& thread, const Instruction& instruction) {
    char* bytes = Access(thread, instruction, 0, instruction.operands.size() - 1);
    for (size_t i = 1; i < instruction.operands.size(); ++i, bytes += BytesOf(instruction.type)) {
      const uint64_t value = Read(thread, instruction.operands[i]);
      std::memcpy(bytes, &value, BytesOf(instruction.type));
    }
  }

  void Atomic(Thread& thread, const Instruction& instruction) {
    // Kernels on other streams may use the same word.
    static std::mutex mutex;
    const std::vector<Operand>& operands = instruction.operands;
    const size_t address = instruction.op == Op::kAtom ? 1 : 0;
    char* bytes = Access(thread, instruction, address, 1);
    const std::scoped_lock lock(mutex);
    const uint64_t old = LoadValue(bytes, instruction.type);
    const uint64_t value = Combine(instruction, old, Read(thread, operands.at(address + 1)),
                                   Read(thread, operands.back()));
    std::memcpy(bytes, &value, BytesOf(instruction.type));
    if (instruction.op == Op::kAtom) Write(thread, operands[0], old);
  }

  void UseImage(Thread& thread, const Instruction& instruction) const {
    std::vector<uint64_t> values;
    values.reserve(instruction.operands.size());
    for (const Operand& operand : instruction.operands) values.push_back(Read(thread, operand));
    if (const CUresult error = RunImageInstruction(instruction, values); error != CUDA_SUCCESS)
      throw Trap{error};
    if (instruction.name.starts_with("sust")) return;
    for (size_t i = 0; i < instruction.results; ++i)
      Write(thread, instruction.operands[i], values[i]);
  }

  // It may also pack several registers into one, or unpack one.
  void Move(Thread& thread, const Instruction& instruction) {
    const std::span results = std::span(instruction.operands).first(instruction.results);
    const std::span inputs = std::span(instruction.operands).subspan(instruction.results);
    const Type part{.bits = static_cast<uint8_t>(instruction.type.bits /
                                                 std::max(results.size(), inputs.size()))};
    uint64_t value = Read(thread, inputs.back());
    for (size_t i = inputs.size() - 1; i > 0; --i)
      value = value << part.bits | Extend(Read(thread, inputs[i - 1]), part);
    for (size_t i = 0; i < results.size(); ++i) Write(thread, results[i], value >> i * part.bits);
  }

  void Calculate(Thread& thread, const Instruction& instruction) {
    Inputs inputs{};
    for (size_t i = instruction.results; i < instruction.operands.size(); ++i)
      inputs.at(i - instruction.results) = Read(thread, instruction.operands[i]);
    const uint64_t value = Compute(instruction, inputs, thread.carry);
    Write(thread, instruction.operands.at(0), value);
    // A comparison's second result is for the upper halves, or else the opposite of its first.
    if (instruction.results == 2)
      Write(thread, instruction.operands[1], instruction.type.pair ? value >> 16 : ~value);
  }

  std::string ReadString(const Thread& thread, uint64_t address) {
    std::string text;
    while (const char next = *Access(thread, address++, 1, false)) text += next;
    return text;
  }

  // One conversion such as "%5.2f", whose value is the next of `values`.
  std::string FormatValue(const Thread& thread, const std::string& format, uint64_t& values) {
    const char kind = format.back();
    if (kind == '%') return "%";
    const bool is_float = std::strchr("aAeEfFgG", kind) != nullptr;
    const bool is_wide = is_float || format.find_first_of("lzps") != std::string::npos;
    const Type type{.bits = static_cast<uint8_t>(is_wide ? 64 : 32)};
    values = RoundUp(values, BytesOf(type)) + BytesOf(type);
    const uint64_t value =
        LoadValue(Access(thread, values - BytesOf(type), BytesOf(type), false), type);
    std::array<char, 1024> text{};
    const auto print = [&](auto argument) {
      (void)std::snprintf(text.data(), text.size(), format.c_str(), argument);
    };
    if (kind == 's') {
      print(ReadString(thread, value).c_str());
    } else if (is_float) {
      print(std::bit_cast<double>(value));
    } else {
      print(value);
    }
    return text.data();
  }

  void Printf(const Thread& thread, const std::string& format, uint64_t values) {
    std::string text;
    for (size_t at = 0; at < format.size(); ++at) {
      const size_t end =
          format[at] == '%' ? format.find_first_of("%aAcdeEfFgGiopsuxX", at + 1) : at;
      if (end == std::string::npos) break;
      text += end == at ? format.substr(at, 1)
                        : FormatValue(thread, format.substr(at, end - at + 1), values);
      at = end;
    }
    context_.Print(text);
  }

  void CallDriver(Thread& thread, const std::string& name, std::span<const Operand> arguments) {
    const auto argument = [&](size_t index) {
      const Type type{.bits = static_cast<uint8_t>(arguments[index].index * 8)};
      return LoadValue(HostPointer(Read(thread, arguments[index])), type);
    };
    if (name == "vprintf") {
      Printf(thread, ReadString(thread, argument(0)), argument(1));
      return;
    }
    if (name != "__assertfail") Unsupported(name);
    context_.Print(absl::StrCat(ReadString(thread, argument(1)), ":", argument(2), ": Assertion `",
                                ReadString(thread, argument(0)), "` failed.\n"));
    throw Trap{CUDA_ERROR_ASSERT};
  }

  static void Pass(Frame& from, const Operand& source, Frame& to, const Operand& target) {
    if (source.kind != Operand::kFrame || target.kind != Operand::kFrame)
      Unsupported("a call whose arguments are registers");
    std::memcpy(&to.memory[target.value], &from.memory[source.value],
                std::min(source.index, target.index));
  }

  void Call(Thread& thread, const Instruction& instruction) {
    const std::vector<Operand>& operands = instruction.operands;
    const uint64_t pointer = Read(thread, operands[instruction.results]);
    if (pointer == 0 || pointer >= module_.pointed_to.size())
      throw Trap{CUDA_ERROR_ILLEGAL_ADDRESS};
    const Function& function = *module_.pointed_to[pointer];
    if (!function.defined) {
      CallDriver(thread, function.name, std::span(operands).subspan(instruction.results + 1));
      return;
    }
    // A recursive call takes at least its return address and a few registers from the stack.
    constexpr uint64_t kMinFrameBytes = 16;
    const uint64_t depth = std::ranges::count(thread.frames, &function, &Frame::function);
    if (thread.frames.size() == kMaxCallDepth ||
        depth * (kMinFrameBytes + function.frame_bytes) > context_.memory.stack_bytes()) {
      throw Trap{CUDA_ERROR_ILLEGAL_ADDRESS};
    }
    thread.frames.emplace_back().Start(function);
    for (size_t i = instruction.results; i < function.parameters.size(); ++i)
      Pass(thread.frames.end()[-2], operands.at(i + 1), thread.frame(), function.parameters[i]);
  }

  static void Return(Thread& thread) {
    if (thread.frames.size() == 1) {
      thread.state = Thread::kExited;
      return;
    }
    Frame called = std::move(thread.frame());
    thread.frames.pop_back();
    for (size_t i = 0; i < thread.last().results; ++i)
      Pass(called, called.function->parameters[i], thread.frame(), thread.last().operands[i]);
  }

  // False if the next thread should have a turn.
  bool Step(Thread& thread) {
    const Instruction& instruction = *thread.frame().next++;
    if ((Read(thread, instruction.guard) & 1) == 0) return true;
    const std::vector<Operand>& operands = instruction.operands;
    switch (instruction.op) {
      case Op::kUnsupported:
        Unsupported(instruction.name);
      case Op::kAtom:
      case Op::kRed:
        Atomic(thread, instruction);
        break;
      case Op::kBar:
        if (instruction.Has(Flag::kArrive)) Unsupported(instruction.name);
        thread.state = instruction.Has(Flag::kWarp) ? Thread::kAtWarp : Thread::kAtBarrier;
        break;
      case Op::kBra:
        thread.frame().next = &thread.frame().function->code[operands.at(0).value];
        break;
      case Op::kCall:
        Call(thread, instruction);
        break;
      case Op::kCvta: {
        const uint64_t base = instruction.Has(Flag::kShared) ? SharedBase() : 0;
        Write(thread, operands.at(0),
              Read(thread, operands.at(1)) + (instruction.Has(Flag::kTo) ? -base : base));
        break;
      }
      case Op::kExit:
        thread.state = Thread::kExited;
        break;
      case Op::kImage:
        UseImage(thread, instruction);
        break;
      case Op::kLd:
        Load(thread, instruction);
        break;
      case Op::kMov:
        Move(thread, instruction);
        break;
      case Op::kNop:
        break;
      case Op::kRet:
        Return(thread);
        break;
      case Op::kSt:
        Store(thread, instruction);
        break;
      case Op::kTrap:
        throw Trap{CUDA_ERROR_LAUNCH_FAILED};
      case Op::kActivemask:
      case Op::kRedux:
      case Op::kShfl:
      case Op::kVote:
        thread.state = Thread::kAtWarp;
        break;
      default:
        Calculate(thread, instruction);
    }
    // Code that counts on a warp's running in step does so through volatile memory.
    return !instruction.Has(Flag::kVolatile);
  }

  // A shuffle's value, and whether its lane was in range.
  std::pair<uint64_t, uint64_t> Shuffle(std::span<Thread> warp, int lane, uint32_t members) const {
    const Instruction& instruction = warp[lane].last();
    const auto input = [&](int index) {
      return static_cast<int>(
          Read(warp[lane], instruction.operands.at(instruction.results + index)));
    };
    const int offset = input(1) & 31;
    const int segment = input(2) >> 8 & 31;
    const int limit = (lane & segment) | (input(2) & 31 & ~segment);
    int source = (lane & segment) | (offset & ~segment);
    if (instruction.Has(Flag::kUp)) source = lane - offset;
    if (instruction.Has(Flag::kDown)) source = lane + offset;
    if (instruction.Has(Flag::kBfly)) source = lane ^ offset;
    const bool valid = instruction.Has(Flag::kUp) ? source >= limit : source <= limit;
    Thread& from = warp[valid && (members >> source & 1) != 0 ? source : lane];
    return {Read(from, from.last().operands.at(from.last().results)), valid ? 1 : 0};
  }

  // What one of `members` gets from the instruction at which they all wait.
  std::pair<uint64_t, uint64_t> Exchange(std::span<Thread> warp, int lane, uint32_t members) const {
    const Instruction& instruction = warp[lane].last();
    if (instruction.op == Op::kShfl) return Shuffle(warp, lane, members);
    if (instruction.op == Op::kActivemask || instruction.op == Op::kBar) return {members, 0};
    uint32_t ballot = 0;
    uint64_t total = 0;
    for (uint32_t left = members; left != 0; left &= left - 1) {
      const int other = std::countr_zero(left);
      const uint64_t value = Read(warp[other], warp[other].last().operands.at(1));
      ballot |= (value & 1) << other;
      total = left == members ? value : Combine(instruction, total, value, 0);
    }
    if (instruction.op == Op::kRedux) return {total, 0};
    if (instruction.Has(Flag::kBallot)) return {ballot, 0};
    if (instruction.Has(Flag::kAny)) return {ballot != 0, 0};
    return {ballot == members || (instruction.Has(Flag::kUni) && ballot == 0), 0};
  }

  // Those that the thread of `lane` acts with, or 0 while some have not arrived.
  uint32_t MembersWith(std::span<Thread> warp, size_t lane) const {
    const Instruction& instruction = warp[lane].last();
    const bool whoever = instruction.op == Op::kActivemask;
    const uint64_t named = whoever ? UINT32_MAX : Read(warp[lane], instruction.operands.back());
    uint32_t members = 0;
    for (size_t other = 0; other < warp.size(); ++other) {
      Thread& thread = warp[other];
      if ((named >> other & 1) == 0 || thread.state == Thread::kExited) continue;
      if (thread.state == Thread::kAtWarp &&
          (whoever ? &thread.last() == &instruction : thread.last().name == instruction.name)) {
        members |= 1U << other;
      } else if (thread.state != Thread::kAtBarrier && !whoever) {
        return 0;
      }
    }
    return members | 1U << lane;
  }

  void ReleaseWarp(std::span<Thread> warp) {
    for (size_t lane = 0; lane < warp.size(); ++lane) {
      const uint32_t members = warp[lane].state == Thread::kAtWarp ? MembersWith(warp, lane) : 0;
      if (members == 0) continue;
      // All are worked out before any is written, since a result may replace an input.
      std::array<std::pair<uint64_t, uint64_t>, kWarp> results;
      for (uint32_t left = members; left != 0; left &= left - 1)
        results[std::countr_zero(left)] = Exchange(warp, std::countr_zero(left), members);
      for (uint32_t left = members; left != 0; left &= left - 1) {
        Thread& thread = warp[std::countr_zero(left)];
        const Instruction& instruction = thread.last();
        const auto [first, second] = results[std::countr_zero(left)];
        if (instruction.op != Op::kBar) Write(thread, instruction.operands[0], first);
        if (instruction.results == 2) Write(thread, instruction.operands[1], second);
        thread.state = Thread::kRunning;
      }
    }
  }

  void ReleaseBarrier() {
    uint64_t waiting = 0;
    uint64_t votes = 0;
    for (Thread& thread : threads_) {
      if (thread.state == Thread::kExited) continue;
      if (thread.state != Thread::kAtBarrier) return;
      ++waiting;
      if (thread.last().Has(Flag::kRed)) votes += Read(thread, thread.last().operands.back()) & 1;
    }
    for (Thread& thread : threads_) {
      if (thread.state == Thread::kExited) continue;
      thread.state = Thread::kRunning;
      const Instruction& instruction = thread.last();
      if (!instruction.Has(Flag::kRed)) continue;
      const bool passed = instruction.Has(Flag::kAnd) ? votes == waiting : votes > 0;
      Write(thread, instruction.operands[0],
            instruction.Has(Flag::kPopc) ? votes : static_cast<uint64_t>(passed));
    }
  }

  CUctx_st& context_;
  const Module& module_;
  const Launch& launch_;
  const uint32_t shared_end_;
  const std::unique_ptr<char[]> shared_;  // NOLINT(*-c-arrays): a vector would clear it.
  std::vector<Thread> threads_;
  uint64_t group_ = 0;
  // The allocations that the kernel has touched.
  std::vector<Use> used_;
};

}  // namespace

CUresult Run(CUctx_st& context, const Module& module, const Function& kernel,
             const Launch& launch) {
  try {
    Machine machine(context, module, launch);
    const uint64_t groups = uint64_t{launch.grid[0]} * launch.grid[1] * launch.grid[2];
    for (uint64_t group = 0; group < groups; ++group) machine.RunGroup(kernel, group);
    return CUDA_SUCCESS;
  } catch (const Trap& trap) {
    return trap.error;
  }
}

}  // namespace acceld::test::cuda::ptx
