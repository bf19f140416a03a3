// Make gives a meaning to many characters, and has no one way to quote them. Ninja undoes only the
// escapes of space, #, $ and colon, so any other is used only where Make cannot do without it.

#include "client/cli/depfile.h"

#include <glob.h>

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "proto/status.h"

namespace whet {
namespace {

bool MatchesAsPattern(const std::string& path) {
  glob_t found{};
  const bool matches = glob(path.c_str(), GLOB_NOSORT, nullptr, &found) == 0;
  globfree(&found);
  return matches;
}

// Whether Make would take the name for a pattern, or has no escape for one of its characters. A
// pattern that matches nothing stays as it is, so brackets alone seldom count.
bool NeedsWildcards(const std::string& path) {
  const auto quotes = [](char a, char b) { return a == '\\' && !absl::ascii_isalnum(b); };
  return path.find_first_of("\t\n*?") != std::string::npos || path.ends_with('\\') ||
         std::ranges::adjacent_find(path, quotes) != path.end() ||
         (absl::StrContains(path, '[') && MatchesAsPattern(path));
}

// A wildcard may match some other files too, which can only cause a build too many.
std::string SpelledForMake(const std::string& path, bool is_target) {
  const bool wildcards = NeedsWildcards(path);
  std::string text;
  for (const char c : path) {
    if (wildcards && absl::StrContains("\t\n*[\\", c)) {
      text += '?';
    } else if (c == '$') {
      text += "$$";
    } else if (c == ';') {
      text += "$(strip \\;)";  // Make looks for a recipe both before and after it expands the line.
    } else if (c == '=' && is_target) {
      text += "$(strip =)";
    } else {
      if (absl::StrContains(is_target ? " #:%" : " #:|", c)) text += '\\';
      text += c;
    }
  }
  return text;
}

// An = in the first prerequisite would make the line an assignment, and its escape is Make's alone.
// So another file goes first: if need be this program, on which the target depends too.
void LeadWithoutEquals(std::vector<std::string>& prerequisites) {
  const auto can_lead = [](const std::string& path) { return !absl::StrContains(path, '='); };
  if (std::ranges::stable_partition(prerequisites, can_lead).begin() != prerequisites.begin()) {
    return;
  }
  std::error_code error;
  const std::string program = std::filesystem::read_symlink("/proc/self/exe", error);
  prerequisites.insert(prerequisites.begin(), !error && can_lead(program) ? program : "/dev/null");
}

}  // namespace

absl::StatusOr<std::string> DependencyRule(const std::string& target,
                                           std::vector<std::string> prerequisites) {
  if (NeedsWildcards(target) && absl::StrContains(target, '%')) {
    return BadInput("--depfile: Make has no way to name ", target, "; leave the % out of it");
  }
  LeadWithoutEquals(prerequisites);
  std::string rule = SpelledForMake(target, /*is_target=*/true) + ":";
  for (const std::string& path : prerequisites) {
    rule += " " + SpelledForMake(path, /*is_target=*/false);
  }
  return rule + "\n";
}

}  // namespace whet
