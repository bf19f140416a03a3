#include "compiler/schedule/target_list.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "compiler/runtime/cpu.h"
#include "proto/status.h"

namespace whet {
namespace {

absl::StatusOr<std::vector<std::string>> SplitTargets(const std::string& list) {
  std::vector<std::string> texts;
  for (absl::string_view part : absl::StrSplit(list, ',')) {
    part = absl::StripAsciiWhitespace(part);
    if (part.empty()) {
      return BadInput("--target '", list.substr(0, 200),
                      "' has an empty part; give host, or a list such as x86-64-v3,x86-64-v4");
    }
    if (texts.empty() || !absl::StrContains(part, '=')) {
      texts.emplace_back(part);
    } else {
      texts.back() += Cat(",", part);
    }
  }
  return texts;
}

}  // namespace

absl::StatusOr<std::vector<ListedTarget>> ParseTargetList(std::string_view list, int threads) {
  WHET_ASSIGN_OR_RETURN(const std::vector<std::string> texts, SplitTargets(std::string(list)));
  std::vector<ListedTarget> listed;
  for (const std::string& text : texts) {
    WHET_ASSIGN_OR_RETURN(Target target, ParseTarget(text));
    if (threads != 0) target.threads = threads;
    if (!listed.empty() && target.architecture != listed.front().target.architecture) {
      return BadInput("--target mixes architectures, with ", listed.front().text, " and ", text,
                      ". A library is for one, so compile one for each");
    }
    listed.push_back({text, std::move(target)});
  }
  std::ranges::sort(listed, {}, [](const ListedTarget& each) {
    const Target& target = each.target;
    return std::tuple(~FeatureBits(target), target.cpu, target.ToString(), each.text);
  });
  listed.erase(std::ranges::unique(listed, {}, &ListedTarget::target).begin(), listed.end());
  if (std::ssize(listed) > kMostTargets) {
    return BadInput("--target lists ", listed.size(), " targets, and the most is ", kMostTargets);
  }
  return listed;
}

uint64_t FeatureBits(const Target& target) {
  uint64_t bits = 0;
  for (int feature = 0; feature < kWhetFeatureCount; ++feature) {
    if (target.Has(WhetFeatureName(feature))) bits |= uint64_t{1} << feature;
  }
  return bits;
}

}  // namespace whet
