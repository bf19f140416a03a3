// The table of operators.
#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "compiler/onnx/node.h"

namespace whet::importer {

struct Operator {
  std::string_view name;  // After its domain and a dot, unless it is a standard operator.
  // A letter for the type of each input. Inputs with a capital all have one type.
  //   a anything   n a number   f a float   s a float or i32   b bool
  //   i i32 or i64   q i8 or u8   z i8, u8 or i32   w any integer
  // Those after a '|' are optional, and a final '*' repeats the last.
  std::string_view signature;
  // Sets the node's outputs. It checks shapes and attributes itself.
  std::function<absl::Status(Node&)> import;
};

// Null if it is not supported.
const Operator* FindOperator(const FileNode& node);

absl::Status CheckSignature(const Operator& op, const std::vector<std::optional<Tensor>>& inputs);

// The parts of the table, each in the file or folder of that name.
std::vector<Operator> AttentionOperators();
std::vector<Operator> ConvolutionOperators();
std::vector<Operator> EinsumOperators();
std::vector<Operator> ElementwiseOperators();
std::vector<Operator> GatherOperators();
std::vector<Operator> GeneratorOperators();
std::vector<Operator> MatMulOperators();
std::vector<Operator> MicrosoftOperators();
std::vector<Operator> NormalizationOperators();
std::vector<Operator> OpaqueOperators();
std::vector<Operator> PoolOperators();
std::vector<Operator> QuantizeOperators();
std::vector<Operator> RecurrentOperators();
std::vector<Operator> ReductionOperators();
std::vector<Operator> ResizeOperators();
std::vector<Operator> SamplingOperators();
std::vector<Operator> ViewOperators();

}  // namespace whet::importer
