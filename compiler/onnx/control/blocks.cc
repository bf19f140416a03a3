#include "compiler/onnx/control/blocks.h"

#include <algorithm>
#include <set>
#include <string>

namespace whet::importer {

bool IsOuter(const Builder& builder, const Extent& extent, const SymbolRanges& outer) {
  std::set<std::string> symbols;
  extent.CollectSymbols(symbols);
  return std::ranges::all_of(symbols, [&](const std::string& s) {
    return outer.contains(s) || !builder.IsComputed(Index::Symbol(s));
  });
}

absl::StatusOr<Tensor> Local(Node& node, const Tensor& tensor) {
  // After a failure, the tensor may be a placeholder that the builder does not know.
  WHET_RETURN_IF_ERROR(node.failure());
  return node.builder().Capture(node.builder().Use(tensor, {}));
}

absl::StatusOr<Tensor> Argument(Node& node, const Tensor& tensor, bool as_stage) {
  WHET_ASSIGN_OR_RETURN(const Tensor local, Local(node, tensor));
  return node.builder().Export(local, as_stage);
}

absl::StatusOr<Tensor> NewStage(Node& node, std::string_view role, Type type, const Shape& shape,
                                const Body& body) {
  WHET_RETURN_IF_ERROR(node.failure());
  return node.builder().AddStage(node.PartName(role), type, shape, body);
}

absl::StatusOr<Tensor> Moved(Node& node, std::string_view role, const Tensor& tensor,
                             const Shape& shape,
                             const std::function<Indices(const Indices&)>& source) {
  WHET_ASSIGN_OR_RETURN(const Tensor local, Local(node, tensor));
  return NewStage(node, role, local.type, shape, [&](const Indices& at) {
    const Expr zero = Literal(local.type, 0);
    return IsEmpty(local.shape) ? zero : PaddedRead(local, source(at), zero);
  });
}

absl::StatusOr<Tensor> MoveAxis(Node& node, const Tensor& tensor, int from, int to) {
  if (from == to) return tensor;
  return Moved(node, "transposed", tensor,
               WithAxis(WithoutAxis(tensor.shape, from), to, tensor.shape[from]),
               [&](const Indices& at) { return WithAxis(WithoutAxis(at, to), from, at[to]); });
}

absl::StatusOr<Extent> SizeOf(Node& node, std::string_view role, const Expr& value) {
  WHET_ASSIGN_OR_RETURN(const Tensor size, NewStage(node, role, Type::kI64, {},
                                                    [&](const Indices&) { return value; }));
  return node.builder().SizeFrom(size, node.PartName(role), {.range = {0, Range::kOpen}});
}

Indices WithAxis(Indices indices, int axis, Index index) {
  indices.insert(indices.begin() + axis, std::move(index));
  return indices;
}

Indices WithoutAxis(Indices indices, int axis) {
  indices.erase(indices.begin() + axis);
  return indices;
}

}  // namespace whet::importer
