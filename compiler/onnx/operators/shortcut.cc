#include "compiler/onnx/operators/shortcut.h"

#include <set>
#include <string>
#include <vector>

#include "compiler/ir/scales.h"

namespace whet::importer {

absl::Status ResultWithShortcut(Node& node, Type type, const Shape& shape, const Body& exact,
                                const Body& shortcut) {
  WHET_RETURN_IF_ERROR(node.Result(type, shape, exact));
  if (IsEmpty(shape)) return absl::OkStatus();
  node.result_facts().shortcut = MakeStage(
      "", shape, [&](const Indices& at) { return Cast(type, shortcut(Aligned(shape, at))); });
  return absl::OkStatus();
}

bool IsMadeOfModerateScales(const Builder& builder, const Tensor& tensor, bool divisors) {
  constexpr size_t kMostSources = 64;
  if (!builder.facts(tensor).constant) return false;
  std::vector<Tensor> sources = {tensor};
  std::set<std::string> seen;
  for (size_t i = 0; i < sources.size(); ++i) {
    if (i == kMostSources) return false;
    if (!IsFloat(sources[i].type)) continue;
    if (const std::optional<Array>& array = builder.facts(sources[i]).array) {
      for (int64_t offset = 0; offset < array->size(); ++offset) {
        const double value = array->GetReal(offset);
        if (!IsModerateScale(divisors ? 1 / value : value)) return false;
      }
      continue;
    }
    for (const Expr& read : Reads(builder.Producer(sources[i])->body)) {
      if (seen.insert(read->tensor.name).second) sources.push_back(read->tensor);
    }
  }
  return true;
}

}  // namespace whet::importer
