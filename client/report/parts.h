// Numbers, bars and tables, as every section of a report writes them.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "client/report/html.h"
#include "client/report/times.h"

namespace whet::report {

// What a cell holds if there is nothing to say.
inline constexpr char kUnknown[] = "–";

// "3.41 ms", or kUnknown for 0.
std::string Time(double us);
std::string Percent(double fraction);
// "+4.7%" for a time of 1.047 times the winner's.
std::string Behind(double ratio);
// "142 GFLOP/s", or "Gop/s" for `integers`.
std::string Rate(double operations_per_us, bool integers);

// Each is kUnknown if the timing does not say. A time that is partly estimated starts with "≈".
std::string ChosenTime(const Timing& timing);
std::string DefaultTime(const Timing& timing);
std::string Speedup(const Timing& timing);
std::string RateOf(const Timing& timing);
std::string ShareOfPeak(const Timing& timing);

// The scale that fits the `total` of every row.
template <typename Rows>
double LongestUs(const Rows& rows) {
  double longest_us = 0;
  for (const auto& row : rows)
    longest_us = std::max({longest_us, row.total.us, row.total.default_us});
  return longest_us;
}

// The default and the chosen time, on a scale from 0 to `longest_us`.
Html TimeBars(const Timing& timing, double longest_us);
// Explains those of the bars that a part of `total` can have.
Html TimeLegend(const Timing& total);
// ShareOfPeak, beside a scale from 0 to the peak.
Html PeakMeter(const Timing& timing);

class Table {
 public:
  struct Column {
    const char* heading;
    const char* classes = "";  // As in ".number.wide".
  };

  explicit Table(std::vector<Column> columns) : columns_(std::move(columns)) {}

  void AddRow(const std::vector<Html>& cells, bool chosen = false);
  Html ToHtml() const;

 private:
  std::vector<Column> columns_;
  Html rows_;
};

}  // namespace whet::report
