#include "database/planning/find_schedules.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "compiler/graph/describe.h"
#include "compiler/graph/planning/near_match.h"
#include "compiler/graph/planning/plan.h"
#include "compiler/ir/text/text.h"
#include "compiler/ir/verify.h"
#include "database/planning/stored.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr int kMostFindQueries = 10'000;
// A key is made for some range of each symbol, but a query gives none. This one is assumed.
constexpr int64_t kUsualHighest = 512;

using Answers = std::vector<v1::Answer>;

std::vector<Record> GeneratedRecords(const v1::LookupResponse& response) {
  std::vector<Record> records = UsableRecords(response.records());
  std::erase_if(records, [](const Record& record) { return !record.schedule.IsGenerated(); });
  return records;
}

// Those of the step's sizes that `sizes` is enough to give.
Sizes KnownSizes(const Step& step, const Sizes& sizes) {
  Sizes known;
  for (const auto& [name, extent] : step.sizes) {
    std::set<std::string> symbols;
    extent.CollectSymbols(symbols);
    if (std::ranges::all_of(symbols, [&](const auto& symbol) { return sizes.contains(symbol); })) {
      known[name] = extent.Evaluate(sizes);
    }
  }
  return known;
}

bool IsExact(const v1::Answer& answer) { return answer.match() == v1::Answer::EXACT; }

// 2 if all are exact, 1 if some have a record of their own workload, and otherwise 0.
int Closeness(const Answers& answers) {
  if (std::ranges::all_of(answers, IsExact)) return 2;
  return std::ranges::any_of(answers, [](auto& a) { return a.record().key() == a.key(); }) ? 1 : 0;
}

class Finder {
 public:
  Finder(const v1::FindRequest::Query& query, Target target, const RecordSource& source)
      : query_(query), asked_(std::move(target)), source_(source) {}

  // A stored key is looked up as it is: partitioning it again might choose other layouts. Other
  // text is read as with `--dim M=16` and, if that was not tuned, as with `--dim M=1..512`.
  absl::StatusOr<Answers> Find() {
    WHET_ASSIGN_OR_RETURN(const Program program, ParseProgram(query_.workload()));
    if (program.outputs.empty()) return BadInput("the text has no `output` statement");
    const Sizes sizes(query_.sizes().begin(), query_.sizes().end());
    const std::set<std::string> symbols = Symbols(program);
    for (const auto& [name, size] : sizes) {
      if (!symbols.contains(name)) return BadInput("the text has no symbol '", name, "'");
    }
    if (!std::ranges::all_of(sizes,
                             [](auto& s) { return s.second >= 0 && s.second <= INT32_MAX; })) {
      return BadInput("a size must be from 0 to ", INT32_MAX);
    }

    Workload as_key{.program = program, .key = ToString(program)};
    WHET_RETURN_IF_ERROR(Fetch(as_key.key, asked_));
    if (const auto own = std::ranges::find(records_, as_key.key, &Record::key);
        own != records_.end()) {
      as_key.family = own->family;
      return AnswerWorkload(as_key, sizes);
    }
    if (sizes.size() < symbols.size()) return AnswerVarying(program, sizes);
    WHET_ASSIGN_OR_RETURN(Answers fixed, AnswerGraph(Specialize(program, sizes), {}, {}));
    if (sizes.empty() || Closeness(fixed) == 2) return fixed;
    absl::StatusOr<Answers> varying = AnswerVarying(program, sizes);
    if (absl::IsInvalidArgument(varying.status())) return fixed;
    return !varying.ok() || Closeness(*varying) > Closeness(fixed) ? varying : fixed;
  }

 private:
  absl::StatusOr<Answers> AnswerVarying(const Program& program, const Sizes& sizes) {
    std::set<std::string> of_constants;
    for (const Operand& operand : program.operands) {
      if (!operand.constant) continue;
      for (const Extent& extent : operand.tensor.shape) extent.CollectSymbols(of_constants);
    }
    Sizes bound;
    Dimensions dimensions;
    for (const std::string& symbol : Symbols(program)) {
      const auto size = sizes.find(symbol);
      if (!of_constants.contains(symbol)) {
        dimensions[symbol].range = {
            1, std::max(kUsualHighest, size == sizes.end() ? 0 : size->second)};
      } else if (size == sizes.end()) {
        return BadInput("give a size for ", symbol, ", which is in the shape of a constant");
      } else {
        bound.insert(*size);
      }
    }
    return AnswerGraph(Specialize(program, bound), dimensions, sizes);
  }

  absl::StatusOr<Answers> AnswerGraph(const Program& graph, const Dimensions& dimensions,
                                      const Sizes& sizes) {
    WHET_ASSIGN_OR_RETURN(const Partition partition, PartitionGraph(graph, dimensions));
    Answers answers;
    std::set<std::pair<int, Sizes>> answered;
    for (const Step& step : partition.steps) {
      const Sizes known = KnownSizes(step, sizes);
      if (!answered.emplace(step.workload, known).second) continue;
      WHET_ASSIGN_OR_RETURN(Answers more,
                            AnswerWorkload(partition.workloads[step.workload], known));
      std::ranges::move(more, std::back_inserter(answers));
    }
    return answers;
  }

  // One answer, or if `known` lacks some sizes, one for each record that has the rest.
  absl::StatusOr<Answers> AnswerWorkload(const Workload& workload, const Sizes& known) {
    WHET_RETURN_IF_ERROR(Fetch(workload.key, asked_));
    const Target target = query_.target().empty() ? LikeliestTarget(workload, known) : asked_;
    WHET_RETURN_IF_ERROR(Fetch(workload.key, target));
    const std::string target_text = target.ToString();
    const std::set<std::string> symbols = Symbols(workload.program);
    std::set<Sizes> points;
    for (const Record& record : records_) {
      if (Fits(record, workload, known) && record.target == target_text &&
          std::ranges::equal(symbols, record.sizes, {}, {}, &Sizes::value_type::first)) {
        points.insert(record.sizes);
      }
    }
    if (!points.empty()) {
      WHET_ASSIGN_OR_RETURN(Answers answers, AnswerPoints(workload, points, target));
      if (std::ranges::all_of(answers, IsExact)) return answers;
    } else if (known.size() == symbols.size()) {
      points.insert(known);
    } else {
      return BadInput("give a size for each symbol: there is no record to list");
    }
    // Only a miss needs the family, which is most of what there is to read.
    WHET_RETURN_IF_ERROR(Fetch(workload.key, target, workload.family));
    return AnswerPoints(workload, points, target);
  }

  absl::StatusOr<Answers> AnswerPoints(const Workload& workload, const std::set<Sizes>& points,
                                       const Target& target) const {
    Answers answers;
    for (const Sizes& sizes : points) {
      WHET_ASSIGN_OR_RETURN(answers.emplace_back(), AnswerPoint(workload, sizes, target));
    }
    return answers;
  }

  static bool Fits(const Record& record, const Workload& workload, const Sizes& known) {
    return record.key == workload.key && std::ranges::includes(record.sizes, known);
  }

  // Of the targets with a record of the workload: this machine, its other thread counts, or any.
  Target LikeliestTarget(const Workload& workload, const Sizes& known) const {
    std::pair<int, Target> best = {3, asked_};
    for (const Record& record : records_) {
      if (!Fits(record, workload, known)) continue;
      const absl::StatusOr<Target> target = ParseTarget(record.target);
      if (!target.ok() || (query_.threads() != 0 && target->threads != query_.threads())) continue;
      const int rank = *target == asked_ ? 0 : *target == HostTarget(target->threads) ? 1 : 2;
      if (rank < best.first) best = {rank, *target};
    }
    return best.second;
  }

  absl::StatusOr<v1::Answer> AnswerPoint(const Workload& workload, const Sizes& sizes,
                                         const Target& target) const {
    Partition alone{.workloads = {workload}, .steps = {Step()}};
    Dimensions dimensions;
    SymbolRanges ranges;
    for (const auto& [name, size] : sizes) {
      alone.steps[0].sizes[name] = Index::Symbol(name);
      dimensions[name].range = ranges[name] = {size, size};
    }
    WHET_RETURN_IF_ERROR(Verify(workload.program, ranges));
    const WorkloadPlan plan = MakePlan(alone, dimensions, target, records_).workloads[0];
    const PlannedPoint& point = plan.points[0];

    v1::Answer answer;
    answer.set_key(workload.key);
    answer.set_label(LabelOf(workload.program));
    answer.mutable_sizes()->insert(sizes.begin(), sizes.end());
    answer.set_target(target.ToString());
    answer.set_match(plan.match == Match::kExact  ? v1::Answer::EXACT
                     : plan.match == Match::kNear ? v1::Answer::NEAR
                                                  : v1::Answer::DEFAULT);
    answer.set_difference(plan.difference);
    answer.set_schedule(plan.variants[point.variant].schedule.ToString());
    answer.set_weight_layout(plan.weight_layout);
    answer.set_stale(plan.stale);
    if (plan.match == Match::kDefault) return answer;
    const int64_t trial =
        point.record ? point.record->trial : NearestTrial(workload, sizes, target);
    const auto stored = std::ranges::find(found_.records(), trial, &v1::Record::trial);
    if (stored != found_.records().end()) *answer.mutable_record() = *stored;
    return answer;
  }

  int64_t NearestTrial(const Workload& workload, const Sizes& sizes, const Target& target) const {
    std::vector<const Record*> cheapest;
    for (const Record& record : records_) cheapest.push_back(&record);
    std::ranges::sort(cheapest, {},
                      [](const Record* r) { return std::pair(r->cost_us, r->trial); });
    const std::vector<const Record*> nearest = NearMatches(target).Rank(workload, sizes, cheapest);
    return nearest.empty() ? 0 : nearest[0]->trial;
  }

  absl::Status Fetch(const std::string& key, const Target& target, const std::string& family = "") {
    if (fetched_ == std::tie(key, target, family)) return absl::OkStatus();
    v1::LookupRequest request;
    request.set_key_version(kKeyVersion);
    request.set_target(target.ToString());
    v1::LookupRequest::Query& query = *request.add_queries();
    query.set_key(key);
    query.set_family(family);
    WHET_ASSIGN_OR_RETURN(found_, source_(request));
    records_ = GeneratedRecords(found_);
    fetched_ = {key, target, family};
    return absl::OkStatus();
  }

  const v1::FindRequest::Query& query_;
  const Target asked_;
  const RecordSource& source_;
  // From the latest Fetch.
  std::tuple<std::string, Target, std::string> fetched_;
  v1::LookupResponse found_;
  std::vector<Record> records_;
};

absl::StatusOr<Answers> AnswerQuery(const v1::FindRequest::Query& query,
                                    const RecordSource& records) {
  WHET_ASSIGN_OR_RETURN(Target target, ParseTarget(query.target().empty() ? "host" : query.target(),
                                                   query.threads() == 0 ? 1 : query.threads()));
  if (query.threads() != 0) target.threads = query.threads();
  WHET_RETURN_IF_ERROR(ParseTarget(target.ToString()).status());
  return Finder(query, std::move(target), records).Find();
}

}  // namespace

absl::StatusOr<v1::FindResponse> FindSchedules(const v1::FindRequest& request,
                                               const RecordSource& records) {
  if (request.queries_size() > kMostFindQueries) {
    return BadInput("a batch may have up to ", kMostFindQueries, " queries");
  }
  v1::FindResponse response;
  for (int i = 0; i < request.queries_size(); ++i) {
    absl::StatusOr<Answers> answers = AnswerQuery(request.queries(i), records);
    WHET_RETURN_IF_ERROR(Annotate(answers.status(), Cat("query ", i)));
    for (v1::Answer& answer : *answers) {
      answer.set_query(i);
      *response.add_answers() = std::move(answer);
    }
  }
  return response;
}

}  // namespace whet
