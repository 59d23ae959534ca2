#include "backends/wgsl/declarations.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "backends/shaders/tokens.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/bytes.h"

namespace acceld::backend::wgsl {
namespace {

using Layout = Declarations::Layout;

// Sizes stop here, far beyond any limit, so that no product of two can overflow.
uint64_t Bounded(int64_t size) { return std::clamp<int64_t>(size, 0, INT32_MAX); }

// "f32", or the last letter of "vec4f".
Layout ScalarLayout(std::string_view name) {
  std::string full(name);
  if (name.size() == 1) full = name == "h" ? "f16" : full + "32";
  const auto format = ParseName<v1::NumberFormat>(full).value_or(v1::NUMBER_FORMAT_UNSPECIFIED);
  const uint64_t size = name == "bool" ? 4 : SizeOf(format);
  return {size, std::max<uint64_t>(size, 1), format, format};
}

Layout VectorLayout(const Layout& element, uint64_t length) {
  return {element.size * length, element.alignment * std::bit_ceil(length), element.format,
          element.element};
}

Layout ArrayLayout(const Layout& element, uint64_t length) {
  const uint64_t stride = RoundUp(element.size, element.alignment);
  return {Bounded(static_cast<int64_t>(stride * length)), element.alignment,
          stride == element.size ? element.format : v1::NUMBER_FORMAT_UNSPECIFIED, element.element};
}

// Of the operator that begins with `sign`; 0 if there is none.
int TightnessOf(char sign) {
  if (sign == '*' || sign == '/' || sign == '%') return 3;
  if (sign == '+' || sign == '-') return 2;
  return std::string_view("<>&|^").find(sign) != std::string_view::npos ? 1 : 0;
}

int64_t Apply(char sign, uint64_t left, uint64_t right) {
  const auto divide = [&] {
    const auto divisor = static_cast<int64_t>(right);
    if (divisor == -1) return std::lldiv_t{.quot = static_cast<int64_t>(-left)};
    return divisor == 0 ? std::lldiv_t{} : std::lldiv(static_cast<int64_t>(left), divisor);
  };
  switch (sign) {
    case '/':
      return divide().quot;
    case '%':
      return divide().rem;
    case '*':
      return static_cast<int64_t>(left * right);
    case '+':
      return static_cast<int64_t>(left + right);
    case '-':
      return static_cast<int64_t>(left - right);
    case '<':
      return static_cast<int64_t>(left << right % 64);
    case '>':
      return static_cast<int64_t>(left) >> right % 64;
    case '&':
      return static_cast<int64_t>(left & right);
    case '|':
      return static_cast<int64_t>(left | right);
    default:
      return static_cast<int64_t>(left ^ right);
  }
}

}  // namespace

Declarations::Declarations(std::string_view text) : tokens_(shaders::Tokenize(text)) {
  tokens_.insert(tokens_.begin(), ";");
  for (Position at = 0; at < tokens_.size();) {
    if (Token(at) == ";") {
      ++at;
      continue;
    }
    Declaration declaration = ReadHead(at);
    ReadBody(at, declaration);
    const std::string_view keyword = declaration.keyword;
    if (keyword == "enable" || keyword == "requires" || keyword == "const_assert") continue;
    by_name_.emplace(declaration.name, all_.size());
    all_.push_back(std::move(declaration));
  }
}

Declarations::Declaration Declarations::ReadHead(Position& at) const {
  Declaration declaration;
  while (Token(at) == "@") {
    declaration.attributes[Token(at + 1)] = at + 3;
    at = Token(at + 2) == "(" ? shaders::PastBrackets(tokens_, at + 2) : at + 2;
  }
  if (Token(at + 1) != ":") declaration.keyword = Token(at++);
  if (declaration.keyword == "var" && Token(at) == "<") {
    declaration.space = Token(at + 1);
    if (Token(at + 2) == ",") declaration.access = Token(at + 3);
    while (at < tokens_.size() && Token(at++) != ">") {
    }
  }
  declaration.name = Token(at++);
  if (Token(at) == ":") declaration.type = at + 1;
  return declaration;
}

bool Declarations::MayWrite(Position at) const {
  if (Token(at).empty() || (absl::ascii_ispunct(Token(at)[0]) && Token(at)[0] != '_')) return false;
  Position before = at - 1;
  while (Token(before) == "(") --before;
  if (Token(before) == "&") {
    // After an operand the sign is an "and". Otherwise it takes an address.
    const std::string_view left = Token(before - 1);
    if (left == "(") return Token(before - 2) != "arrayLength" && Token(before - 2) != "atomicLoad";
    if (left != ")" && left != "]" && left != "&" && !absl::ascii_isalnum(left.back())) return true;
  }
  for (++at; Token(at) == "[" || Token(at) == "." || Token(at) == ")";)
    at = Token(at) == "[" ? shaders::PastBrackets(tokens_, at) : at + (Token(at) == "." ? 2 : 1);
  const std::string signs = absl::StrCat(Token(at), Token(at + 1), Token(at + 2));
  if (signs.starts_with('=')) return !signs.starts_with("==");
  return std::ranges::any_of(
      std::array{"+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>=", "++", "--"},
      [&](const char* assignment) { return signs.starts_with(assignment); });
}

void Declarations::ReadBody(Position& at, Declaration& declaration) const {
  const bool has_braces = declaration.keyword == "fn" || declaration.keyword == "struct";
  for (; at < tokens_.size() && Token(at) != (has_braces ? "{" : ";"); ++at) {
    if (Token(at) == "=" && declaration.value == 0) declaration.value = at + 1;
  }
  if (!has_braces) return;
  const Position end = shaders::PastBrackets(tokens_, at);
  while (at < end) {
    if (declaration.keyword == "fn") {
      if (Token(at - 1) != ".") {
        declaration.mentions.insert(Token(at));
        if (MayWrite(at)) declaration.writes.insert(Token(at));
      }
      ++at;
    } else if (Token(at) == "@" || Token(at + 1) == ":") {
      declaration.members.push_back(ReadHead(at));
    } else {
      ++at;
    }
  }
}

const Declarations::Declaration* Declarations::Find(std::string_view name) const {
  const auto entry = by_name_.find(name);
  return entry == by_name_.end() ? nullptr : &all_[entry->second];
}

void Declarations::GiveUp(Position at) {
  status_.Update(
      Unsupported("a size or binding depends on \"", Token(at),
                  "\"; it may have only whole numbers, constants, arithmetic, min and max"));
}

bool Declarations::Descend() {
  constexpr int kMaxDepth = 256;
  if (++depth_ > kMaxDepth) status_.Update(LimitExceeded("its declarations are nested too deeply"));
  return status_.ok();
}

int64_t Declarations::EvaluateOperand(Position& at) {
  const absl::Cleanup ascend = [this] { --depth_; };
  if (!Descend()) return 0;
  const std::string_view token = Token(at++);
  if (token == "-") return Apply('-', 0, EvaluateOperand(at));
  if (!token.empty() && absl::ascii_isdigit(token[0]) && token.find('.') == std::string_view::npos)
    return std::strtoll(std::string(token).c_str(), nullptr, 0);
  if (const auto known = known_.find(token); known != known_.end()) return known->second;
  if (const Declaration* named = Find(token); named != nullptr && named->value != 0) {
    Position value = named->value;
    return known_[token] = Evaluate(value);
  }
  const bool picks = token == "min" || token == "max";
  if (picks || token == "u32" || token == "i32") {
    ++at;
  } else if (token != "(") {
    GiveUp(at - 1);
  }
  int64_t value = Evaluate(at);
  if (picks) {
    const int64_t other = Evaluate(++at);
    value = token == "min" ? std::min(value, other) : std::max(value, other);
  }
  if (Token(at++) != ")") GiveUp(at - 1);
  return value;
}

int64_t Declarations::Evaluate(Position& at, int tightness) {
  int64_t value = EvaluateOperand(at);
  while (status_.ok() && !Token(at).empty()) {
    const char sign = Token(at)[0];
    const bool shifts = sign == '<' || sign == '>';
    // Two of these may also close two lists of a template's arguments.
    const std::string_view after = Token(at + 2);
    const bool has_operand = !after.empty() && (absl::ascii_isalnum(after[0]) || after[0] == '(');
    if (TightnessOf(sign) <= tightness || (shifts && !(Token(at + 1) == Token(at) && has_operand)))
      break;
    at += shifts ? 2 : 1;
    value = Apply(sign, value, Evaluate(at, TightnessOf(sign)));
  }
  return value;
}

int64_t Declarations::Attribute(const Declaration& declaration, std::string_view name,
                                int64_t otherwise) {
  const auto entry = declaration.attributes.find(name);
  if (entry == declaration.attributes.end()) return otherwise;
  Position at = entry->second;
  return Evaluate(at);
}

Layout Declarations::LayOutStruct(const Declaration& declaration) {
  Layout whole;
  for (const Declaration& member : declaration.members) {
    Position at = member.type;
    Layout part = LayOut(at);
    part.members.clear();
    const uint64_t alignment = std::max(part.alignment, Bounded(Attribute(member, "align", 1)));
    part.offset = RoundUp(whole.size, alignment);
    whole.size = Bounded(static_cast<int64_t>(
        part.offset + std::max(part.size, Bounded(Attribute(member, "size", 0)))));
    whole.alignment = std::max(whole.alignment, alignment);
    part.name = member.name;
    whole.element = whole.members.empty() || part.element == whole.element
                        ? part.element
                        : v1::NUMBER_FORMAT_UNSPECIFIED;
    whole.members.push_back(std::move(part));
  }
  whole.size = RoundUp(whole.size, whole.alignment);
  return whole;
}

Layout Declarations::LayOutBuiltIn(std::string_view name, Position& at) {
  Layout element;
  uint64_t length = 1;
  if (Token(at) == "<") {
    element = LayOut(++at);
    if (Token(at) == "," && Token(++at) != ">") length = Bounded(Evaluate(at));
    at += Token(at) == "," ? 2 : 1;
  } else {
    element = ScalarLayout(
        name.starts_with("vec") || name.starts_with("mat") ? name.substr(name.size() - 1) : name);
  }
  if (name == "array") return ArrayLayout(element, length);
  if (name.size() > 3 && name.starts_with("vec")) return VectorLayout(element, name[3] & 7);
  if (name.size() > 5 && name.starts_with("mat"))
    return ArrayLayout(VectorLayout(element, name[5] & 7), name[3] & 7);
  if (element.size == 0 || name == "binding_array") GiveUp(at - 1);
  return element;
}

Layout Declarations::LayOut(Position& at) {
  const absl::Cleanup ascend = [this] { --depth_; };
  if (!Descend()) return {};
  const std::string_view name = Token(at++);
  const Declaration* declared = Find(name);
  if (declared == nullptr) return LayOutBuiltIn(name, at);
  if (declared->keyword == "struct") return LayOutStruct(*declared);
  Position aliased = declared->value;
  return LayOut(aliased);
}

}  // namespace acceld::backend::wgsl
