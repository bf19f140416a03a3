// Encodes and decodes the columns that hold more than a number or a string.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "proto/whet.pb.h"

namespace whet {

// "m=7,n=64".
std::string SizesText(const std::map<std::string, int64_t>& sizes);
std::map<std::string, int64_t> ParseSizesText(const std::string& text);
void SetSizes(const std::string& text, v1::Record& record);

// A JSON array.
std::string SamplesText(const google::protobuf::RepeatedField<double>& samples);

v1::Job ParseSummary(int64_t id, const std::string& bytes);

}  // namespace whet
