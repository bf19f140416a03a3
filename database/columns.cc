#include "database/columns.h"

#include <cmath>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "proto/status.h"

namespace whet {

std::string SizesText(const std::map<std::string, int64_t>& sizes) {
  return absl::StrJoin(sizes, ",", absl::PairFormatter("="));
}

std::map<std::string, int64_t> ParseSizesText(const std::string& text) {
  std::map<std::string, int64_t> sizes;
  for (const absl::string_view part : absl::StrSplit(text, ',', absl::SkipEmpty())) {
    const std::pair<std::string, std::string> binding = absl::StrSplit(part, '=');
    int64_t size = 0;
    if (absl::SimpleAtoi(binding.second, &size)) sizes[binding.first] = size;
  }
  return sizes;
}

void SetSizes(const std::string& text, v1::Record& record) {
  for (const auto& [name, size] : ParseSizesText(text)) (*record.mutable_sizes())[name] = size;
}

std::string SamplesText(const google::protobuf::RepeatedField<double>& samples) {
  const auto format = [](std::string* text, double sample) {
    *text += std::isfinite(sample) ? Cat(sample) : "null";
  };
  return Cat("[", absl::StrJoin(samples, ",", format), "]");
}

v1::Job ParseSummary(int64_t id, const std::string& bytes) {
  v1::Job summary;
  summary.ParseFromString(bytes);
  summary.set_id(id);
  return summary;
}

}  // namespace whet
