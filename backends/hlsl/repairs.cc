#include "backends/hlsl/repairs.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
#include "backends/hlsl/declarations.h"
#include "backends/hlsl/prelude_text.h"
#include "backends/shaders/tokens.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::hlsl {
namespace {

using shaders::Closing;
using shaders::Tokens;

// On one line.
std::string PreludeFor(Tokens tokens, const Declarations& declared) {
  const std::set<std::string_view> words(tokens.begin(), tokens.end());
  std::string prelude;
  for (const std::string_view line : absl::StrSplit(kPreludeText, '\n')) {
    const std::pair<std::string_view, std::string_view> parts =
        absl::StrSplit(line, absl::MaxSplits(' ', 1));
    if (!words.contains(parts.first) || declared.functions.contains(parts.first)) continue;
    for (const char* width : {"", "2", "3", "4"}) {
      prelude += absl::StrReplaceAll(parts.second, {{"#", width}});
      if (!absl::StrContains(parts.second, '#')) break;
    }
  }
  return prelude;
}

class Repairer {
 public:
  Repairer(Tokens tokens, const Declarations& declared) : tokens_(tokens) {
    for (const Declaration& global : declared.resources) globals_[global.name] = &global;
  }

  // What takes the place of a token, by its index.
  absl::StatusOr<std::map<size_t, std::string>> FindEdits() {
    for (size_t at = 0; at < tokens_.size(); ++at) {
      Follow(at);
      if (At(at) == "groupshared") DropStatic(at);
      if (At(at) == "RWByteAddressBuffer") edits_[at] = "RWStructuredBuffer<uint>";
      RETURN_IF_ERROR(GuardCast(at));
      const std::string_view type = TypeOf(at);
      if (type.empty()) continue;
      // vkd3d crashes on such a store, or else drops it.
      if (type.starts_with("RW") && !IsGlobal(at) && MayBeWritten(at)) {
        return Unsupported("vkd3d cannot write to \"", At(at), "\", a resource that is a ",
                           "parameter, a local variable or a member; name the global instead");
      }
      if (At(at - 1) != ".") RewriteCall(at, type);
    }
    return std::move(edits_);
  }

  // After FindEdits.
  std::string DeclareLengths() const {
    std::string members;
    for (const std::string_view name : measured_)
      absl::StrAppend(&members, "uint3 ", kLengthsBuffer, name, ";");
    return members.empty() ? "" : absl::StrCat("cbuffer ", kLengthsBuffer, " {", members, "};");
  }

 private:
  using Types = std::map<std::string_view, std::string_view>;

  std::string_view At(size_t index) const { return index < tokens_.size() ? tokens_[index] : ""; }

  // Keeps track of the resources that are no globals.
  void Follow(size_t at) {
    const std::string_view token = At(at);
    depth_ += token == "(" || token == "{" ? 1 : token == ")" || token == "}" ? -1 : 0;
    in_struct_ |= depth_ == 0 && token == "struct";
    if (depth_ == 0 && (token == "}" || token == ";")) {
      locals_.clear();
      in_struct_ = false;
    }
    if (depth_ == 0 || !IsResourceType(token)) return;
    size_t name = at + 1;
    for (int open = 0; At(name) == "<" || (open > 0 && name < tokens_.size()); ++name)
      open += static_cast<int>(At(name) == "<") - static_cast<int>(At(name) == ">");
    Types& scope = in_struct_ ? members_ : locals_;
    scope[At(name)] = token;
    declarators_.insert(name);
    // Further names of the same statement. After a parameter comes a type instead.
    while (At(name + 1) == "," && (At(name + 3) == "," || At(name + 3) == ";"))
      scope[At(name += 2)] = token;
  }

  bool IsGlobal(size_t name) const {
    return At(name - 1) != "." && !locals_.contains(At(name)) && globals_.contains(At(name));
  }

  // Empty unless the token names a resource.
  std::string_view TypeOf(size_t name) const {
    if (declarators_.contains(name)) return "";
    if (IsGlobal(name)) return globals_.at(At(name))->type;
    const Types& scope = locals_.contains(At(name)) && At(name - 1) != "." ? locals_ : members_;
    const auto found = scope.find(At(name));
    return found != scope.end() ? found->second : "";
  }

  // Whether an element of the resource is assigned to, or is a whole argument of a call.
  bool MayBeWritten(size_t name) const {
    size_t start = name;
    while (At(start - 1) == ".") start -= 2;
    size_t end = name + 1;
    for (; At(start - 1) == "(" && At(end) == ")"; ++end) --start;
    if (At(end) != "[") return false;
    while (At(end) == "[" || At(end) == ".")
      end = At(end) == "." ? end + 2 : Closing(tokens_, end) + 1;
    const std::string sign = absl::StrCat(At(end), At(end + 1), At(end + 2));
    for (const char* change :
         {"+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>=", "++", "--"}) {
      if (sign.starts_with(change)) return true;
    }
    if (At(start - 2) == At(start - 1) && (At(start - 1) == "+" || At(start - 1) == "-"))
      return true;
    if (At(end) == "=") return At(end + 1) != "=";
    return (At(start - 1) == "(" || At(start - 1) == ",") && (At(end) == ")" || At(end) == ",") &&
           !At(start - 2).starts_with("Interlocked");
  }

  // Turns such as `float2(x)` and `asint(x)` into calls of the prelude's functions.
  absl::Status GuardCast(size_t at) {
    std::string_view type = At(at);
    if (type.back() >= '2' && type.back() <= '4') type.remove_suffix(1);
    if (type.starts_with("half") && type.find_first_not_of("1234x", 4) == type.npos)
      return Unsupported("vkd3d has no numbers of 16 bits");
    if (At(at + 1) != "(" || (type != "float" && type != "int" && type != "uint" &&
                              type != "asint" && type != "asuint")) {
      return absl::OkStatus();
    }
    const size_t close = Closing(tokens_, at + 1);
    // The length of an array has to stay a literal.
    const bool is_literal = close == at + 3 && absl::ascii_isdigit(At(at + 2)[0]);
    if (!is_literal && FirstComma(at + 1) >= close) edits_[at] = absl::StrCat("acceld_", type);
    return absl::OkStatus();
  }

  // In the brackets that open there. Without one, where they close.
  size_t FirstComma(size_t open) const {
    const size_t close = Closing(tokens_, open);
    size_t comma = open + 1;
    while (comma < close && At(comma) != ",") comma = Closing(tokens_, comma) + 1;
    return comma;
  }

  // vkd3d would have every thread clear a static variable, whatever the others have put there.
  void DropStatic(size_t at) {
    for (const size_t step : {size_t{1}, -size_t{1}}) {
      size_t next = at + step;
      while (At(next) == "volatile" || At(next) == "precise") next += step;
      if (At(next) == "static") edits_[next] = "";
    }
  }

  // Of a method of the resource at `name`.
  void RewriteCall(size_t name, std::string_view type) {
    const size_t dot = name + 1;
    if (At(dot) != "." || At(dot + 2) != "(") return;
    const size_t close = Closing(tokens_, dot + 2);
    const size_t comma = FirstComma(dot + 2);
    const std::string_view method = At(dot + 1);
    const bool has_bytes = type == "RWByteAddressBuffer";
    // Whether a minimum or a maximum is signed depends on its argument, so those stay an error.
    if (has_bytes && method.starts_with("Interlocked") && !method.starts_with("InterlockedM") &&
        comma < close) {
      Replace(name, absl::StrCat(method, "(", At(name), "[uint("));
      edits_[comma] = ") >> 2],";
    } else if (has_bytes && method.starts_with("Load")) {
      Replace(name, absl::StrCat("acceld_", method, "(", At(name), ","));
    } else if (has_bytes && method.starts_with("Store")) {
      Replace(name, absl::StrCat("(acceld_", method, "("));
      edits_[close] = absl::StrCat(")", StoresOf(name, method), ")");
    } else if (method == "GetDimensions" && IsGlobal(name) && !type.starts_with("Texture")) {
      measured_.insert(At(name));
      Replace(name, absl::StrCat("acceld_GetDimensions(", kLengthsBuffer, At(name), ","));
    } else if (method == "Load" && comma >= close &&
               (type.starts_with("RW") || type == "StructuredBuffer")) {
      Replace(name, absl::StrCat(At(name), "["));
      edits_[close] = "]";
    }
  }

  // What follows the prelude's function of that name, which only takes note of its arguments.
  std::string StoresOf(size_t name, std::string_view method) const {
    std::string stores;
    for (int i = 0; i < (method == "Store" ? 1 : std::min(method.back() - '0', 4)); ++i) {
      absl::SubstituteAndAppend(
          &stores,
          IsGlobal(name)
              ? ", $0[acceld_word + $1] = acceld_words[$1]"
              : ", InterlockedExchange($0[acceld_word + $1], acceld_words[$1], acceld_old)",
          At(name), i);
    }
    return stores;
  }

  // The resource, the dot, the method's name and its bracket.
  void Replace(size_t name, std::string text) {
    edits_[name] = std::move(text);
    edits_[name + 1] = edits_[name + 2] = edits_[name + 3] = "";
  }

  const Tokens tokens_;
  std::map<std::string_view, const Declaration*> globals_;
  // Of the present function, and of all structs so far.
  Types locals_;
  Types members_;
  std::set<size_t> declarators_;
  int depth_ = 0;
  bool in_struct_ = false;
  // The globals whose sizes are asked for.
  std::set<std::string_view> measured_;
  std::map<size_t, std::string> edits_;
};

}  // namespace

absl::StatusOr<std::string> Repair(std::string_view text) {
  const std::vector<std::string_view> tokens = shaders::Tokenize(text);
  const Declarations declared = FindDeclarations(tokens);
  Repairer repairer(tokens, declared);
  ASSIGN_OR_RETURN(const auto edits, repairer.FindEdits());
  std::string repaired = PreludeFor(tokens, declared) + repairer.DeclareLengths();
  // A directive must begin its line.
  if (absl::StripLeadingAsciiWhitespace(text).starts_with("#line")) repaired += "\n";
  std::vector<shaders::Replacement> replacements;
  for (const auto& [index, replacement] : edits) {
    if (index < tokens.size()) replacements.push_back({tokens[index], replacement});
  }
  return repaired + shaders::ApplyReplacements(text, std::move(replacements));
}

}  // namespace acceld::backend::hlsl
