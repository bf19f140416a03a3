#include "client/report/workloads.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/driver/own_sizes.h"
#include "client/driver/text.h"
#include "client/report/explanation.h"
#include "client/report/parts.h"
#include "database/columns.h"
#include "proto/status.h"
#include "tuner/dashboard/loop_nest.h"

namespace whet::report {
namespace {

constexpr size_t kWorkloadsInView = 20;
constexpr size_t kMostRivals = 6;
constexpr size_t kMostNames = 12;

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
  WorkloadRow(const PlannedModel& planned, const WorkloadTimes& times, const ExplainedGroup& group)
      : planned_(planned),
        times_(times),
        group_(group),
        workload_(planned.partition.workloads[times.workload]),
        plan_(planned.plan.workloads[times.workload]),
        main_(MainPoint()) {}

  Html ToHtml(double model_us, double longest_us) const {
    const Timing& total = times_.total;
    const int count = plan_.points[main_].point.count;
    Html name = Tag("bdi", workload_.label);
    if (plan_.match != Match::kExact) name += Tag("span.tag", "not tuned");
    if (plan_.stale) name += Tag("span.tag", "stale");
    name +=
        Tag("small", {ComputedBy(ScheduleAt(main_)), " · ", ImageLayout(),
                      workload_.layout.empty() ? "" : " · ",
                      count > 1 ? Html(Counted(count, "step")) : Tag("bdi", Written().front())});
    const Html row = {Tag("span.name", name),
                      TimeBars(total, longest_us),
                      Tag("span.number.wide", DefaultTime(total)),
                      Tag("span.number", ChosenTime(total)),
                      Tag("span.number.wide", Percent(total.us / model_us)),
                      Tag("span.number.strong", Speedup(total)),
                      Tag("span.number", PeakMeter(total))};
    const Html body = {Facts(),
                       BySize(),
                       Losers(),
                       Rivals(),
                       LoopNests(),
                       Tag("h3", "Workload"),
                       Tag("pre", workload_.key)};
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

  std::string ImageLayout() const {
    return workload_.layout.empty() ? "" : Cat("channels ", workload_.layout);
  }

  std::string AtMainPoint() const {
    const Sizes& sizes = plan_.points[main_].point.sizes;
    return sizes.empty() ? "" : Cat(" at ", SizesText(sizes));
  }

  // The model's tensors, by the names that the user knows.
  std::vector<std::string> Written() const {
    const Model& model = planned_.model;
    std::vector<std::string> written;
    for (const Step& step : planned_.partition.steps) {
      if (step.workload != times_.workload) continue;
      for (const std::string& output : workload_.program.outputs) {
        const std::string& name = step.tensors.at(output);
        const size_t position =
            std::ranges::find(model.program.outputs, name) - model.program.outputs.begin();
        written.push_back(position < model.output_names.size() ? model.output_names[position]
                                                               : name);
      }
    }
    return written;
  }

  static std::string Savings(const Timing& call) {
    if (call.saved_operations == 0) return "";
    Timing done = call;
    const double share = 1 - call.saved_operations / call.operations;
    done.peak_us *= share;
    return Cat(
        Percent(share), " of the direct count, without its transforms",
        ShareOfPeak(done) == kUnknown ? "" : Cat(", at ", ShareOfPeak(done), " of the peak"));
  }

  Html Facts() const {
    std::set<std::string> symbols;
    for (const Step& step : planned_.partition.steps) {
      if (step.workload != times_.workload) continue;
      for (const auto& [symbol, size] : step.sizes) {
        symbols.insert(Cat(symbol, " = ", size.ToString()));
      }
    }
    const std::optional<Record>& record = plan_.points[main_].record;
    const Timing& call = times_.points[main_];
    const std::string rate = RateOf(call);
    return Tag("dl.facts", {Fact("Not tuned", plan_.difference),
                            Fact("One call", Cat(ChosenTime(call), AtMainPoint(),
                                                 rate == kUnknown ? "" : Cat(", ", rate))),
                            Fact("Arithmetic", Savings(call)), Fact("Image layout", ImageLayout()),
                            Fact("Weight layout", Tag("code", plan_.weight_layout)),
                            Fact("Library", record ? record->library_version : ""),
                            Fact("Sizes", NameList({symbols.begin(), symbols.end()})),
                            Fact("Writes", NameList(Written()))});
  }

  Html BySize() const {
    if (plan_.points.size() < 2) return {};
    Table table({{"One call at"},
                 {"Loop nest"},
                 {"Default", ".number.wide"},
                 {"Chosen", ".number"},
                 {"Speedup", ".number"},
                 {"Of peak", ".number.wide"}});
    for (size_t i = 0; i < plan_.points.size(); ++i) {
      const Timing& call = times_.points[i];
      table.AddRow({SizesText(plan_.points[i].point.sizes), Cat(plan_.points[i].variant + 1),
                    DefaultTime(call), ChosenTime(call), Speedup(call), PeakMeter(call)});
    }
    return {Tag("h3", "By size"), table.ToHtml()};
  }

  Html Rivals() const {
    const std::optional<Record>& winner = plan_.points[main_].record;
    if (!winner) return {};
    Table table({{"Computed by"}, {"Weight layout"}, {"One call", ".number"}, {"", ".number"}});
    const auto add_row = [&](const Record& record, bool chosen) {
      table.AddRow(
          {ComputedBy(record.schedule), Tag("code", record.weight_layout), Time(record.cost_us),
           chosen ? "chosen" : Behind(record.cost_us / winner->cost_us)},
          chosen);
    };
    add_row(*winner, true);
    const std::vector<const Record*> rivals = PassedOver(planned_, *winner);
    std::set<std::string> implementations = {winner->schedule.implementation};
    for (size_t i = 0; i < rivals.size(); ++i) {
      const bool new_way = implementations.insert(rivals[i]->schedule.implementation).second;
      if (i < kMostRivals || new_way) add_row(*rivals[i], false);
    }
    Html html = {Tag("h3", Cat("Schedules: what was chosen and what lost", AtMainPoint())),
                 table.ToHtml()};
    if (!rivals.empty() && rivals.front()->cost_us < winner->cost_us) {
      html += Tag("p.muted",
                  "A faster one can lose: all sizes share a weight layout, and a plan that has won "
                  "as a whole keeps its schedules.");
    }
    return html;
  }

  // Other backends, layouts and fusions, each with the conversions that it would bring.
  Html Losers() const {
    if (group_.losers.empty()) return {};
    const Alternatives& alternatives = planned_.alternatives;
    const int count = plan_.points[main_].point.count;
    Table table({{"Option", ".name"},
                 {"Its workload", ".wide"},
                 {"One call", ".number"},
                 {"Change in the model", ".number"}});
    table.AddRow({DescribeOption(alternatives, group_.option), workload_.label,
                  Time(times_.total.us / count), "chosen"},
                 true);
    for (const Loser& loser : group_.losers | std::views::take(kMostRivals)) {
      const Workload* workload = alternatives.WorkloadOf(loser.option);
      const char* sign = loser.extra_us < 0 ? "-" : "+";
      table.AddRow({DescribeOption(alternatives, loser.option),
                    workload == nullptr ? "" : workload->label, Time(loser.own_us),
                    loser.extra_us == kUnavailable ? "not measured"
                    : loser.extra_us == 0          ? "none"
                                                   : Cat(sign, Time(std::abs(loser.extra_us)))});
    }
    return {Tag("h3", "Backends, layouts and fusions: what was chosen and what lost"),
            table.ToHtml(),
            Tag("p.muted",
                "The change is by the records, for this workload’s first step, with the "
                "conversions around it. A small gain is not taken, nor one that failed when the "
                "model was timed as a whole.")};
  }

  Html Listing(const Schedule& schedule) const {
    const absl::StatusOr<std::string> text =
        LoopNestText(workload_.program, schedule, planned_.target);
    if (!text.ok()) return Tag("p.notice", std::string(text.status().message()));
    Html lines;
    for (const absl::string_view line : absl::StrSplit(absl::StripSuffix(*text, "\n"), '\n')) {
      const std::pair<std::string, std::string> parts =
          absl::StrSplit(line, absl::MaxSplits("  # ", 1));
      lines += {parts.first,
                parts.second.empty() ? Html() : Tag("span.muted", "  # " + parts.second), "\n"};
    }
    if (!schedule.IsGenerated()) return Tag("pre.loops", lines);
    return {Tag("pre.loops", lines), Tag("p.muted", Tag("code", schedule.ToString()))};
  }

  Html LoopNests() const {
    Html nests;
    for (size_t i = 0; i < plan_.variants.size(); ++i) {
      const Variant& variant = plan_.variants[i];
      std::vector<std::string> regions;
      for (const SymbolRanges& box : variant.regions) {
        regions.push_back(absl::StrJoin(box, " and ", [](std::string* text, const auto& side) {
          *text += Cat(side.first, " ", RangeInWords(side.second));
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
  const ExplainedGroup& group_;
  const Workload& workload_;
  const WorkloadPlan& plan_;
  const size_t main_;
};

}  // namespace

Html WorkloadList(const PlannedModel& planned, const ModelTimes& times) {
  std::map<int, ExplainedGroup> groups;
  for (const ExplainedGroup& group : ExplainGroups(planned)) groups[group.workload] = group;
  const double longest_us = LongestUs(times.workloads);
  Html rows = Tag("div.row.head",
                  {Tag("span", "Workload"), Tag("span.chart"), Tag("span.number.wide", "Default"),
                   Tag("span.number", "Chosen"), Tag("span.number.wide", "Share"),
                   Tag("span.number", "Speedup"), Tag("span.number", "Of peak")});
  // Folding away only a few would hide more than it saves.
  const size_t count = times.workloads.size();
  const size_t in_view = count > kWorkloadsInView * 3 / 2 ? kWorkloadsInView : count;
  Html rest;
  double rest_us = 0;
  for (size_t i = 0; i < count; ++i) {
    const WorkloadTimes& each = times.workloads[i];
    (i < in_view ? rows : rest) +=
        WorkloadRow(planned, each, groups.at(each.workload)).ToHtml(times.total.us, longest_us);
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
