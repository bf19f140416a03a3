#include "client/provider/report.h"

#include <algorithm>
#include <set>

#include "client/provider/graph.h"

namespace whet::provider {
namespace {

constexpr size_t kMostReasons = 4;
constexpr size_t kMostOperators = 5;

struct Group {
  std::string reason;
  std::set<std::string> operators;
};

std::string Describe(const Group& group) {
  std::string text;
  size_t named = 0;
  for (const std::string& name : group.operators) {
    if (named++ == kMostOperators) {
      text += " and others";
      break;
    }
    text += (text.empty() ? "" : ", ") + name;
  }
  return text + " (" + group.reason.substr(0, group.reason.find('\n')) + ")";
}

}  // namespace

void Report::Add(const std::vector<LeftNode>& left) {
  for (const auto& [node, given] : left) {
    std::string& reason = reasons_[OutputNames(node)];
    if (!given.empty()) reason = given;
    if (reason.empty() || ProviderOf(node) == kName) continue;
    round_.emplace_back(node.GetOperatorType(), reason);
  }
}

void Report::EndRound() {
  const size_t count = round_.size();
  std::vector<Group> groups;
  for (const auto& [name, reason] : std::exchange(round_, {})) {
    auto group = std::ranges::find(groups, reason, &Group::reason);
    if (group == groups.end()) group = groups.insert(group, {reason});
    group->operators.insert(name);
  }
  sentence_.clear();
  if (count == 0) return;
  sentence_ = count == 1 ? "1 node stays" : std::to_string(count) + " nodes stay";
  sentence_ += " with ONNX Runtime: ";
  for (size_t i = 0; i < std::min(groups.size(), kMostReasons); ++i) {
    sentence_ += (i == 0 ? "" : "; ") + Describe(groups[i]);
  }
  if (groups.size() > kMostReasons) sentence_ += "; and more";
}

}  // namespace whet::provider
