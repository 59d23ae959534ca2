// The top level of a valid WGSL module, and the numbers and sizes that follow from it. Belongs to
// one thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "acceld/v1/device.pb.h"

namespace acceld::backend::wgsl {

class Declarations {
 public:
  // An index into the tokens. 0 stands for none.
  using Position = size_t;

  struct Declaration {
    // "var", "const", "override", "alias", "struct" or "fn"; empty for a struct's member.
    std::string_view keyword;
    std::string_view name;
    // Where each one's first argument is.
    std::map<std::string_view, Position> attributes;
    // Of a variable: "storage", "read_write".
    std::string_view space;
    std::string_view access;
    Position type = 0;
    Position value = 0;
    std::vector<Declaration> members;
    // Every word in a function.
    std::set<std::string_view> mentions;
    // Those that it assigns to, or takes the address of for more than a look.
    std::set<std::string_view> writes;
  };

  struct Layout {
    // With one element of an array that has no fixed length.
    uint64_t size = 0;
    uint64_t alignment = 1;
    // Of a number, or of a vector or array that has no gaps.
    v1::NumberFormat format = v1::NUMBER_FORMAT_UNSPECIFIED;
    // Of every number in it, if they all have the same.
    v1::NumberFormat element = v1::NUMBER_FORMAT_UNSPECIFIED;
    // Of a struct.
    std::vector<Layout> members;
    // Within its struct.
    std::string_view name;
    uint64_t offset = 0;
  };

  explicit Declarations(std::string_view text);

  const std::vector<Declaration>& all() const { return all_; }
  const Declaration* Find(std::string_view name) const;
  std::string_view Token(Position at) const { return at < tokens_.size() ? tokens_[at] : ""; }
  // Takes the place of that declaration's own value.
  void Override(std::string_view name, int64_t value) { known_[name] = value; }

  // These leave `at` just past what they read. What they cannot work out is kept for status().
  int64_t Evaluate(Position& at, int tightness = 0);
  Layout LayOut(Position& at);
  int64_t Attribute(const Declaration& declaration, std::string_view name, int64_t otherwise);
  const absl::Status& status() const { return status_; }

 private:
  // Reads the attributes and what they are on, but nothing that follows its name.
  Declaration ReadHead(Position& at) const;
  void ReadBody(Position& at, Declaration& declaration) const;
  // Whether the word at `at`, in a function, counts among its `writes`.
  bool MayWrite(Position at) const;
  int64_t EvaluateOperand(Position& at);
  Layout LayOutStruct(const Declaration& declaration);
  Layout LayOutBuiltIn(std::string_view name, Position& at);
  // False once declarations refer to each other too deeply.
  bool Descend();
  void GiveUp(Position at);

  std::vector<std::string_view> tokens_;
  std::vector<Declaration> all_;
  std::map<std::string_view, size_t> by_name_;
  std::map<std::string_view, int64_t> known_;
  int depth_ = 0;
  absl::Status status_;
};

}  // namespace acceld::backend::wgsl
