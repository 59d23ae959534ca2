// PTX, decoded for the interpreter. A module never changes once it is parsed.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "tests/drivers/cuda/cubin.h"

namespace acceld::test::cuda::ptx {

// Addresses in shared memory are offsets. Dynamic shared memory comes first, and then the
// variables of all of a module's functions.
inline constexpr uint32_t kDynamicSharedStart = 1024;
inline constexpr uint32_t kStaticSharedStart = 256 << 10;

struct Type {
  enum Kind : uint8_t { kUnsigned, kSigned, kFloat, kBfloat };

  bool is_float() const { return kind >= kFloat; }

  Kind kind = kUnsigned;
  // Of one number. A predicate has 1.
  uint8_t bits = 0;
  // As in f16x2.
  bool pair = false;
};

// clang-format off
enum class Op : uint8_t {
  kUnsupported,
  // Those that work out one result from their operands.
  kAbs, kAdd, kAnd, kBfe, kBfi, kBfind, kBrev, kClz, kCopysign, kCos, kCvt, kDiv, kEx2, kLg2,
  kLop3, kMad, kMax, kMin, kMul, kNeg, kNot, kOr, kPopc, kPrmt, kRcp, kRem, kRsqrt, kSelp, kSet,
  kSetp, kShf, kShl, kShr, kSin, kSqrt, kSub, kTanh, kTestp, kXor,
  // Those that need more of the machine.
  kActivemask, kAtom, kBar, kBra, kCall, kCvta, kExit, kLd, kMov, kNop, kRed, kRedux, kRet, kShfl,
  kSt, kTrap, kVote,
  // Any on a texture or a surface.
  kImage,
};

// The words after an instruction's name.
enum class Flag : uint8_t {
  kAdd, kAll, kAnd, kAny, kArrive, kBallot, kBfly, kCarryIn, kCas, kCc, kClamp, kDec, kDown, kEq,
  kExch, kFinite, kFtz, kGe, kGt, kHi, kIdx, kInc, kInfinite, kL, kLe, kLo, kLs, kHs, kLt, kMax,
  kMin, kNan, kNe, kNum, kOr, kPopc, kRed, kRm, kRp, kRz, kSat, kShared, kShiftamt, kTo, kToInteger,
  kUni, kUnordered, kUp, kVolatile, kWarp, kWide, kXor,
};
// clang-format on

// A thread's special registers. Each of the first four has three axes.
enum class Special : uint8_t {
  kTid = 0,
  kNtid = 3,
  kCtaid = 6,
  kNctaid = 9,
  kLaneid = 12,
  kWarpid,
  kLanemaskLt,
  kLanemaskLe,
  kLanemaskGt,
  kLanemaskGe,
  kDynamicShared,
  kClock,
};

struct Operand {
  enum Kind : uint8_t {
    kImmediate,
    kRegister,
    // The address of a function's local variable, or of a parameter of a call.
    kFrame,
    // The address of one of the kernel's parameters.
    kParameter,
    kSpecial,
  };

  Kind kind = kImmediate;
  bool negated = false;
  // A register's number, or a variable's size.
  uint32_t index = 0;
  // What is added to a register or an address, or the number itself.
  uint64_t value = 0;
};

struct Instruction {
  bool Has(Flag flag) const { return (flags >> static_cast<int>(flag) & 1) != 0; }

  Op op = Op::kUnsupported;
  uint64_t flags = 0;
  // These two differ only where an instruction names two types.
  Type type;
  Type source_type;
  Operand guard{.value = 1};
  // Vectors are flattened. The first `results` operands are what came before the first comma.
  std::vector<Operand> operands;
  uint32_t results = 0;
  std::string name;
};

struct Function {
  std::string name;
  bool is_kernel = false;
  bool defined = false;
  KernelInfo info;
  // Of a function that is no kernel. Its result comes first.
  std::vector<Operand> parameters;
  uint32_t registers = 1;
  uint32_t frame_bytes = 0;
  std::vector<Instruction> code;
};

struct Module {
  // 84 for PTX ISA 8.4.
  int version = 0;
  // As in a Cubin.
  int capability = 0;
  bool specific = false;
  uint32_t shared_end = kStaticSharedStart;
  std::map<std::string, Function> functions;
  // A pointer to a function is an index here. In a cubin too it is no address, but an offset.
  std::vector<const Function*> pointed_to = {nullptr};
};

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Gives a global variable its memory, which is zeros, and returns the address.
using VariableAllocator = std::function<uint64_t(const std::string& name, uint64_t size)>;

// Throws an Error at bad syntax. An unknown instruction is an error only when a thread reaches it.
std::unique_ptr<Module> Parse(std::string_view text, const VariableAllocator& allocate);

}  // namespace acceld::test::cuda::ptx
