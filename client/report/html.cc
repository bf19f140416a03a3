#include "client/report/html.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "proto/status.h"

namespace whet {

Html::Html(const std::string& text) {
  using Json = nlohmann::ordered_json;
  for (const char c : text) {
    const bool control = absl::ascii_iscntrl(c) && c != '\n';
    markup_ += control ? std::string_view("\uFFFD") : std::string_view(&c, 1);
  }
  if (!std::ranges::all_of(markup_, absl::ascii_isascii)) {
    const std::string quoted = Json(markup_).dump(-1, ' ', false, Json::error_handler_t::replace);
    markup_ = Json::parse(quoted).get<std::string>();
  }
  absl::StrReplaceAll({{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}}, &markup_);
}

Html::Html(std::initializer_list<Html> parts) {
  for (const Html& part : parts) *this += part;
}

Html Html::Trusted(std::string_view markup) {
  Html html;
  html.markup_ = markup;
  return html;
}

Html& Html::operator+=(const Html& more) {
  markup_ += more.markup_;
  return *this;
}

Html Tag(const char* selector, const Html& contents, const std::string& style) {
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(selector, absl::MaxSplits('.', 1));
  const auto attribute = [](const char* name, const std::string& value) {
    return value.empty() ? "" : Cat(" ", name, "=\"", Html(value).markup(), "\"");
  };
  return Html::Trusted(
      Cat("<", parts.first, attribute("class", absl::StrReplaceAll(parts.second, {{".", " "}})),
          attribute("style", style), ">", contents.markup(), "</", parts.first, ">"));
}

}  // namespace whet
