#include "client/report/parts.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "client/driver/text.h"
#include "proto/status.h"

namespace whet::report {
namespace {

// An estimated time says nothing about a rate. A small share of it is tolerated, as in a model
// with one small workload left to tune.
bool IsMeasured(const Timing& timing) {
  return timing.us > 0 && timing.estimated_us < 0.05 * timing.us;
}

const char* Approximately(const Timing& timing) { return timing.estimated_us > 0 ? "≈\u00a0" : ""; }

Html Bar(const char* selector, double fraction) {
  if (!(fraction > 0)) return {};
  return Tag(selector, {}, absl::StrFormat("width:%.2f%%", 100 * std::min(fraction, 1.0)));
}

}  // namespace

std::string Time(double us) {
  if (us <= 0) return kUnknown;
  return absl::StrReplaceAll(FormatMicroseconds(us), {{" us", "\u00a0µs"}, {" ", "\u00a0"}});
}

std::string Percent(double fraction) {
  if (!(fraction >= 0.0005)) return fraction > 0 ? "<0.1%" : "0%";
  return absl::StrFormat("%.*f%%", fraction < 0.0995 ? 1 : 0, 100 * fraction);
}

std::string Behind(double ratio) { return absl::StrFormat("%+.1f%%", 100 * (ratio - 1)); }

std::string Rate(double operations_per_us, bool integers) {
  const double billions = operations_per_us / 1e3;
  return absl::StrFormat("%.*f\u00a0%s",
                         billions < 10    ? 2
                         : billions < 100 ? 1
                                          : 0,
                         billions, integers ? "Gop/s" : "GFLOP/s");
}

std::string ChosenTime(const Timing& timing) { return Cat(Approximately(timing), Time(timing.us)); }

std::string DefaultTime(const Timing& timing) {
  return timing.compared_us > 0 ? Cat(Approximately(timing), Time(timing.default_us)) : kUnknown;
}

std::string Speedup(const Timing& timing) {
  return timing.compared_us > 0 ? absl::StrFormat("%.2f×", timing.default_us / timing.us)
                                : kUnknown;
}

std::string RateOf(const Timing& timing) {
  if (!IsMeasured(timing) || timing.operations == 0) return kUnknown;
  return Rate(timing.operations / timing.us, timing.byte_operations > 0);
}

std::string ShareOfPeak(const Timing& timing) {
  return IsMeasured(timing) && timing.peak_us > 0 ? Percent(timing.peak_us / timing.us) : kUnknown;
}

Html TimeBars(const Timing& timing, double longest_us) {
  const Html chosen = {Bar("i.tuned", (timing.us - timing.estimated_us) / longest_us),
                       Bar("i.estimated", timing.estimated_us / longest_us)};
  return Tag("span.bars",
             {timing.compared_us > 0 ? Tag("span", Bar("i.default", timing.default_us / longest_us))
                                     : Html(),
              Tag("span", chosen)});
}

Html TimeLegend(const Timing& total) {
  Html keys;
  if (total.compared_us > 0) keys += Tag("span.key.default", "Default schedules");
  if (total.estimated_us < total.us) keys += Tag("span.key.tuned", "Tuned");
  if (total.estimated_us > 0) keys += Tag("span.key.estimated", "Not measured: an estimate");
  return Tag("p.legend", keys);
}

Html PeakMeter(const Timing& timing) {
  const std::string share = ShareOfPeak(timing);
  if (share == kUnknown) return share;
  return {Tag("span.meter.wide", Bar("i", timing.peak_us / timing.us)), Tag("span.share", share)};
}

void Table::AddRow(const std::vector<Html>& cells, bool chosen) {
  Html row;
  for (size_t i = 0; i < cells.size(); ++i) {
    row += Tag(Cat("td", columns_.at(i).classes).c_str(), cells[i]);
  }
  rows_ += Tag(chosen ? "tr.chosen" : "tr", row);
}

Html Table::ToHtml() const {
  Html headings;
  for (const Column& column : columns_) {
    headings += Tag(Cat("th", column.classes).c_str(), column.heading);
  }
  return Tag("div.scroll", Tag("table", {Tag("thead", Tag("tr", headings)), Tag("tbody", rows_)}));
}

}  // namespace whet::report
