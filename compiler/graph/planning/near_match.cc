#include "compiler/graph/planning/near_match.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_join.h"
#include "compiler/graph/describe.h"
#include "compiler/ir/text/text.h"
#include "proto/status.h"

namespace whet {
namespace {

// What each difference counts for, where a factor of two in size counts for 1.
constexpr double kOtherKeyPenalty = 1.5;
constexpr double kOtherThreadsPenalty = 1;
constexpr double kOtherCpuPenalty = 1;
constexpr double kOtherRegistersPenalty = 8;

Target WithThreads(Target target, int threads) {
  target.threads = threads;
  return target;
}

double TargetDistance(const Target& a, const Target& b) {
  double distance = a.threads != b.threads ? kOtherThreadsPenalty : 0;
  if (WithThreads(a, b.threads) != b) distance += kOtherCpuPenalty;
  if (a.vector_bytes() != b.vector_bytes()) distance += kOtherRegistersPenalty;
  return distance;
}

std::string LabelAt(const Program& workload, const Sizes& sizes) {
  return LabelOf(Specialize(workload, sizes));
}

// Fills in a missing entry of `cache` with what `parse` makes of its key.
template <typename T, typename Parse>
const T* Parsed(std::map<std::string, std::optional<T>>& cache, const std::string& text,
                const Parse& parse) {
  const auto [entry, is_new] = cache.try_emplace(text);
  std::optional<T>& slot = entry->second;
  if (is_new) {
    if (absl::StatusOr<T> parsed = parse(text); parsed.ok()) slot = *std::move(parsed);
  }
  return slot ? &*slot : nullptr;
}

}  // namespace

NearMatches::NearMatches(const Target& target) : target_(target) {
  targets_.emplace(target.ToString(), target);
}

std::optional<NearMatches::Origin> NearMatches::OriginOf(const Record& record) {
  const Program* workload = Parsed(workloads_, record.key, ParseProgram);
  const Target* target =
      Parsed(targets_, record.target, [](const std::string& text) { return ParseTarget(text); });
  if (workload == nullptr || target == nullptr || workload->stages.empty() ||
      !std::ranges::equal(Symbols(*workload), record.sizes, {}, {}, &Sizes::value_type::first)) {
    return std::nullopt;
  }
  return Origin{workload, target};
}

std::vector<const Record*> NearMatches::Rank(const Workload& workload, const Sizes& sizes,
                                             std::span<const Record* const> records) {
  const auto log_work = [](const Program& program, const Sizes& at) {
    return std::log2(1 + std::max(CountOperations(program, at), 0.0));
  };
  const double wanted = log_work(workload.program, sizes);
  std::vector<std::pair<double, const Record*>> ranked;
  for (const Record* record : records) {
    const std::optional<Origin> origin = OriginOf(*record);
    if (!origin) continue;
    ranked.emplace_back(std::abs(log_work(*origin->workload, record->sizes) - wanted) +
                            TargetDistance(*origin->target, target_) +
                            (record->key == workload.key ? 0 : kOtherKeyPenalty),
                        record);
  }
  std::ranges::stable_sort(ranked, {}, [](const auto& entry) { return entry.first; });
  std::vector<const Record*> nearest;
  for (const auto& [distance, record] : ranked) nearest.push_back(record);
  return nearest;
}

std::string NearMatches::Difference(const Workload& workload, const Sizes& sizes,
                                    const Record& record) {
  const std::optional<Origin> origin = OriginOf(record);
  WHET_CHECK(origin, "a record that was not ranked");
  const Target& other = *origin->target;
  std::vector<std::string> parts;
  if (other.threads != target_.threads) {
    parts.push_back(
        Cat(other.threads, other.threads == 1 ? " thread" : " threads", ", not ", target_.threads));
  }
  if (WithThreads(other, target_.threads) != target_) {
    parts.push_back(Cat("another target (", record.target, ")"));
  }
  if (record.key != workload.key || record.sizes != sizes) {
    const std::string theirs = LabelAt(*origin->workload, record.sizes);
    const std::string ours = LabelAt(workload.program, sizes);
    if (theirs != ours) {
      parts.push_back(Cat("another shape (", theirs, ", not ", ours, ")"));
    } else if (record.sizes.size() != sizes.size()) {
      parts.emplace_back("this shape with other dimensions fixed or varying");
    } else {
      parts.emplace_back(record.key == workload.key ? "another shape"
                                                    : "another stride, epilogue or layout");
    }
  }
  if (parts.empty()) return "the record's schedule is one that this version cannot compile";
  return Cat("the nearest record is for ", absl::StrJoin(parts, ", and for "));
}

}  // namespace whet
