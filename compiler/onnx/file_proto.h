// The steps of ReadFile, for code that writes models as well as reading them.
#pragma once

#include <onnx/onnx_pb.h>

#include <filesystem>

#include "absl/status/statusor.h"
#include "compiler/onnx/external_data.h"
#include "compiler/onnx/file.h"

namespace whet::importer {

absl::StatusOr<onnx::ModelProto> ParseFile(const std::filesystem::path& path);

// Moves the weights out of `model`. Leaves `data_files` empty.
absl::StatusOr<File> TakeModel(onnx::ModelProto& model, ExternalData& external);

// Its type is a Refusal for a tensor of elements that Whet lacks, and BadInput for anything else.
FileInput DescribeInput(const onnx::ValueInfoProto& proto);

}  // namespace whet::importer
