#include "backends/cuda/ptx.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <span>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace acceld::backend::cuda {
namespace {

using Tokens = std::span<const std::string_view>;
using Names = absl::flat_hash_set<std::string_view>;

size_t WordLength(std::string_view text) {
  size_t at = 0;
  while (at < text.size()) {
    if (text.substr(at, 2) == "::") {
      at += 2;
    } else if (absl::ascii_isalnum(text[at]) || absl::StrContains("_$%.", text[at])) {
      ++at;
    } else {
      break;
    }
  }
  return at;
}

// Takes the tokens before the first `end`, and drops that.
Tokens TakeUntil(Tokens& tokens, std::string_view end) {
  const Tokens taken = tokens.first(std::ranges::find(tokens, end) - tokens.begin());
  tokens = tokens.subspan(std::min(taken.size() + 1, tokens.size()));
  return taken;
}

// Takes the tokens before the first `end` that is outside all braces, and drops that.
Tokens TakeBalanced(Tokens& tokens, std::string_view end) {
  size_t length = 0;
  for (int depth = 0; length < tokens.size() && (depth > 0 || tokens[length] != end); ++length)
    depth += static_cast<int>(tokens[length] == "{") - static_cast<int>(tokens[length] == "}");
  const Tokens taken = tokens.first(length);
  tokens = tokens.subspan(std::min(length + 1, tokens.size()));
  return taken;
}

bool IsAmong(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

// What an instruction such as `tex.level.2d.v4.f32.f32` asks of its image.
v1::ImageSlot SlotOfOpcode(std::string_view opcode) {
  constexpr auto kKinds = std::to_array<std::pair<std::string_view, v1::ImageKind>>(
      {{"2d", v1::IMAGE_KIND_2D},
       {"3d", v1::IMAGE_KIND_3D},
       {"a2d", v1::IMAGE_KIND_ARRAY},
       {"cube", v1::IMAGE_KIND_CUBE},
       {"acube", v1::IMAGE_KIND_CUBE_ARRAY}});
  const std::vector<std::string_view> words = absl::StrSplit(opcode, '.');
  v1::ImageSlot slot;
  for (const auto& [word, kind] : kKinds) {
    if (std::ranges::count(words, word) > 0) slot.set_kind(kind);
  }
  slot.set_usage(opcode.starts_with("su") ? v1::IMAGE_USAGE_STORAGE : v1::IMAGE_USAGE_SAMPLED);
  // A surface is plain bytes. The last word of a texture's is the type of the coordinates.
  if (slot.usage() == v1::IMAGE_USAGE_STORAGE || words.size() < 3) return slot;
  const std::string_view result = words.end()[-2];
  slot.set_channel(result == "s32"   ? v1::ImageSlot::CHANNEL_SIGNED
                   : result == "u32" ? v1::ImageSlot::CHANNEL_UNSIGNED
                                     : v1::ImageSlot::CHANNEL_FLOAT);
  return slot;
}

using Slots = absl::flat_hash_map<std::string_view, v1::ImageSlot>;

// Follows values from register to register, whatever the order of the instructions.
class DataFlow {
 public:
  void Add(Tokens statement) {
    // Braces of scopes, labels and a predicate may come first.
    while (!statement.empty()) {
      if (statement.size() > 1 &&
          (statement[1] == ":" || (IsAmong(statement[0], {"@", "!"}) && statement[1] != "!"))) {
        statement = statement.subspan(2);
      } else if (IsAmong(statement[0], {"{", "}", "@"})) {
        statement = statement.subspan(1);
      } else {
        break;
      }
    }
    if (!statement.empty() && !statement[0].starts_with('.'))
      AddInstruction(statement[0], statement.subspan(1));
  }

  // What may lead to a write, or to anywhere that cannot be followed.
  Names MayWrite() const {
    Names names = Origins(escaped_, sources_);
    names.insert(mentioned_.begin(), mentioned_.end());
    return names;
  }
  Names Writes() const { return Origins(stored_at_, bases_); }
  // What leads to a texture or surface object. Whatever its uses disagree on is left open.
  Slots Images() const {
    Slots slots;
    for (const auto& [opcode, handles] : handles_) {
      const v1::ImageSlot asked = SlotOfOpcode(opcode);
      for (const std::string_view name : Origins(handles, bases_)) {
        v1::ImageSlot& slot = slots.try_emplace(name, asked).first->second;
        if (slot.usage() != asked.usage()) slot.clear_usage();
        if (slot.kind() != asked.kind()) slot.clear_kind();
        if (slot.channel() != asked.channel()) slot.clear_channel();
      }
    }
    return slots;
  }

 private:
  using Edges = absl::flat_hash_map<std::string_view, std::vector<std::string_view>>;

  // A vector's parts count as the vector.
  static std::vector<std::string_view> NamesIn(Tokens tokens) {
    std::vector<std::string_view> names;
    for (const std::string_view token : tokens) {
      if (WordLength(token) > 0 && !absl::ascii_isdigit(token[0]))
        names.push_back(token.substr(0, token.find('.')));
    }
    return names;
  }

  void AddImageUse(std::string_view opcode, Tokens operands) {
    // More than any kernel has, and few enough to follow each.
    constexpr size_t kMaxOpcodes = 64;
    TakeUntil(operands, "[");
    if (!operands.empty() && (handles_.size() < kMaxOpcodes || handles_.contains(opcode)))
      handles_[opcode].insert(operands[0]);
  }

  void AddInstruction(std::string_view opcode, Tokens operands) {
    const std::string_view operation = opcode.substr(0, opcode.find('.'));
    const bool loads_parameter = opcode.starts_with("ld.param");
    // A parameter whose own address is taken can be loaded in ways that are not followed.
    if (!loads_parameter) {
      for (const std::string_view name : NamesIn(operands)) mentioned_.insert(name);
    }
    if ((!loads_parameter &&
         IsAmong(operation, {"ld", "ldu", "prefetch", "prefetchu", "setp", "isspacep"})) ||
        opcode.starts_with("wmma.load")) {
      return;
    }
    if (IsAmong(operation, {"tex", "tld4", "suld", "sust", "sured"})) AddImageUse(opcode, operands);
    Tokens rest = operands;
    const auto targets = NamesIn(TakeBalanced(rest, ","));
    const auto sources = NamesIn(rest);
    const bool keeps_base = loads_parameter || IsAmong(operation, {"mov", "cvta", "add"});
    const bool computes =
        keeps_base || IsAmong(operation, {"sub", "mul", "mad", "cvt", "and", "or", "xor", "shl",
                                          "shr", "selp", "min", "max"});
    // No more fit in a vector.
    if (computes && targets.size() <= 8) {
      for (const std::string_view target : targets) {
        std::ranges::copy(sources, std::back_inserter(sources_[target]));
        if (keeps_base) std::ranges::copy(sources, std::back_inserter(bases_[target]));
      }
      return;
    }
    escaped_.insert(targets.begin(), targets.end());
    // These only read their other addresses.
    if (!opcode.starts_with("cp.async.ca") && !opcode.starts_with("cp.async.cg"))
      escaped_.insert(sources.begin(), sources.end());
    if (IsAmong(operation, {"st", "red", "atom"}) && !opcode.starts_with("st.param")) {
      TakeUntil(operands, "[");
      for (const std::string_view name : NamesIn(TakeUntil(operands, "]"))) stored_at_.insert(name);
    }
  }

  static Names Origins(Names names, const Edges& edges) {
    for (std::vector<std::string_view> unvisited(names.begin(), names.end()); !unvisited.empty();) {
      const auto sources = edges.find(unvisited.back());
      unvisited.pop_back();
      if (sources == edges.end()) continue;
      for (const std::string_view source : sources->second) {
        if (names.insert(source).second) unvisited.push_back(source);
      }
    }
    return names;
  }

  // For each register, all that it is computed from, and what it may be an offset from.
  Edges sources_;
  Edges bases_;
  Names escaped_;
  Names mentioned_;
  Names stored_at_;
  // By the instruction that uses them.
  absl::flat_hash_map<std::string_view, Names> handles_;
};

// Such as `.param .u64 .ptr .global .align 16 name` or `.param .align 8 .b8 name[24]`.
PtxParameter ReadParameter(Tokens declaration, const Names& may_write, const Names& writes,
                           const Slots& images) {
  std::string joined;
  for (const std::string_view token : declaration.first(declaration.size() - 1)) joined += token;
  const auto has = [&](std::string_view word) { return absl::StrContains(joined, word); };
  PtxParameter parameter;
  if (declaration.back() == "]") return parameter;
  constexpr auto kFormats = std::to_array<std::pair<std::string_view, v1::NumberFormat>>(
      {{".f32", v1::NUMBER_FORMAT_F32}, {".f64", v1::NUMBER_FORMAT_F64}});
  for (const auto& [word, format] : kFormats) {
    if (has(word)) return {v1::Parameter::TYPE_VALUE, format};
  }
  if (!has(".u64") && !has(".b64") && !has(".s64")) return parameter;
  if (has(".ptr")) parameter.type = v1::Parameter::TYPE_POINTER;
  parameter.is_only_read = !may_write.contains(declaration.back());
  parameter.is_written = writes.contains(declaration.back());
  if (images.contains(declaration.back())) parameter.image = images.at(declaration.back());
  return parameter;
}

}  // namespace

std::vector<std::string_view> TokenizePtx(std::string_view text) {
  std::vector<std::string_view> tokens;
  const auto skip_past = [&](std::string_view end, size_t from) {
    text.remove_prefix(
        std::min(std::min(text.find(end, from), text.size()) + end.size(), text.size()));
  };
  while (!(text = absl::StripLeadingAsciiWhitespace(text)).empty()) {
    const std::string_view token = text.substr(0, std::max<size_t>(WordLength(text), 1));
    if (text.starts_with("//") || token == ".loc" || token == ".file") {
      skip_past("\n", 0);
    } else if (text.starts_with("/*")) {
      skip_past("*/", 2);
    } else if (token == "\"") {
      skip_past("\"", 1);
    } else {
      tokens.push_back(token);
      text.remove_prefix(token.size());
    }
  }
  return tokens;
}

std::map<std::string, std::vector<PtxParameter>> ReadPtx(std::string_view text) {
  const std::vector<std::string_view> tokens = TokenizePtx(text);
  std::map<std::string, std::vector<PtxParameter>> kernels;
  for (Tokens rest = tokens; TakeUntil(rest, ".entry"), rest.size() > 1;) {
    const std::string_view symbol = rest[0];
    rest = rest.subspan(1);
    const Tokens declarations = rest[0] == "(" ? TakeUntil(rest, ")").subspan(1) : Tokens();
    // A prototype ends before any body begins. The string of a pragma has been left out.
    while (!rest.empty() && rest[0] != "{" && rest[0] != ";")
      rest = rest.subspan(rest[0] == ".pragma" && rest.size() > 1 ? 2 : 1);
    if (rest.empty() || rest[0] == ";") continue;
    rest = rest.subspan(1);
    DataFlow flow;
    for (Tokens body = TakeBalanced(rest, "}"); !body.empty();) flow.Add(TakeUntil(body, ";"));
    const Names may_write = flow.MayWrite();
    const Names writes = flow.Writes();
    const Slots images = flow.Images();
    std::vector<PtxParameter>& parameters = kernels[std::string(symbol)] = {};
    for (Tokens list = declarations; !list.empty();) {
      if (const Tokens declaration = TakeUntil(list, ","); !declaration.empty())
        parameters.push_back(ReadParameter(declaration, may_write, writes, images));
    }
  }
  return kernels;
}

void AddFromPtx(const std::vector<PtxParameter>& parameters, v1::Kernel& types) {
  if (types.parameters_size() != std::ssize(parameters)) {
    types.clear_parameters();
    for (size_t i = 0; i < parameters.size(); ++i) types.add_parameters();
  }
  for (size_t i = 0; v1::Parameter& parameter : *types.mutable_parameters()) {
    const PtxParameter& told = parameters[i++];
    if (parameter.type() == v1::Parameter::TYPE_UNSPECIFIED) {
      parameter.set_type(told.type);
      parameter.set_number_format(told.format);
    }
    if (told.image) *parameter.mutable_image() = *told.image;
    // A kernel may cast its `const` away.
    if (parameter.type() != v1::Parameter::TYPE_VALUE)
      parameter.set_read_only(told.is_only_read || (parameter.read_only() && !told.is_written));
  }
}

}  // namespace acceld::backend::cuda
