#include "client/report/page.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_join.h"
#include "client/driver/own_sizes.h"
#include "client/driver/text.h"
#include "client/report/parts.h"
#include "client/report/style.h"
#include "client/report/workloads.h"
#include "compiler/artifact/embedded.h"
#include "database/columns.h"
#include "proto/status.h"
#include "tuner/dashboard/assets.h"

namespace whet {
namespace report {
namespace {

constexpr size_t kMostGroups = 8;

constexpr char kWhyNotTheFastest[] =
    "A stored plan is kept until another beats it by more than the noise.";

constexpr char kHead[] = R"html(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
)html";

Html Section(const char* title, const std::string& subtitle, const Html& contents) {
  return Tag("section", {Tag("h2", {title, " ", Tag("small", subtitle)}), contents, "\n"});
}

Html Heading(const std::string& model_name, const PlannedModel& planned) {
  const std::string target = planned.target.ToString();
  std::vector<std::string> parts = {
      planned.target.cpu.empty() ? target.substr(0, target.find(',')) : planned.target.cpu,
      Counted(planned.target.threads, "thread"),
      Cat("backends: ", absl::StrJoin(planned.scope.backends, ", ")),
      Counted(std::ssize(planned.partition.steps), "step")};
  for (const auto& [name, dimension] : OwnDimensions(planned.model)) {
    parts.push_back(Cat(name, " ", RangeInWords(dimension.range, dimension.step)));
  }
  return Tag("header", {Tag("h1", Tag("bdi", model_name)),
                        Tag("p.muted", Cat("For ", absl::StrJoin(parts, " · ")))});
}

Html Tile(const char* name, const std::string& value, const std::string& note) {
  return Tag("div.tile", {Tag("small", name), Tag("b", value), Tag("small", note)});
}

std::string LatencyNote(const ModelTimes& times) {
  const Timing& total = times.total;
  if (total.estimated_us == total.us) return "an estimate: nothing is measured";
  if (total.estimated_us > 0)
    return Cat(Percent(total.estimated_us / total.us), " of it estimated");
  return times.sizes.empty() ? "sum of the workloads" : "weighted mean over sizes";
}

std::string PeakNote(const Timing& total, const std::optional<Peak>& peak) {
  if (!peak)
    return RateOf(total) == kUnknown ? "peak unknown" : Cat(RateOf(total), "; peak unknown");
  if (total.peak_us == 0) return "no arithmetic to count";
  const std::string peak_rate = Rate(total.operations / total.peak_us, total.byte_operations > 0);
  if (RateOf(total) == kUnknown) return Cat("not measured; the peak is ", peak_rate);
  return Cat(RateOf(total), " of ", peak_rate,
             total.saved_operations > 0 ? ", counted as if direct" : "");
}

Html Tiles(const PlannedModel& planned, const ModelTimes& times, const std::optional<Peak>& peak) {
  const Timing& total = times.total;
  const std::vector<WorkloadPlan>& plans = planned.plan.workloads;
  const int64_t tuned = std::ranges::count(plans, Match::kExact, &WorkloadPlan::match);
  const int64_t near = std::ranges::count(plans, Match::kNear, &WorkloadPlan::match);
  return Tag("div.tiles",
             {planned.stored_plan && times.sizes.empty()
                  ? Tile("Latency", Time(planned.stored_plan->measured_us()),
                         Cat("as a whole; steps sum to ", ChosenTime(total)))
                  : Tile("Latency", ChosenTime(total), LatencyNote(times)),
              Tile("Speedup from tuning", Speedup(total),
                   total.compared_us > 0 ? Cat("default schedules take ", DefaultTime(total))
                                         : "nothing to compare yet"),
              Tile("Of machine peak", ShareOfPeak(total), PeakNote(total, peak)),
              Tile("Workloads tuned", Cat(tuned, " of ", plans.size()),
                   tuned == std::ssize(plans) ? "each has its own record"
                                              : Cat(near, " from near matches, ",
                                                    plans.size() - tuned - near, " by default"))});
}

Html Advice(const PlannedModel& planned, const std::string& tune_command) {
  const std::vector<WorkloadPlan>& plans = planned.plan.workloads;
  const int64_t missing =
      std::ssize(plans) - std::ranges::count(plans, Match::kExact, &WorkloadPlan::match);
  const int64_t stale = std::ranges::count_if(plans, &WorkloadPlan::stale);
  std::string text;
  if (missing > 0) {
    text = Cat(missing == std::ssize(plans)
                   ? "This model is"
                   : Cat(Counted(missing, "workload"), missing == 1 ? " is" : " are"),
               " not tuned for this target. A time marked ≈ is an estimate, which may be off by a "
               "factor of two. ");
  }
  if (stale > 0) {
    text +=
        Cat("The records of ", Counted(stale, "workload"), " are from an older code generator. ");
  }
  return text.empty() ? Html() : Tag("p.notice", {text, "To tune:", Tag("code", tune_command)});
}

// A table with a row of times for each thing that it compares.
class TimesTable {
 public:
  TimesTable(const char* thing, const char* detail, const char* share)
      : table_({{thing, ".name.lead"},
                {detail, ".number.wide"},
                {"", ".chart"},
                {"Default", ".number.wide"},
                {"Chosen", ".number"},
                {share, ".number"},
                {"Speedup", ".number.wide"},
                {"Of peak", ".number.wide"}}) {}

  void AddRow(const std::string& thing, const std::string& detail, const Timing& timing,
              double longest_us, double share) {
    table_.AddRow({thing, detail, TimeBars(timing, longest_us), DefaultTime(timing),
                   ChosenTime(timing), Percent(share), Tag("span.strong", Speedup(timing)),
                   PeakMeter(timing)});
  }

  Html ToHtml() const { return table_.ToHtml(); }

 private:
  Table table_;
};

Html GroupTable(const char* heading, std::vector<GroupTimes> groups, const Timing& total) {
  if (groups.size() > kMostGroups) {
    GroupTimes others{Cat(groups.size() - kMostGroups + 1, " others")};
    for (; groups.size() >= kMostGroups; groups.pop_back()) {
      others.steps += groups.back().steps;
      others.total.Add(groups.back().total, 1);
    }
    groups.push_back(others);
  }
  TimesTable table(heading, "Steps", "Share");
  for (const GroupTimes& group : groups) {
    table.AddRow(group.name, Cat(group.steps), group.total, LongestUs(groups),
                 group.total.us / total.us);
  }
  return table.ToHtml();
}

Html ByKind(const ModelTimes& times) {
  return Section("Where the time goes", "in one run, by each workload’s heaviest stage",
                 {TimeLegend(times.total), GroupTable("Kind", times.kinds, times.total)});
}

// The choices that concern the graph as a whole, as sentences.
std::string GraphChoices(const PlannedModel& planned) {
  int64_t conversions = 0;
  int64_t in_place = 0;
  std::map<Layout, int64_t> layouts;
  for (const int position : planned.cover) {
    const Option& option = planned.alternatives.options[position];
    if (option.kind == Option::Kind::kInPlace) {
      ++in_place;
    } else if (option.kind == Option::Kind::kConversion) {
      ++conversions;
    } else if (option.to) {
      ++layouts[*option.to];
    }
  }
  std::string text;
  if (!layouts.empty()) {
    const auto print = [](std::string* list, const auto& entry) {
      *list += Cat("channels ", LayoutName(entry.first), " by ", Counted(entry.second, "step"));
    };
    text = Cat("Images are written with ", absl::StrJoin(layouts, ", ", print), ". ");
  }
  if (conversions > 0) {
    text += Cat(Counted(conversions, "step"), conversions == 1 ? " does" : " do",
                " nothing but change a layout. ");
  }
  if (in_place > 0) {
    text += Cat(Counted(in_place, "concatenation"), in_place == 1 ? " is" : " are",
                " in place, with no copy.");
  }
  return text;
}

Html Choices(const PlannedModel& planned, const ModelTimes& times) {
  const std::string choices = GraphChoices(planned);
  return Section("What was chosen", "the same time, by backend and implementation",
                 {GroupTable("Computed by", times.methods, times.total),
                  choices.empty() ? Html() : Tag("p.choices", choices)});
}

Html BySize(const ModelTimes& times) {
  if (times.sizes.empty()) return {};
  TimesTable table("Size", "", "Weight");
  Timing all;
  for (const SizeTimes& size : times.sizes) {
    table.AddRow(SizesText(size.sizes), "", size.total, LongestUs(times.sizes), size.weight);
    all.Add(size.total, 1);
  }
  return Section("Latency by size", "other times on this page are means under these weights",
                 {TimeLegend(all), table.ToHtml()});
}

Html WholePlans(const PlannedModel& planned) {
  if (!planned.stored_plan || planned.stored_plan->rivals().empty()) return {};
  const v1::Plan& plan = *planned.stored_plan;
  double slowest = 1;
  double fastest = 1;
  for (const v1::Plan::Rival& rival : plan.rivals()) {
    slowest = std::max(slowest, rival.ratio());
    if (rival.ratio() > 0) fastest = std::min(fastest, rival.ratio());
  }
  Table table({{"Plan", ".name"}, {"", ".chart"}, {"One run", ".number"}, {"", ".number"}});
  const auto add_row = [&](const Html& name, double ratio, const std::string& outcome,
                           bool chosen) {
    const double us = ratio * plan.measured_us();
    table.AddRow({name, TimeBars({.us = us}, slowest * plan.measured_us()), Time(us), outcome},
                 chosen);
  };
  add_row(plan.name(), 1, "chosen", true);
  for (const v1::Plan::Rival& rival : plan.rivals()) {
    if (rival.ratio() > 0) {
      add_row(rival.name(), rival.ratio(), Behind(rival.ratio()), false);
    } else {
      add_row({rival.name(), Tag("span.muted", Cat(": ", rival.failure()))}, 0, "failed", false);
    }
  }
  const Sizes sizes = planned.mix ? Sizes(planned.mix->points(0).dimensions().begin(),
                                          planned.mix->points(0).dimensions().end())
                                  : SizesAmong(CommonestSizes(planned.model.dimensions),
                                               OwnDimensions(planned.model));
  return Section(
      "Plans for the whole model",
      Cat("timed side by side", sizes.empty() ? "" : " at ", SizesText(sizes)),
      {table.ToHtml(), fastest < 1 ? Tag("p.choices.muted", kWhyNotTheFastest) : Html()});
}

Html PeakMethod(const PlannedModel& planned, const Timing& total, const std::optional<Peak>& peak) {
  if (!peak) {
    return "unknown. It is measured only if the report is made on the kind of machine that the "
           "target names, or that timed its records.";
  }
  const int threads = planned.target.threads;
  std::string text =
      Cat(Rate(peak->floats.operations_per_us, false), " for f32 (", peak->floats.instruction, ")");
  if (total.byte_operations > 0) {
    text += Cat(" and ", Rate(peak->bytes.operations_per_us, true), " for int8 (",
                peak->bytes.instruction, ")");
  }
  return Cat(text,
             ". It was measured as this report was made, by running that instruction alone on ",
             Counted(peak->threads_timed, "thread"),
             peak->threads_timed == threads ? "" : Cat(" and scaling up to ", threads),
             "; a busy machine makes it low. A workload’s operations are counted as it is written, "
             "with a multiply and an add as two. Winograd does fewer, and so can pass 100%. A "
             "workload that does little with each byte, such as a copy, a pool or a dense layer of "
             "few rows, is limited by memory and stays far below.");
}

Html Method(const PlannedModel& planned, const ModelTimes& times, const std::optional<Peak>& peak) {
  const auto paragraph = [](const char* lead, const Html& text) {
    return Tag("p", {Tag("b", lead), " ", text});
  };
  return Section(
      "How these numbers were made", "",
      Tag("div.prose",
          {paragraph("Times",
                     "come from the records: the model was not run for this report. “Default” is "
                     "the code that Whet generates without tuning, timed beside the chosen code or "
                     "library call. A "
                     "workload that is not measured adds its estimate to both sides."),
           paragraph("The peak is", PeakMethod(planned, times.total, peak)),
           paragraph("In a loop nest,",
                     "i0, i1, … are a stage’s axes and k0, k1, … those of its reduction. A weight "
                     "layout lists the packed dimensions in those terms."),
           Tag("p.muted",
               {Cat("Whet ", WhetVersion(), " · "), Tag("code", planned.target.ToString())})}));
}

Html Body(const std::string& model_name, const PlannedModel& planned,
          const std::optional<Peak>& peak, const std::string& tune_command) {
  const ModelTimes times = TimesOf(planned, peak);
  return {Heading(model_name, planned),
          Tag("main",
              {Advice(planned, tune_command), Tiles(planned, times, peak), ByKind(times),
               Choices(planned, times), BySize(times), WholePlans(planned),
               Section("Workloads", "the slowest first; open one to see its rivals and its loops",
                       {TimeLegend(times.total), WorkloadList(planned, times)}),
               Method(planned, times, peak)})};
}

}  // namespace
}  // namespace report

std::string ReportPage(const std::string& model_name, const PlannedModel& planned,
                       const std::optional<Peak>& peak, const std::string& tune_command) {
  const Html page = {Html::Trusted(report::kHead), Tag("title", Cat(model_name, " · Whet report")),
                     Tag("style", Html::Trusted(Cat(DashboardAsset("base.css"), report::kStyle))),
                     Tag("body", report::Body(model_name, planned, peak, tune_command)),
                     Html::Trusted("\n</html>\n")};
  return page.markup();
}

}  // namespace whet
