#include "compiler/onnx/operators/operators.h"

#include <algorithm>
#include <map>
#include <string>

#include "absl/strings/ascii.h"

namespace whet::importer {
namespace {

// What `letter` of a signature asks for, or null if `type` is that.
const char* UnmetRequirement(char letter, Type type) {
  const bool byte = type == Type::kI8 || type == Type::kU8;
  switch (absl::ascii_tolower(letter)) {
    case 'n':
      return type != Type::kBool ? nullptr : "a number";
    case 'f':
      return IsFloat(type) ? nullptr : "a float";
    case 's':
      return IsFloat(type) || type == Type::kI32 ? nullptr : "a float or i32";
    case 'b':
      return type == Type::kBool ? nullptr : "bool";
    case 'i':
      return type == Type::kI32 || type == Type::kI64 ? nullptr : "i32 or i64";
    case 'w':
      return IsInteger(type) ? nullptr : "an integer";
    case 'q':
      return byte ? nullptr : "i8 or u8";
    case 'z':
      return byte || type == Type::kI32 ? nullptr : "i8, u8 or i32";
    default:
      return nullptr;
  }
}

std::map<std::string_view, Operator> AllOperators() {
  std::map<std::string_view, Operator> all;
  for (const auto part :
       {AttentionOperators, MicrosoftOperators, OpaqueOperators, RecurrentOperators,
        SamplingOperators, ConvolutionOperators, EinsumOperators, ElementwiseOperators,
        GatherOperators, GeneratorOperators, MatMulOperators, NormalizationOperators, PoolOperators,
        QuantizeOperators, ReductionOperators, ResizeOperators, ViewOperators}) {
    for (const Operator& op : part()) all.emplace(op.name, op);
  }
  return all;
}

}  // namespace

const Operator* FindOperator(const FileNode& node) {
  static const std::map<std::string_view, Operator> kOperators = AllOperators();
  const auto found =
      kOperators.find(node.domain.empty() ? node.op : Cat(node.domain, ".", node.op));
  return found == kOperators.end() ? nullptr : &found->second;
}

absl::Status CheckSignature(const Operator& op, const std::vector<std::optional<Tensor>>& inputs) {
  std::string letters(op.signature);
  const size_t first_optional = letters.find('|');
  std::erase(letters, '|');
  if (letters.ends_with('*')) {
    letters.pop_back();
    letters.resize(std::max(letters.size(), inputs.size()), letters.back());
  }
  const size_t required = std::min(first_optional, letters.size());
  if (inputs.size() > letters.size()) {
    return BadInput("it has ", inputs.size(), " inputs, but takes at most ", letters.size());
  }
  const Tensor* first = nullptr;
  for (size_t i = 0; i < letters.size(); ++i) {
    const std::optional<Tensor>& input = i < inputs.size() ? inputs[i] : std::nullopt;
    if (!input) {
      if (i < required) return BadInput("input ", i, " is missing");
      continue;
    }
    if (const char* wanted = UnmetRequirement(letters[i], input->type)) {
      return BadInput(Quoted(input->name), " is ", TypeName(input->type), " instead of ", wanted);
    }
    if (!absl::ascii_isupper(letters[i])) continue;
    if (first == nullptr) first = &inputs[i].value();
    if (first->type != input->type) {
      return BadInput(Quoted(first->name), " is ", TypeName(first->type), " but ",
                      Quoted(input->name), " is ", TypeName(input->type));
    }
  }
  return absl::OkStatus();
}

}  // namespace whet::importer
