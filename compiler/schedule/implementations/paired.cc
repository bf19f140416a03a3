#include "compiler/schedule/implementations/paired.h"

#include <algorithm>

#include "compiler/schedule/implementations/convolution.h"
#include "compiler/schedule/implementations/paired_guard.h"
#include "compiler/schedule/long_sums.h"

namespace whet {
namespace {

// With fewer terms, columns or weights, no core makes up for the work on each row and result.
constexpr int64_t kShortestSide = 64;
constexpr int64_t kFewestWeights = int64_t{96} * 128;

// Whether it is a short enough sum of f32, over one variable along which the data are stored.
bool IsRowProduct(const Program& program, const Convolution& found) {
  const Expr& data = found.image;
  const auto is_f32 = [](const Expr& each) { return each->type == Type::kF32; };
  if (!is_f32(found.sum) || !is_f32(data) || !is_f32(found.weight) || found.sum->vars.size() != 1 ||
      RunsOfSum(found.sum) || data->op != Op::kRead || IsConstantRead(program, data)) {
    return false;
  }
  return Flatten(data->indices, data->tensor.shape).StrideOf(found.sum->vars[0]) == 1;
}

class ProductPairer {
 public:
  ProductPairer(Rewritten& result, Stage& stage, Convolution found)
      : result_(result), stage_(stage), found_(std::move(found)), term_(found_.sum->vars[0]) {
    const std::set<Var> in_data = FreeVars(found_.image);
    const std::set<Var> in_weight = FreeVars(found_.weight);
    for (const Var& axis : stage.axes) {
      if (in_weight.contains(axis)) columns_.push_back(axis);
      if (in_weight.contains(axis) && !in_data.contains(axis)) width_ = width_ * axis.extent();
      if (!in_weight.contains(axis) && in_data.contains(axis)) height_ = height_ * axis.extent();
    }
  }

  bool IsLarge() const {
    constexpr int64_t kFewestRows = 8;
    const int64_t terms = term_.extent().constant_term();
    const int64_t width = width_.constant_term();
    return std::min(terms, width) >= kShortestSide && terms * width >= kFewestWeights &&
           height_.AsConstant().value_or(kFewestRows) >= kFewestRows;
  }

  void Run() {
    const PairedColumns columns = ScaleColumns(result_.program, Matrix());
    const Tensor weights = AddDerived(columns.scaling);
    std::vector<Stage> stages = columns.scaling;
    stages.insert(stages.end(), columns.facts.begin(), columns.facts.end());
    const Tensor facts = AddDerived(stages);

    const auto read = [&](const Tensor& tensor, const Index& first) {
      std::vector<Index> indices = {first};
      indices.insert(indices.end(), columns_.begin(), columns_.end());
      return Read(tensor, indices);
    };
    const Expr sum = Reduce(Op::kSum, {term_}, found_.image * read(weights, term_));
    // Plain terms would compute inlined data again for each panel. A stage with rules is not
    // inlined.
    const std::string& data = found_.image->tensor.name;
    if (result_.program.FindStage(data) != nullptr) result_.rules.try_emplace(data);
    stage_.body = ReplaceNode(stage_.body, found_.sum, sum * read(facts, PairedColumns::kUnit));
    result_.rules[stage_.tensor.name].pairing = {weights.name, read(facts, PairedColumns::kSurplus),
                                                 read(facts, PairedColumns::kNeed), AddMembers()};
  }

 private:
  std::string Name(const std::string& suffix) const {
    return UnusedName(result_.program, stage_.tensor.name + suffix);
  }

  // The weights may be a constant that the other implementation derived.
  Tensor AddDerived(std::vector<Stage> stages) {
    const Tensor& source = found_.weight->tensor;
    const auto derived = result_.derived.find(source.name);
    if (derived == result_.derived.end()) return result_.AddConstant(source, std::move(stages));
    const Program& earlier = derived->second;
    stages.insert(stages.begin(), earlier.stages.begin(), earlier.stages.end());
    return result_.AddConstant(earlier.operands[0].tensor, std::move(stages));
  }

  Stage Matrix() const {
    Shape shape = ExtentsOf(columns_);
    shape.insert(shape.begin(), term_.extent());
    return MakeStage(Name("_paired"), shape, [&](const std::vector<Index>& at) {
      Substitution position{{{term_, at[0]}}};
      for (size_t i = 0; i < columns_.size(); ++i) position.vars[columns_[i]] = at[i + 1];
      return Substitute(found_.weight, position);
    });
  }

  Tensor AddMembers() {
    const Extent paired = FloorDiv(term_.extent(), kPairedGroup) * kPairedGroup;
    const Stage members = MakeStage(Name("_members"), {2, term_.extent()}, [&](const auto& at) {
      return When({at[0] - FloorMod(at[1], kPairedGroup), paired - 1 - at[1]},
                  Literal(Type::kF32, 1), Literal(Type::kF32, 0));
    });
    return AddDerived({members});
  }

  Rewritten& result_;
  Stage& stage_;
  const Convolution found_;
  const Var term_;
  std::vector<Var> columns_;  // The axes that the weights depend on.
  Extent width_ = 1;          // Results that share a row.
  Extent height_ = 1;         // Results that share a column.
};

}  // namespace

std::optional<Rewritten> PairProducts(std::optional<Rewritten> rewritten) {
  if (!rewritten) return std::nullopt;
  bool paired = false;
  for (Stage& stage : rewritten->program.stages) {
    const std::optional<Convolution> found = MatchConvolution(rewritten->program, stage);
    if (!found || !IsRowProduct(rewritten->program, *found)) continue;
    ProductPairer pairer(*rewritten, stage, *found);
    if (!pairer.IsLarge()) continue;
    pairer.Run();
    paired = true;
  }
  return paired ? std::move(rewritten) : std::nullopt;
}

}  // namespace whet
