// HTML that is safe by construction: a string that is put into it is text, whatever it holds.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace whet {

class Html {
 public:
  Html() = default;
  // Control characters and bytes that are not UTF-8 become U+FFFD.
  Html(const std::string& text);                       // NOLINT(google-explicit-constructor)
  Html(const char* text) : Html(std::string(text)) {}  // NOLINT(google-explicit-constructor)
  Html(std::initializer_list<Html> parts);

  // For markup that is written in Whet's own source.
  static Html Trusted(std::string_view markup);

  Html& operator+=(const Html& more);
  const std::string& markup() const { return markup_; }

 private:
  std::string markup_;
};

// `selector` is a tag and its classes, as in "td.number.wide". `style` is left out if empty.
Html Tag(const char* selector, const Html& contents = {}, const std::string& style = "");

}  // namespace whet
