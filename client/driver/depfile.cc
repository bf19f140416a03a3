// Make gives a meaning to many characters, and has no one way to quote them. Ninja undoes only the
// escapes of space, #, $ and colon, so any other is used only where Make cannot do without it.

#include "client/driver/depfile.h"

#include <glob.h>

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "client/driver/files.h"
#include "compiler/artifact/draft_file.h"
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

// A wildcard may match some other files too, which at worst causes a needless build.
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

// Absolute paths. A missing file is left out, or the library would always be out of date.
std::vector<std::string> FilesRead(const PreparedModel& prepared, const Store& store) {
  std::vector<std::string> files = prepared.model.data_files;
  files.insert(files.begin(), prepared.options.model_path);
  std::error_code ignored;
  if (std::filesystem::exists(store.db, ignored)) files.push_back(store.db);
  if (const std::string log = store.db + "-wal";
      std::filesystem::exists(log, ignored) && !std::filesystem::is_empty(log, ignored)) {
    files.push_back(log);
  }
  for (std::string& file : files) file = std::filesystem::absolute(file, ignored);
  return files;
}

}  // namespace

absl::Status WriteDepfile(const std::string& path, const std::string& target,
                          const PreparedModel& prepared, const Store& store) {
  WHET_RETURN_IF_ERROR(CheckNotDatabase(path, store));
  WHET_RETURN_IF_ERROR(
      CheckNotModelFile(path, prepared.options.model_path, prepared.model.data_files));
  if (NeedsWildcards(target) && absl::StrContains(target, '%')) {
    return BadInput("--depfile: Make has no way to name ", target, "; leave the % out of it");
  }
  std::vector<std::string> prerequisites = FilesRead(prepared, store);
  LeadWithoutEquals(prerequisites);
  std::string rule = SpelledForMake(target, /*is_target=*/true) + ":";
  for (const std::string& file : prerequisites) {
    rule += " " + SpelledForMake(file, /*is_target=*/false);
  }
  return WriteWholeFile(path, rule + "\n");
}

}  // namespace whet
