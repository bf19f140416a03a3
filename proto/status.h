// Error handling shared by every layer. Bad input is a Status; our own bug is a WHET_CHECK that no
// request can reach.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace whet {
namespace internal {

// Debian's Abseil has a string_view of its own, which the standard one does not convert to.
inline absl::string_view Piece(std::string_view text) { return {text.data(), text.size()}; }
template <typename T>
  requires(!std::is_convertible_v<const T&, std::string_view>)
const T& Piece(const T& value) {
  return value;
}

[[noreturn]] inline void CheckFailed(const char* file, int line, const char* condition,
                                     const std::string& detail) {
  std::fprintf(stderr, "whet: internal error at %s:%d: %s %s\n", file, line, condition,
               detail.c_str());
  std::abort();
}

}  // namespace internal

// absl::StrCat that also takes std::string_view.
template <typename... Parts>
std::string Cat(const Parts&... parts) {
  return absl::StrCat(internal::Piece(parts)...);
}

// The user's input is at fault. The message names the cause and, if there is one, the way out.
template <typename... Parts>
absl::Status BadInput(const Parts&... parts) {
  return absl::InvalidArgumentError(Cat(parts...));
}

// Puts "`context`: " before the message of a failure.
inline absl::Status Annotate(const absl::Status& status, std::string_view context) {
  return status.ok() ? status : absl::Status(status.code(), Cat(context, ": ", status.message()));
}

}  // namespace whet

#define WHET_CHECK(condition, ...) \
  ((condition)                     \
       ? static_cast<void>(0)      \
       : ::whet::internal::CheckFailed(__FILE__, __LINE__, #condition, ::whet::Cat(__VA_ARGS__)))

#define WHET_RETURN_IF_ERROR(expression)                                                  \
  do {                                                                                    \
    if (::absl::Status whet_status = (expression); !whet_status.ok()) return whet_status; \
  } while (false)

#define WHET_JOIN_TOKENS(a, b) a##b
#define WHET_JOIN(a, b) WHET_JOIN_TOKENS(a, b)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define WHET_ASSIGN_OR_RETURN_AS(result, target, ...) \
  auto result = (__VA_ARGS__);                        \
  if (!result.ok()) return result.status();           \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define WHET_ASSIGN_OR_RETURN(target, ...) \
  WHET_ASSIGN_OR_RETURN_AS(WHET_JOIN(whet_result_, __COUNTER__), target, __VA_ARGS__)
