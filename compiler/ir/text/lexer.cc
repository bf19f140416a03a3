#include "compiler/ir/text/lexer.h"

#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"

namespace whet::parsing {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kNoBreakSpace = "\xC2\xA0";

bool EndsLine(char c) { return c == '\n' || c == '\r'; }

std::string DescribeStray(std::string_view rest) {
  if (rest.starts_with("\xFF\xFE") || rest.starts_with("\xFE\xFF")) {
    return "the file is in UTF-16; save it as UTF-8";
  }
  const auto byte = static_cast<unsigned char>(rest[0]);
  if (byte >= 0x80) return "characters outside ASCII may appear only in comments and quoted names";
  if (!absl::ascii_isgraph(byte)) return absl::StrFormat("unexpected byte 0x%02x", byte);
  return Cat("unexpected character '", rest.substr(0, 1), "'");
}

}  // namespace

Lexer::Lexer(std::string_view text) : rest_(text) {
  if (rest_.starts_with(kByteOrderMark)) rest_.remove_prefix(kByteOrderMark.size());
}

std::string_view Lexer::Take(size_t count) {
  const std::string_view taken = rest_.substr(0, count);
  for (size_t i = 0; i < taken.size(); ++i) {
    if (taken[i] == '\n' || (taken[i] == '\r' && Peek(i + 1) != '\n')) {
      position_ = {.line = position_.line + 1, .column = 1};
    } else if ((taken[i] & 0xC0) != 0x80) {
      ++position_.column;
    }
  }
  rest_.remove_prefix(taken.size());
  return taken;
}

void Lexer::SkipBlanks() {
  while (true) {
    if (absl::ascii_isspace(Peek())) {
      Take(1);
    } else if (rest_.starts_with(kNoBreakSpace)) {
      Take(kNoBreakSpace.size());
    } else if (Peek() == '#') {
      Take(rest_.find_first_of("\r\n"));
    } else {
      return;
    }
  }
}

size_t Lexer::NumberLength() const {
  const auto skip_digits = [this](size_t at) {
    while (absl::ascii_isdigit(Peek(at))) ++at;
    return at;
  };
  size_t length = skip_digits(0);
  if (Peek(length) == '.' && Peek(length + 1) != '.') length = skip_digits(length + 1);
  if (Peek(length) == 'e' || Peek(length) == 'E') {
    const size_t digits = length + (Peek(length + 1) == '-' || Peek(length + 1) == '+' ? 2 : 1);
    if (absl::ascii_isdigit(Peek(digits))) length = skip_digits(digits);
  }
  return length;
}

Token Lexer::Word() {
  const TextPosition start = position_;
  size_t length = 1;
  while (ContinuesName(Peek(length))) ++length;
  const std::string_view word = rest_.substr(0, length);
  if (word == "nan" && Peek(length) == '(') {
    size_t end = length + 1;
    while (absl::ascii_isdigit(Peek(end))) ++end;
    if (Peek(end) == ')') length = end + 1;
  }
  const bool number = word == "inf" || word == "nan";
  return {number ? Token::Kind::kNumber : Token::Kind::kName, std::string(Take(length)), start};
}

Token Lexer::QuotedName() {
  Token token{Token::Kind::kQuotedName, "", position_};
  Take(1);
  while (Peek() != '"') {
    if (rest_.empty() || EndsLine(Peek())) {
      return {Token::Kind::kError, "this quote is not closed on its line", token.position};
    }
    if (Peek() != '\\') {
      token.text += Take(1);
    } else if (Peek(1) == '\\' || Peek(1) == '"') {
      token.text += Take(2)[1];
    } else if (Peek(1) == 'x' && absl::ascii_isxdigit(Peek(2)) && absl::ascii_isxdigit(Peek(3))) {
      const std::string_view digits = Take(4).substr(2);
      int byte = 0;
      std::from_chars(digits.data(), digits.data() + digits.size(), byte, 16);
      token.text += static_cast<char>(byte);
    } else {
      return {Token::Kind::kError, R"(the escapes are \", \\ and \xHH)", position_};
    }
  }
  Take(1);
  return token;
}

Token Lexer::Next() {
  SkipBlanks();
  const TextPosition start = position_;
  if (rest_.empty()) return {Token::Kind::kEnd, "", start};
  if (StartsName(Peek())) return Word();
  if (Peek() == '"') return QuotedName();
  if (absl::ascii_isdigit(Peek()) || (Peek() == '.' && absl::ascii_isdigit(Peek(1)))) {
    std::string number(Take(NumberLength()));
    if (!ContinuesName(Peek())) return {Token::Kind::kNumber, std::move(number), start};
    return {Token::Kind::kError, "a number takes no suffix, and a product needs '*'", start};
  }
  for (const std::string_view pair : {"..", "<=", ">=", "==", "!=", "&&", "||"}) {
    if (rest_.starts_with(pair)) return {Token::Kind::kPunctuation, std::string(Take(2)), start};
  }
  if (std::string_view("()[],:;=<>+-*/%!").find(Peek()) != std::string_view::npos) {
    return {Token::Kind::kPunctuation, std::string(Take(1)), start};
  }
  return {Token::Kind::kError, DescribeStray(rest_), start};
}

}  // namespace whet::parsing
