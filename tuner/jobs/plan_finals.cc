#include "tuner/jobs/plan_finals.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "compiler/graph/planning/dispatch.h"
#include "compiler/schedule/device.h"
#include "proto/status.h"
#include "tuner/jobs/point_samples.h"

namespace whet {
namespace {

constexpr int kMostRounds = 2;
constexpr size_t kMostFinalists = 6;
constexpr size_t kMostSteps = 5000;
// A cover whose parts add up to this much more than the fastest's is not timed.
constexpr double kMostSlowdown = 1.12;

bool IsSamePlan(const Finalist& a, const Finalist& b) {
  const auto same_record = [](const Record& x, const Record& y) {
    return x.key == y.key && x.sizes == y.sizes && x.schedule == y.schedule;
  };
  return a.plan.cover == b.plan.cover && std::ranges::equal(a.records, b.records, same_record);
}

// The point whose record a step uses: that of the nearest size.
const PlannedPoint& PointAt(const WorkloadPlan& plan, const Sizes& sizes) {
  return *std::ranges::min_element(plan.points, {}, [&](const PlannedPoint& point) {
    return SizeDistance(point.point.sizes, sizes);
  });
}

double Mean(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

// Of a run, given the time of one turn of each step.
double TotalUs(const std::vector<Step>& steps, absl::Span<const double> steps_us) {
  double total_us = 0;
  for (size_t i = 0; i < steps.size(); ++i) total_us += steps[i].turns * steps_us[i];
  return total_us;
}

// In a round on a disturbed machine, the factor on a plan's time for what its records say of it.
// A plan that wins on a quiet core then survives a tie, but not a plain loss.
double RecordsSay(const Finalist& plan, const Finalist& first) {
  constexpr double kMostSay = 1.03;
  if (plan.predicted_us <= 0 || first.predicted_us <= 0) return 1;
  return std::clamp(std::sqrt(plan.predicted_us / first.predicted_us), 1 / kMostSay, kMostSay);
}

// Where a workload has run with several schedules, only the fastest of them stays.
std::vector<Record> FastestInside(std::vector<Record> records, const InsideTimes& inside_us) {
  std::erase_if(records, [&](const Record& record) {
    const auto timed = inside_us.find(record.key);
    if (timed == inside_us.end() || timed->second.size() < 2) return false;
    const auto mean_us = [](const auto& entry) { return Mean(entry.second); };
    return record.schedule.IsGenerated() &&
           record.schedule.ToString() !=
               std::ranges::min_element(timed->second, {}, mean_us)->first;
  });
  return records;
}

}  // namespace

Finals::Finals(const Alternatives& alternatives, Target target,
               std::optional<StoredPlan> stored_plan)
    : alternatives_(alternatives),
      target_(std::move(target)),
      stored_plan_(std::move(stored_plan)),
      key_(PlanKey(alternatives)),
      sizes_(CommonestSizes(alternatives.dimensions, alternatives.mix)) {
  if (stored_plan_ && !IsCover(alternatives.problem, stored_plan_->cover)) stored_plan_.reset();
}

int FinalsCost::PlansWithin(absl::Duration time) const {
  const double plans = absl::FDivDuration(time - loading, per_plan);
  return static_cast<int>(std::clamp<double>(plans, 2, kMostFinalists));
}

FinalsCost Finals::CostFor(const Cover& cover, double latency_us, int64_t weight_bytes) const {
  if (cover.size() < 2 || cover.size() > kMostSteps) return {};
  std::set<const Workload*> kernels;
  for (const int option : cover) kernels.insert(alternatives_.WorkloadOf(option));
  constexpr double kPackedBytesPerSecond = 150e6;
  constexpr double kRunsPerPlan = 7;
  return {.loading = absl::Milliseconds(100) + absl::Milliseconds(15) * kernels.size() +
                     absl::Seconds(static_cast<double>(weight_bytes) / kPackedBytesPerSecond),
          .per_plan = absl::Milliseconds(10) + absl::Milliseconds(2) * kernels.size() +
                      absl::Microseconds(kRunsPerPlan * latency_us)};
}

Sizes Finals::SizesOf(const Step& step) const {
  Sizes sizes;
  for (const auto& [symbol, extent] : step.sizes) sizes[symbol] = extent.Evaluate(sizes_);
  return sizes;
}

std::optional<Finalist> Finals::MakeFinalist(std::string name, const Cover& cover,
                                             const std::vector<Record>& records) const {
  Finalist finalist{std::move(name),
                    PlanCover(alternatives_, cover, target_, records, FastAt::kTuningPoints)};
  const auto& [ignored, partition, plan, is_stored] = finalist.plan;
  std::multimap<std::string, const Schedule*> used;
  for (size_t i = 0; i < plan.workloads.size(); ++i) {
    if (plan.workloads[i].match != Match::kExact) return std::nullopt;
    for (const Variant& variant : plan.workloads[i].variants) {
      used.emplace(partition.workloads[i].key, &variant.schedule);
    }
  }
  std::ranges::copy_if(records, std::back_inserter(finalist.records), [&](const Record& record) {
    const auto [first, last] = used.equal_range(record.key);
    return std::any_of(first, last,
                       [&](const auto& use) { return *use.second == record.schedule; });
  });
  for (const Step& step : partition.steps) {
    const PlannedPoint& point = PointAt(plan.workloads[step.workload], SizesOf(step));
    if (point.record) finalist.predicted_us += step.turns * point.record->cost_us;
  }
  return finalist;
}

std::vector<std::pair<std::string, Cover>> Finals::CandidateCovers(
    const std::vector<double>& points_us, const Cover& fallback) const {
  const std::vector<double> options_us = OptionTimes(alternatives_, points_us);
  const Cover fastest = FastestCover(alternatives_, options_us, fallback);
  if (rounds_ > 0) return {{"fastest by times inside the model", fastest}};

  std::vector<std::pair<std::string, Cover>> covers = {{"default", fallback}};
  if (fastest != fallback) covers.emplace(covers.begin(), "fastest by records", fastest);
  // Options that do not pass count as slow, so that they are used only where nothing else will do.
  const auto add = [&](const std::string& name, const auto& passes) {
    std::vector<double> biased_us = options_us;
    for (int i = 0; i < biased_us.size(); ++i) {
      if (alternatives_.WorkloadOf(i) != nullptr && !passes(i)) biased_us[i] *= 4;
    }
    Cover cover = FastestCover(alternatives_, std::move(biased_us), fallback);
    if (CostOf(cover, options_us) < kMostSlowdown * CostOf(fastest, options_us)) {
      covers.emplace_back(name, std::move(cover));
    }
  };
  std::set<std::string> backends;
  for (const Workload& workload : alternatives_.workloads) backends.insert(workload.backend);
  for (const std::string& backend : backends) {
    if (backends.size() == 1) break;
    if (IsCopyBackend(backend)) continue;
    add(Cat(backend, " wherever it can"),
        [&](int i) { return alternatives_.WorkloadOf(i)->backend == backend; });
  }
  for (const Layout layout : kLayouts) {
    const auto has = [&](const Option& option) { return option.to == layout; };
    if (std::ranges::none_of(alternatives_.options, has)) continue;
    add(Cat("layout ", LayoutName(layout), " wherever it can"),
        [&](int i) { return alternatives_.options[i].to.value_or(layout) == layout; });
  }
  return covers;
}

std::vector<Finalist> Finals::NextRound(const std::vector<double>& points_us, const Cover& fallback,
                                        const RecordSource& records_of,
                                        const std::vector<Record>& untuned, int most) const {
  if (rounds_ >= kMostRounds || (rounds_ > 0 && !champion_)) return {};
  std::vector<Finalist> finalists;
  const auto add = [&](std::optional<Finalist> finalist) {
    const auto same = [&](const Finalist& other) { return IsSamePlan(other, *finalist); };
    if (!finalist || std::ranges::any_of(finalists, same)) return;
    if (finalists.empty() || std::ranges::none_of(tried_, same)) {
      finalists.push_back(*std::move(finalist));
    }
  };
  // Adds an earlier plan with its own schedules, but with the latest records of them.
  const auto again = [&](const std::string& name, const Cover& cover,
                         const std::vector<Record>& own) {
    std::set<std::pair<std::string, std::string>> named;
    for (const Record& record : own) named.emplace(record.key, record.schedule.ToString());
    std::vector<Record> records = records_of(cover);
    std::erase_if(records, [&](const Record& record) {
      return !named.contains({record.key, record.schedule.ToString()});
    });
    add(MakeFinalist(name, cover, records));
  };
  if (champion_) {
    again(champion_->name, champion_->plan.cover, champion_->records);
  } else if (stored_plan_) {
    again("from an earlier job", stored_plan_->cover, stored_plan_->records);
  }
  // A worker that is short of time leaves out the last plans, so the untuned one comes early.
  if (rounds_ == 0 && !untuned.empty()) add(MakeFinalist("untuned", fallback, untuned));
  std::vector<Cover> seen;
  for (const auto& [name, cover] : CandidateCovers(points_us, fallback)) {
    if (!seen.empty() && std::ssize(finalists) >= most) break;
    if (std::ranges::count(seen, cover) > 0) continue;
    seen.push_back(cover);
    add(MakeFinalist(name, cover, FastestInside(records_of(cover), inside_us_)));
  }
  if (rounds_ > 0 && finalists.size() < 2) finalists.clear();
  return finalists;
}

v1::ModelRound Finals::Describe(const std::vector<Finalist>& finalists) const {
  v1::ModelRound round;
  std::map<std::string, int> positions;
  for (const Finalist& finalist : finalists) {
    const Partition& partition = finalist.plan.partition;
    v1::ModelRound::Model& model = *round.add_models();
    for (const Step& step : partition.steps) {
      const std::string& key = partition.workloads[step.workload].key;
      const auto [entry, is_new] = positions.try_emplace(key, positions.size());
      if (is_new) round.add_workloads(key);
      const WorkloadPlan& plan = finalist.plan.plan.workloads[step.workload];
      const Sizes sizes = SizesOf(step);
      v1::ModelRound::Step& sent = *model.add_steps();
      sent.set_workload(entry->second);
      sent.set_schedule(plan.variants[plan.VariantFor(sizes)].schedule.ToString());
      sent.mutable_sizes()->insert(sizes.begin(), sizes.end());
      sent.mutable_tensors()->insert(step.tensors.begin(), step.tensors.end());
      if (step.turns != 1) sent.set_turns(step.turns);
    }
    for (const auto& [name, part] : partition.parts) {
      v1::ModelRound::Part& sent = (*model.mutable_parts())[name];
      sent.set_whole(part.whole);
      sent.set_offset(part.offset);
      sent.set_row(part.row);
      sent.set_row_stride(part.row_stride);
    }
    for (const auto& [name, bytes] : partition.whole_bytes) {
      (*model.mutable_whole_bytes())[name] = bytes.Evaluate(sizes_);
    }
  }
  for (const int form : alternatives_.problem.wanted) {
    if (!alternatives_.problem.forms[form].given) round.add_outputs(alternatives_.names[form]);
  }
  return round;
}

v1::Plan Finals::Stored(const Finalist& finalist) const {
  v1::Plan plan;
  plan.set_key(key_);
  plan.set_target(target_.ToString());
  plan.set_name(finalist.name);
  plan.mutable_options()->Add(finalist.plan.cover.begin(), finalist.plan.cover.end());
  plan.set_predicted_us(finalist.predicted_us);
  for (const Record& record : finalist.records) {
    v1::Record& named = *plan.add_records();
    named.set_key(record.key);
    named.mutable_sizes()->insert(record.sizes.begin(), record.sizes.end());
    named.set_target(record.target);
    named.set_generator_version(record.generator_version);
    named.set_schedule(record.schedule.ToString());
  }
  return plan;
}

// `totals_us` is 0 for a plan that failed.
void Finals::Correct(const std::vector<Finalist>& finalists, const std::vector<double>& totals_us,
                     FinalsVerdict& verdict) const {
  std::map<int, std::vector<double>> ratios;
  // By point: the schedule whose times correct its records. The winner's is preferred.
  std::map<int, const Schedule*> references;
  std::vector<size_t> order(finalists.size());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[0], order[verdict.round.winner.value_or(0)]);
  double measured_us = 0;
  double recorded_us = 0;
  for (const size_t f : order) {
    const GraphPlan& plan = finalists[f].plan;
    const auto& steps_us = verdict.round.entries[f].measurement.step_us();
    if (totals_us[f] == 0 || !AreTimes(steps_us) ||
        steps_us.size() != plan.partition.steps.size()) {
      continue;
    }
    // Medians do not add up, and a plan that was dropped early saw only part of the round.
    const double scale = totals_us[f] / TotalUs(plan.partition.steps, steps_us);
    int position = 0;
    for (const int chosen : plan.cover) {
      const Option& option = alternatives_.options[chosen];
      if (!option.step) continue;
      const double us = scale * steps_us[position];
      const Step& step = plan.partition.steps[position++];
      const Sizes sizes = SizesOf(step);
      const WorkloadPlan& workload = plan.plan.workloads[step.workload];
      const std::optional<Record>& record = PointAt(workload, sizes).record;
      if (!record || record->sizes != sizes) continue;
      if (workload.points.size() == 1 && record->schedule.IsGenerated()) {
        verdict.inside_us[record->key][record->schedule.ToString()].push_back(us);
      }
      for (const auto& [point, weight] : option.points) {
        if (alternatives_.points[point].sizes != sizes ||
            *references.try_emplace(point, &record->schedule).first->second != record->schedule) {
          continue;
        }
        ratios[point].push_back(us / record->cost_us);
        measured_us += step.turns * us;
        recorded_us += step.turns * record->cost_us;
      }
    }
  }
  for (const auto& [point, each] : ratios) verdict.corrections[point] = Mean(each);
  if (recorded_us > 0) verdict.correction = measured_us / recorded_us;
}

FinalsVerdict Finals::Judge(const std::vector<Finalist>& finalists, const v1::Results& results,
                            double slowdown) const {
  FinalsVerdict verdict{.round = {.lease = results.lease()}};
  PlanRound& round = verdict.round;
  std::vector<double> totals_us;
  double reference_us = 0;  // Of the first plan that ran, which the others were timed beside.
  double least = 0;
  // The first plan must be beaten by a margin only if it has won before.
  const bool first_has_won =
      champion_ || (stored_plan_ && stored_plan_->cover == finalists[0].plan.cover);
  for (int i = 0; i < finalists.size(); ++i) {
    v1::Measurement measurement = results.incumbent();
    if (i > 0) {
      measurement = i <= results.candidates_size() ? results.candidates(i - 1) : v1::Measurement();
    }
    std::optional<double> ratio = RatioToIncumbent(measurement, /*confirm=*/false);
    std::optional<double> with_margin = RatioToIncumbent(measurement, /*confirm=*/first_has_won);
    if (reference_us == 0 && IsTimed(measurement)) {
      reference_us = MedianTime(measurement) / slowdown;
      ratio = with_margin = 1;
    }
    if (with_margin && slowdown >= kDisturbedSlowdown) {
      *with_margin *= RecordsSay(finalists[i], finalists[0]);
    }
    totals_us.push_back(reference_us * ratio.value_or(0));
    round.entries.push_back({Stored(finalists[i]), Tidied(std::move(measurement))});
    round.entries.back().plan.set_measured_us(totals_us.back());
    if (with_margin && (!round.winner || *with_margin < least)) {
      round.winner = i;
      least = *with_margin;
    }
  }
  if (!round.winner) {
    const auto failed = [](const PlanRound::Entry& e) { return IsFailure(e.measurement); };
    if (!failed(round.entries[0])) round.entries.clear();
    return verdict;
  }
  v1::Plan& winner = round.entries[*round.winner].plan;
  for (int i = 0; i < finalists.size(); ++i) {
    const v1::Measurement& measurement = round.entries[i].measurement;
    if (i == *round.winner || (totals_us[i] == 0 && !IsFailure(measurement))) continue;
    v1::Plan::Rival& rival = *winner.add_rivals();
    rival.set_name(finalists[i].name);
    rival.set_ratio(totals_us[i] / winner.measured_us());
    if (IsFailure(measurement)) {
      rival.set_failure(
          Cat(v1::Measurement::Outcome_Name(measurement.outcome()), " ", measurement.message()));
    }
  }
  for (v1::Plan::Rival rival : beaten_) {
    rival.set_ratio(rival.ratio() * totals_us[0] / winner.measured_us());
    if (totals_us[0] > 0) *winner.add_rivals() = std::move(rival);
  }
  Correct(finalists, totals_us, verdict);
  if (slowdown >= kDisturbedSlowdown) verdict.inside_us.clear();
  return verdict;
}

void Finals::Accept(const std::vector<Finalist>& finalists, const FinalsVerdict& verdict) {
  ++rounds_;
  const std::optional<int>& winner = verdict.round.winner;
  if (!winner) return;
  tried_.insert(tried_.end(), finalists.begin(), finalists.end());
  inside_us_ = verdict.inside_us;
  champion_ = finalists[*winner];
  beaten_ = verdict.round.entries[*winner].plan.rivals();
}

}  // namespace whet
