#include "backends/cpp_kernels/kernel_names.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "backends/cpp_kernels/tokens.h"

namespace acceld::backend {
namespace {

class NameScanner {
 public:
  void Scan(std::string_view text) {
    scopes_ = {""};
    head_.clear();
    for (std::string_view token; !(token = NextToken(text)).empty();) {
      if (token.starts_with('#')) {
        NoteMarker(token.substr(1));
        continue;
      }
      if (token == "{") {
        Open();
      } else if (token == "}" && scopes_.size() > 1) {
        scopes_.pop_back();
      }
      if (token == "{" || token == "}" || token == ";") {
        head_.clear();
      } else {
        head_.push_back(token);
      }
    }
  }

  NameGuesses Finish() && {
    for (const auto& [name, count] : definitions_) {
      if (count == 1) guesses_.kernels.insert(name);
    }
    return std::move(guesses_);
  }

 private:
  // The scope of a function, a class or a namespace without a name.
  static constexpr std::string_view kUnreachable = "?";
  static constexpr size_t kMaxScopeBytes = 256;

  bool HeadHas(std::string_view word) const { return std::ranges::count(head_, word) > 0; }

  bool HeadHasMarker() const {
    return std::ranges::any_of(head_, [this](auto word) { return markers_.contains(word); });
  }

  void NoteMarker(std::string_view directive) {
    if (NextToken(directive) != "define") return;
    const std::string_view name = NextToken(directive);
    if (!directive.starts_with('(') && absl::StrContains(directive, "__global__"))
      markers_.insert(name);
  }

  void Open() {
    std::string scope = scopes_.back();
    const bool is_linkage = !head_.empty() && head_.back().starts_with('"');
    if (scope != kUnreachable && HeadHas("namespace")) {
      scope = NamespaceIn(scope);
    } else if (!is_linkage) {
      if (scope != kUnreachable && HeadHasMarker()) AddKernel(scope);
      scope = kUnreachable;
    }
    scopes_.push_back(std::move(scope));
  }

  std::string NamespaceIn(std::string scope) {
    if (head_.back() == "namespace") return std::string(kUnreachable);
    for (auto word = std::ranges::find(head_, "namespace") + 1; word != head_.end(); ++word) {
      if (*word != ":" && !IsInWord(word->front())) return std::string(kUnreachable);
      scope += *word;
    }
    if (scope.size() > kMaxScopeBytes) return std::string(kUnreachable);
    guesses_.namespaces.insert(scope);
    return scope + "::";
  }

  // Its name comes before the last list in parentheses.
  void AddKernel(const std::string& scope) {
    std::string_view name;
    int depth = 0;
    for (size_t i = 1; i < head_.size(); ++i) {
      if (head_[i] == "(" && depth++ == 0) name = head_[i - 1];
      if (head_[i] == ")") --depth;
    }
    if (!name.empty() && IsInWord(name[0]))
      definitions_[absl::StrCat(scope, name)] += HeadHas("template") ? 2 : 1;
  }

  // What each open brace puts before a name.
  std::vector<std::string> scopes_;
  // The tokens since the last brace or semicolon.
  std::vector<std::string_view> head_;
  // With the macros that stand for it.
  std::set<std::string_view> markers_ = {"__global__"};
  std::map<std::string, int> definitions_;
  NameGuesses guesses_;
};

}  // namespace

NameGuesses GuessNames(const v1::ProgramSource& source) {
  NameScanner scanner;
  for (const auto& [name, text] : source.headers()) scanner.Scan(text);
  scanner.Scan(source.code());
  return std::move(scanner).Finish();
}

}  // namespace acceld::backend
