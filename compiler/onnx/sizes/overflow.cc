#include "compiler/onnx/sizes/overflow.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <string>

#include "compiler/ir/limits.h"

namespace whet::importer {
namespace {

// A product of open symbols, each as often as it is a factor.
using Powers = std::multiset<std::string>;
// The largest coefficient that each has.
using Products = std::map<Powers, double>;

constexpr size_t kMostProducts = 256;

class Growth {
 public:
  explicit Growth(const SymbolRanges& ranges) : ranges_(ranges) {}

  // The terms of a polynomial that is at least as large as the index. Divisions shrink nothing.
  Products Of(const Index& index) const {
    Products sum;
    for (const Index::Term& term : index.terms()) {
      Products product = {{{}, std::abs(static_cast<double>(term.coefficient))}};
      for (const AtomRef& atom : term.factors) product = Times(product, Of(*atom));
      Merge(product, sum);
    }
    Merge({{{}, std::abs(static_cast<double>(index.constant_term()))}}, sum);
    return sum;
  }

  static void Merge(const Products& from, Products& into) {
    for (const auto& [powers, factor] : from) into[powers] = std::max(into[powers], factor);
  }

  static Products Times(const Products& a, const Products& b) {
    Products product;
    for (const auto& [left, left_factor] : a) {
      for (const auto& [right, right_factor] : b) {
        Powers both = left;
        both.insert(right.begin(), right.end());
        if (product.size() < kMostProducts) Merge({{both, left_factor * right_factor}}, product);
      }
    }
    return product;
  }

 private:
  Products Of(const Atom& atom) const {
    if (atom.kind == Atom::Kind::kSymbol) {
      const Range& range = ranges_.at(atom.name);
      if (range.open()) return {{{atom.name}, 1}};
      return {{{}, static_cast<double>(range.highest)}};
    }
    Products either = Of(atom.a);
    if (atom.kind >= Atom::Kind::kMin) Merge(Of(atom.b), either);
    return either;
  }

  const SymbolRanges& ranges_;
};

// Whether the limits on sizes and on tensors keep the product small enough.
bool IsBounded(const Powers& powers, double factor, const Products& shapes) {
  const double by_sizes = std::pow(static_cast<double>(kMaxOpenSize), powers.size());
  if (factor * by_sizes <= kMaxAddressMagnitude || powers.empty()) return true;
  return std::ranges::any_of(shapes, [&](const auto& shape) {
    return std::ranges::includes(shape.first, powers) &&
           factor * kMaxTensorElements <= kMaxAddressMagnitude * std::max(shape.second, 1.0);
  });
}

Condition LimitOnProduct(const Powers& powers, double factor) {
  const auto most = static_cast<int64_t>(kMaxAddressMagnitude / factor);
  Condition condition;
  Extent product = 1;
  for (const std::string& name : powers) product = product * Index::Symbol(name);
  condition.slack = most - product;
  condition.subjects = {{product.ToString(), product}};
  condition.requirement = "must be small enough for the model's indices to fit in 64 bits";
  return condition;
}

}  // namespace

void GuardAgainstOverflow(Model& model) {
  const SymbolRanges ranges = RangesOf(model.dimensions);
  if (std::ranges::none_of(ranges, [](const auto& entry) { return entry.second.open(); })) return;
  const Growth growth(ranges);
  std::set<Shape> shapes;
  std::set<Index> indices;
  for (const Operand& operand : model.program.operands) shapes.insert(operand.tensor.shape);
  for (const Stage& stage : model.program.stages) {
    shapes.insert(stage.tensor.shape);
    Visit(stage.body, [&](const Expr& node) {
      indices.insert(node->indices.begin(), node->indices.end());
      for (const Var& var : node->vars) indices.insert(var.extent());
    });
  }
  Products held;
  for (const Shape& shape : shapes) Growth::Merge(growth.Of(ElementCount(shape)), held);
  Products needed;
  for (const Index& index : indices) Growth::Merge(growth.Of(index), needed);

  const std::set<std::string> computed = model.ComputedSymbols();
  const auto is_computed = [&](const std::string& name) { return computed.contains(name); };
  for (const auto& [powers, factor] : needed) {
    if (IsBounded(powers, factor, held) || std::ranges::any_of(powers, is_computed)) continue;
    model.conditions.push_back(LimitOnProduct(powers, factor));
  }
}

}  // namespace whet::importer
