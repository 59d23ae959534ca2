#include "tests/drivers/cuda/ptx/words.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace acceld::test::cuda::ptx {
namespace {

// The length of the word, string or single character that `text` begins with.
size_t TokenLength(std::string_view text) {
  if (text[0] == '"') return std::min(text.find('"', 1), text.size() - 1) + 1;
  size_t length = 0;
  while (length < text.size()) {
    const char next = text[length];
    if (text.substr(length).starts_with("::")) {
      ++length;
    } else if (!absl::ascii_isalnum(next) && next != '_' && next != '$' && next != '%' &&
               next != '.') {
      break;
    }
    ++length;
  }
  return std::max<size_t>(length, 1);
}

// The position of each of the words, counted from `first`.
template <typename Enum>
std::map<std::string_view, Enum> Number(std::string_view words, int first) {
  std::map<std::string_view, Enum> numbers;
  for (const std::string_view word : absl::StrSplit(words, ' '))
    numbers[word] = static_cast<Enum>(first++);
  return numbers;
}

const std::map<std::string_view, Op>& Operations() {
  static const auto* const all = [] {
    auto* named = new std::map(Number<Op>(
        "abs add and bfe bfi bfind brev clz copysign cos cvt div ex2 lg2 lop3 mad max min mul neg "
        "not or popc prmt rcp rem rsqrt selp set setp shf shl shr sin sqrt sub tanh testp xor "
        "activemask atom bar bra call cvta exit ld mov nanosleep red redux ret shfl st trap vote",
        1));
    named->insert({{"addc", Op::kAdd},
                   {"barrier", Op::kBar},
                   {"fence", Op::kNop},
                   {"fma", Op::kMad},
                   {"ldu", Op::kLd},
                   {"madc", Op::kMad},
                   {"membar", Op::kNop},
                   {"prefetch", Op::kNop},
                   {"subc", Op::kSub}});
    return named;
  }();
  return *all;
}

const std::map<std::string_view, Flag>& Flags() {
  // A dash stands for a flag that no word names.
  static const auto* const all = new std::map(Number<Flag>(
      "add all and any arrive ballot bfly - cas cc clamp dec down eq exch finite ftz ge gt hi idx "
      "inc infinite l le lo ls hs lt max min nan ne num or popc red rm rp rz sat shared shiftamt "
      "to - uni - up volatile warp wide xor",
      0));
  return *all;
}

// These say how memory is cached or ordered, or name what the interpreter does anyway.
bool ChangesNothing(std::string_view word) {
  static const auto* const all = new std::set<std::string_view>(absl::StrSplit(
      "acq_rel acquire aligned approx ca cg const cs cta cv full gl global gpu local lu nc noftz "
      "param r relaxed release rn sc sync sys v2 v4 wb weak wrap wt L1 L2",
      ' '));
  return all->contains(word);
}

// False if the word is unknown.
bool AddWord(std::string_view word, Instruction& instruction) {
  const auto set = [&](Flag flag) { instruction.flags |= uint64_t{1} << static_cast<int>(flag); };
  if (const auto type = TypeNamed(word)) {
    if (instruction.type.bits == 0) instruction.type = *type;
    instruction.source_type = *type;
    return true;
  }
  if (word == "notanumber") word = "nan";
  if (word == "number") word = "num";
  if (word.size() == 3 && word[0] == 'r' && absl::ConsumeSuffix(&word, "i")) set(Flag::kToInteger);
  if (word.size() == 3 && word != "lu" && absl::ConsumeSuffix(&word, "u")) {
    // As in "ltu", unless it is "gpu".
    if (word == "gp") return true;
    set(Flag::kUnordered);
  }
  const auto flag = Flags().find(word);
  if (flag != Flags().end()) set(flag->second);
  return flag != Flags().end() || ChangesNothing(word);
}

}  // namespace

std::vector<std::string_view> Tokenize(std::string_view text) {
  std::vector<std::string_view> tokens;
  const auto skip_past = [&](std::string_view end) {
    const size_t found = text.find(end);
    text.remove_prefix(found == std::string_view::npos ? text.size() : found + end.size());
  };
  while (!(text = absl::StripLeadingAsciiWhitespace(text)).empty()) {
    const std::string_view token = text.substr(0, TokenLength(text));
    if (text.starts_with("//") || token == ".loc" || token == ".file") {
      skip_past("\n");
    } else if (text.starts_with("/*")) {
      skip_past("*/");
    } else if (token == ".section") {
      skip_past("}");
    } else {
      tokens.push_back(token);
      text.remove_prefix(token.size());
    }
  }
  return tokens;
}

std::optional<Type> TypeNamed(std::string_view name) {
  if (name == "pred") return Type{.bits = 1};
  Type type{.pair = absl::ConsumeSuffix(&name, "x2")};
  if (absl::ConsumePrefix(&name, "bf")) {
    type.kind = Type::kBfloat;
  } else if (absl::ConsumePrefix(&name, "f")) {
    type.kind = Type::kFloat;
  } else if (absl::ConsumePrefix(&name, "s")) {
    type.kind = Type::kSigned;
  } else if (!absl::ConsumePrefix(&name, "u") && !absl::ConsumePrefix(&name, "b")) {
    return std::nullopt;
  }
  int bits = 0;
  if (!absl::SimpleAtoi(name, &bits) || bits > 64) return std::nullopt;
  type.bits = bits;
  return type;
}

std::optional<Operand> SpecialNamed(std::string_view name) {
  static const auto* const all = new std::map(Number<Special>(
      "%tid.x %tid.y %tid.z %ntid.x %ntid.y %ntid.z %ctaid.x %ctaid.y %ctaid.z %nctaid.x %nctaid.y "
      "%nctaid.z %laneid %warpid %lanemask_lt %lanemask_le %lanemask_gt %lanemask_ge "
      "%dynamic_smem_size %clock",
      0));
  if (name == "WARP_SZ") return Operand{.value = 32};
  if (name == "%smid") return Operand{};
  const auto found = all->find(name == "%clock64" || name == "%globaltimer" ? "%clock" : name);
  if (found == all->end()) return std::nullopt;
  return Operand{.kind = Operand::kSpecial, .index = static_cast<uint32_t>(found->second)};
}

Instruction Decode(std::string_view name) {
  Instruction instruction{.name = std::string(name)};
  const std::vector<std::string_view> words = absl::StrSplit(name, '.');
  for (const std::string_view word : {"tex", "txq", "suld", "sust", "suq"}) {
    if (words[0] == word) return {.op = Op::kImage, .name = std::string(name)};
  }
  const auto operation = Operations().find(words[0]);
  if (operation == Operations().end()) return instruction;
  if (words[0] == "addc" || words[0] == "subc" || words[0] == "madc")
    instruction.flags = uint64_t{1} << static_cast<int>(Flag::kCarryIn);
  for (size_t i = 1; i < words.size(); ++i) {
    if (words[i] == "shared::cluster" ||
        !AddWord(words[i].substr(0, words[i].find(':')), instruction))
      return instruction;
  }
  instruction.op = operation->second;
  return instruction;
}

}  // namespace acceld::test::cuda::ptx
