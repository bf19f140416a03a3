// The text of a schedule, as in
//
//   llvm direct | inside vector=2x16 registers=1,7,2 ... | own vector=2x16 registers=1,6,4 ...
//
// A choice that has its default value is left out, so choices can be added without changing the
// text of stored schedules.
#include "compiler/schedule/schedule.h"

#include <algorithm>
#include <array>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "compiler/schedule/device.h"
#include "proto/status.h"

namespace whet {
namespace {

template <typename T>
struct Field {
  const char* name;
  T StageSchedule::* member;
};

constexpr std::array kPlacementNames = {"own", "inside", "inline"};
constexpr std::array<Field<std::vector<int>>, 4> kListFields = {{
    {"registers", &StageSchedule::registers},
    {"tile", &StageSchedule::tile},
    {"tile_order", &StageSchedule::tile_order},
    {"order", &StageSchedule::order},
}};
constexpr std::array<Field<int>, 4> kNumberFields = {{
    {"block", &StageSchedule::block},
    {"unroll", &StageSchedule::unroll},
    {"window", &StageSchedule::window},
    {"prefetch", &StageSchedule::prefetch},
}};
constexpr size_t kLongestScheduleText = 1 << 16;

std::string StageText(const StageSchedule& stage) {
  const StageSchedule plain;
  std::string text = kPlacementNames[static_cast<size_t>(stage.placement)];
  if (stage.vector_axis != plain.vector_axis || stage.lanes != plain.lanes) {
    text += Cat(" vector=", stage.vector_axis, "x", stage.lanes);
  }
  for (const auto& [name, member] : kListFields) {
    if (!(stage.*member).empty()) text += Cat(" ", name, "=", absl::StrJoin(stage.*member, ","));
  }
  for (const auto& [name, member] : kNumberFields) {
    if (stage.*member != plain.*member) text += Cat(" ", name, "=", stage.*member);
  }
  return stage.pack ? text + " pack" : text;
}

bool ParseNumbers(const std::string& text, char separator, std::vector<int>& numbers) {
  numbers.clear();
  for (const absl::string_view part : absl::StrSplit(text, separator)) {
    if (!absl::SimpleAtoi(part, &numbers.emplace_back())) return false;
  }
  return true;
}

bool ParseChoice(const std::string& word, StageSchedule& stage) {
  if (word == "pack") return stage.pack = true;
  const std::pair<std::string, std::string> choice = absl::StrSplit(word, absl::MaxSplits('=', 1));
  const auto& [key, value] = choice;
  if (key == "vector") {
    std::vector<int> numbers;
    if (!ParseNumbers(value, 'x', numbers) || numbers.size() != 2) return false;
    stage.vector_axis = numbers[0];
    stage.lanes = numbers[1];
    return true;
  }
  for (const auto& [name, member] : kListFields) {
    if (key == name) return ParseNumbers(value, ',', stage.*member);
  }
  for (const auto& [name, member] : kNumberFields) {
    if (key == name) return absl::SimpleAtoi(value, &(stage.*member));
  }
  return false;
}

std::vector<std::string> Words(const std::string& text) {
  return absl::StrSplit(text, ' ', absl::SkipEmpty());
}

absl::StatusOr<StageSchedule> ParseStageSchedule(const std::string& text) {
  const std::vector<std::string> words = Words(text);
  const auto* placement = std::ranges::find(kPlacementNames, words.empty() ? "" : words[0]);
  if (placement == kPlacementNames.end()) {
    return BadInput("each stage of a schedule starts with own, inside or inline");
  }
  StageSchedule stage{.placement = static_cast<Placement>(placement - kPlacementNames.begin())};
  for (size_t i = 1; i < words.size(); ++i) {
    if (!ParseChoice(words[i], stage)) return BadInput("'", words[i], "' is no schedule choice");
  }
  return stage;
}

}  // namespace

std::string Schedule::ToString() const {
  std::string text = Cat(backend, " ", implementation);
  for (const auto& [name, value] : choices) text += Cat(" ", name, "=", value);
  for (const StageSchedule& stage : stages) text += Cat(" | ", StageText(stage));
  return text;
}

absl::StatusOr<Schedule> ParseSchedule(std::string_view text) {
  if (text.size() > kLongestScheduleText) return BadInput("the schedule is too long");
  const std::vector<std::string> parts = absl::StrSplit(std::string(text), '|');
  const std::vector<std::string> head = Words(parts.empty() ? "" : parts[0]);
  if (head.size() < 2 || (head.size() > 2 && !IsDeviceBackend(head[0]))) {
    return BadInput("a schedule starts with a backend and an implementation");
  }
  Schedule schedule{head[0], head[1]};
  for (size_t i = 2; i < head.size(); ++i) {
    const std::pair<std::string, std::string> choice =
        absl::StrSplit(head[i], absl::MaxSplits('=', 1));
    if (!absl::SimpleAtoi(choice.second, &schedule.choices[choice.first])) {
      return BadInput("'", head[i], "' is no schedule choice");
    }
  }
  for (size_t i = 1; i < parts.size(); ++i) {
    WHET_ASSIGN_OR_RETURN(StageSchedule stage, ParseStageSchedule(parts[i]));
    schedule.stages.push_back(std::move(stage));
  }
  return schedule;
}

}  // namespace whet
