#include "client/cli/report_workloads.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/report_parts.h"
#include "database/columns.h"
#include "proto/status.h"
#include "tuner/dashboard/loop_nest.h"

namespace whet::report {
namespace {

constexpr size_t kWorkloadsInView = 20;
constexpr size_t kMostRivals = 6;
constexpr size_t kMostNames = 12;

std::string ComputedBy(const Schedule& schedule) {
  return Cat(schedule.backend, " ", schedule.implementation);
}

std::string Behind(double ratio) { return absl::StrFormat("%+.1f%%", 100 * (ratio - 1)); }

Html Fact(const char* name, const Html& value) {
  return value.markup().empty() ? Html() : Html{Tag("dt", name), Tag("dd", value)};
}

Html NameList(const std::vector<std::string>& names) {
  Html list;
  for (size_t i = 0; i < std::min(names.size(), kMostNames); ++i) {
    list += {i == 0 ? "" : ", ", Tag("code", Tag("bdi", names[i]))};
  }
  if (names.size() > kMostNames) list += Cat(" and ", names.size() - kMostNames, " more");
  return list;
}

class WorkloadRow {
 public:
  WorkloadRow(const PlannedModel& planned, const WorkloadTimes& times)
      : planned_(planned),
        times_(times),
        workload_(planned.partition.workloads[times.workload]),
        plan_(planned.plan.workloads[times.workload]),
        main_(MainPoint()) {}

  Html ToHtml(double model_us, double longest_us) const {
    const Timing& total = times_.total;
    const int count = plan_.points[main_].point.count;
    Html name = Tag("bdi", workload_.label);
    if (count > 1) name += Tag("span.muted", Cat(" ×\u00a0", count));
    if (plan_.match != Match::kExact) name += Tag("span.tag", "not tuned");
    if (plan_.stale) name += Tag("span.tag", "stale");
    name += Tag("small", ComputedBy(ScheduleAt(main_)));
    const Html row = {Tag("span.name", name),
                      TimeBars(total, longest_us),
                      Tag("span.number.wide", DefaultTime(total)),
                      Tag("span.number", ChosenTime(total)),
                      Tag("span.number.wide", Percent(total.us / model_us)),
                      Tag("span.number.strong", Speedup(total)),
                      Tag("span.number", PeakMeter(total))};
    const Html body = {
        Facts(), BySize(), Rivals(), LoopNests(), Tag("h3", "Workload"), Tag("pre", workload_.key)};
    return Tag("details.workload", {Tag("summary.row", row), Tag("div.body", body), "\n"});
  }

 private:
  // The point that takes the most of the model's time.
  size_t MainPoint() const {
    const auto us = [&](size_t i) { return plan_.points[i].point.weight * times_.points[i].us; };
    size_t main = 0;
    for (size_t i = 1; i < plan_.points.size(); ++i) main = us(i) > us(main) ? i : main;
    return main;
  }

  const Schedule& ScheduleAt(size_t point) const {
    return plan_.variants[plan_.points[point].variant].schedule;
  }

  std::string AtMainPoint() const {
    const Sizes& sizes = plan_.points[main_].point.sizes;
    return sizes.empty() ? "" : Cat(" at ", SizesText(sizes));
  }

  Html Facts() const {
    std::vector<std::string> written;
    std::set<std::string> symbols;
    for (const Step& step : planned_.partition.steps) {
      if (step.workload != times_.workload) continue;
      for (const std::string& output : workload_.program.outputs) {
        written.push_back(step.tensors.at(output));
      }
      for (const auto& [symbol, size] : step.sizes) {
        symbols.insert(Cat(symbol, " = ", size.ToString()));
      }
    }
    const Timing& call = times_.points[main_];
    const std::string rate = RateOf(call);
    return Tag("dl.facts", {Fact("Not tuned", plan_.difference),
                            Fact("One call", Cat(ChosenTime(call), AtMainPoint(),
                                                 rate == kUnknown ? "" : Cat(", ", rate))),
                            Fact("Weight layout", Tag("code", plan_.weight_layout)),
                            Fact("Sizes", NameList({symbols.begin(), symbols.end()})),
                            Fact("Writes", NameList(written))});
  }

  Html BySize() const {
    if (plan_.points.size() < 2) return {};
    Table table({{"One call at"},
                 {"Loop nest"},
                 {"Default", ".number.wide"},
                 {"Time", ".number"},
                 {"Speedup", ".number"},
                 {"Of peak", ".number.wide"}});
    for (size_t i = 0; i < plan_.points.size(); ++i) {
      const Timing& call = times_.points[i];
      table.AddRow({SizesText(plan_.points[i].point.sizes), Cat(plan_.points[i].variant + 1),
                    DefaultTime(call), ChosenTime(call), Speedup(call), PeakMeter(call)});
    }
    return {Tag("h3", "By size"), table.ToHtml()};
  }

  // The other records of the main point: the best of each backend, implementation and layout.
  Html Rivals() const {
    const std::optional<Record>& winner = plan_.points[main_].record;
    if (!winner) return {};
    std::vector<const Record*> records = {&*winner};
    for (const Record& record : planned_.records) {
      if (record.key == winner->key && record.target == winner->target &&
          record.sizes == winner->sizes) {
        records.push_back(&record);
      }
    }
    std::ranges::stable_sort(records.begin() + 1, records.end(), {}, &Record::cost_us);
    Table table({{"Computed by"}, {"Weight layout"}, {"One call", ".number"}, {"", ".number"}});
    std::set<std::string> listed;
    std::set<std::string> ways;
    for (const Record* record : records) {
      const std::string way = ComputedBy(record->schedule);
      if (!ways.insert(way).second && listed.size() >= kMostRivals) continue;
      if (!listed.insert(Cat(way, record->weight_layout)).second) continue;
      const bool chosen = record == &*winner;
      table.AddRow({way, Tag("code", record->weight_layout), Time(record->cost_us),
                    chosen ? "chosen" : Behind(record->cost_us / winner->cost_us)},
                   chosen);
    }
    return {Tag("h3", Cat("What was chosen and what lost", AtMainPoint())), table.ToHtml()};
  }

  Html Listing(const Schedule& schedule) const {
    const absl::StatusOr<std::string> text =
        LoopNestText(workload_.program, schedule, planned_.target);
    if (!text.ok()) return Tag("p.notice", std::string(text.status().message()));
    Html lines;
    for (const absl::string_view line :
         absl::StrSplit(Cat(*text, "\n  # ", schedule.ToString()), '\n')) {
      const std::pair<std::string, std::string> parts =
          absl::StrSplit(line, absl::MaxSplits("  # ", 1));
      const char* gap = parts.first.empty() ? "# " : "  # ";
      lines += {parts.first, parts.second.empty() ? Html() : Tag("span.muted", gap + parts.second),
                "\n"};
    }
    return Tag("pre.loops", lines);
  }

  Html LoopNests() const {
    Html nests;
    for (size_t i = 0; i < plan_.variants.size(); ++i) {
      const Variant& variant = plan_.variants[i];
      std::vector<std::string> regions;
      for (const SymbolRanges& box : variant.regions) {
        regions.push_back(absl::StrJoin(box, " and ", [](std::string* text, const auto& side) {
          *text += Cat(side.first, " from ", side.second.lowest, " to ", side.second.highest);
        }));
      }
      const std::string served = regions.empty() ? "other sizes" : absl::StrJoin(regions, ", or ");
      nests += Tag("h3", plan_.variants.size() == 1 ? "Loop nest"
                                                    : Cat("Loop nest ", i + 1, ", for ", served));
      nests += Listing(variant.schedule);
    }
    return nests;
  }

  const PlannedModel& planned_;
  const WorkloadTimes& times_;
  const Workload& workload_;
  const WorkloadPlan& plan_;
  const size_t main_;
};

}  // namespace

Html WorkloadList(const PlannedModel& planned, const ModelTimes& times) {
  double longest_us = 0;
  for (const WorkloadTimes& each : times.workloads) {
    longest_us = std::max({longest_us, each.total.us, each.total.default_us});
  }
  Html rows = Tag("div.row.head",
                  {Tag("span", "Workload"), Tag("span.chart"), Tag("span.number.wide", "Default"),
                   Tag("span.number", "Time"), Tag("span.number.wide", "Share"),
                   Tag("span.number", "Speedup"), Tag("span.number", "Of peak")});
  // Folding away only a few would hide more than it saves.
  const size_t count = times.workloads.size();
  const size_t in_view = count > kWorkloadsInView * 3 / 2 ? kWorkloadsInView : count;
  Html rest;
  double rest_us = 0;
  for (size_t i = 0; i < count; ++i) {
    const WorkloadTimes& each = times.workloads[i];
    (i < in_view ? rows : rest) += WorkloadRow(planned, each).ToHtml(times.total.us, longest_us);
    if (i >= in_view) rest_us += each.total.us;
  }
  if (in_view < count) {
    rows += Tag("details.more",
                {Tag("summary.row", Cat(count - in_view, " more workloads, with ",
                                        Percent(rest_us / times.total.us), " of the time")),
                 rest});
  }
  return Tag("div.rows", rows);
}

}  // namespace whet::report
