// Cuts the text form into tokens.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "compiler/ir/names.h"
#include "proto/status.h"

namespace whet {

// Both count from 1. Columns count characters, not bytes.
struct TextPosition {
  int line = 1;
  int column = 1;
};

template <typename... Parts>
absl::Status ErrorAt(TextPosition position, const Parts&... parts) {
  return BadInput(position.line, ":", position.column, ": ", parts...);
}

namespace parsing {

struct Token {
  // `inf` and `nan` are numbers. The text of a quoted name has its escapes undone, and the text of
  // an error is its message.
  enum class Kind : uint8_t { kEnd, kError, kName, kQuotedName, kNumber, kPunctuation };

  Kind kind = Kind::kEnd;
  std::string text;
  TextPosition position;

  // Whether this is the given keyword or punctuation.
  bool Is(std::string_view spelling) const {
    return (kind == Kind::kName || kind == Kind::kPunctuation) && text == spelling;
  }
  bool is_name() const { return kind == Kind::kName || kind == Kind::kQuotedName; }
};

// Cheap to copy, which is how to look ahead. The text must outlive it.
class Lexer {
 public:
  explicit Lexer(std::string_view text);

  Token Next();

 private:
  char Peek(size_t ahead = 0) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }
  std::string_view Take(size_t count);
  void SkipBlanks();
  size_t NumberLength() const;
  Token Word();
  Token QuotedName();

  std::string_view rest_;
  TextPosition position_;
};

}  // namespace parsing
}  // namespace whet
