// A convolution with constant weights as a matrix product: one stage copies the window of each
// output pixel into a row (im2col), and a sum over one variable multiplies those by the weights.
//
// The product has one long inner loop, with no padding, strides or masks in it. The price is a copy
// as many times the image as the window has taps, and multiplying the padding, which the direct
// form skips. So it pays with few channels, where the direct form's inner loop is short, and with
// channels first, where that loop has to mask or gather.
//
// Both copies may widen bytes to i16. Without VNNI, x86 has an exact dot product only for those,
// and widening each byte once here takes a third of the instructions out of the inner loop. That
// pays for a dense layer too, unless it has so few rows that fetching the doubled weights sets its
// pace.

#include "compiler/schedule/implementations/convolution.h"
#include "compiler/schedule/implementations/implementation.h"

namespace whet {
namespace {

// Each tap gets its own loops. With more the code would be too long, so divisions find the tap.
constexpr int64_t kMostCopiedTaps = 64;

// An axis of the stage on which the image depends, through axis / group alone.
struct PixelAxis {
  Var axis;
  int64_t group;
};

// How many neighbouring filters along `axis` read the same channels.
int64_t GroupSize(const Expr& image, const Var& axis) {
  for (const Index& index : Unpadded(image)->indices) {
    for (const Index::Term& term : index.terms()) {
      const Atom& atom = *term.factors[0];
      if (atom.kind != Atom::Kind::kDiv || atom.a != axis || !atom.b.is_constant()) continue;
      const Var group("group", CeilDiv(axis.extent(), atom.b));
      const Var member("member", atom.b);
      if (!FreeVars(Substitute(image, {{{axis, group * atom.b + member}}})).contains(member)) {
        return atom.b.constant_term();
      }
    }
  }
  return 1;
}

class MatmulRewriter {
 public:
  MatmulRewriter(Rewritten& result, Stage stage, Convolution found, bool widen)
      : result_(result),
        stage_(std::move(stage)),
        found_(std::move(found)),
        widen_(widen),
        terms_(found_.taps) {
    terms_.insert(terms_.end(), found_.channels.begin(), found_.channels.end());
    const std::set<Var> in_image = FreeVars(found_.image);
    const std::set<Var> in_weight = FreeVars(found_.weight);
    for (const Var& axis : stage_.axes) {
      if (in_image.contains(axis)) pixels_.push_back({axis, GroupSize(found_.image, axis)});
      if (!in_weight.contains(axis)) continue;
      filters_.push_back(axis);
      reused_ =
          reused_ || (in_image.contains(axis) ? pixels_.back().group > 1 : axis.extent() != 1);
    }
    // The copy is stored in the image's order, so that whole vectors are copied. But a dot product
    // needs its bytes side by side.
    terms_last_ = ByteSize(found_.image->type) == 1 ||
                  (!found_.channels.empty() &&
                   UsesAny(Unpadded(found_.image)->indices.back(), found_.channels));
  }

  // Does nothing where each copied element would be used once, as in a depthwise convolution.
  void Run() {
    if (!reused_) return;
    const Tensor matrix = AddMatrix();
    const Stage columns = Columns();
    StageRules& rules = result_.rules[columns.tensor.name];
    if (CopiesByTap()) rules.cut_axis = static_cast<int>(pixels_.size());
    ReplaceStage(result_.program, {columns, Product(columns.tensor, matrix)});
  }

 private:
  // Whether a pixel has fewer bytes than a vector has lanes, and those under the window's last
  // axis follow each other. They are then copied together, as if they were one tap's channels.
  bool CopiesRows() const {
    constexpr int64_t kFewChannels = 8;
    const Expr& read = Unpadded(found_.image);
    const Extent channels = CountOf(found_.channels);
    return found_.on_bytes && !found_.taps.empty() && channels.constant_term() < kFewChannels &&
           Flatten(read->indices, read->tensor.shape).StrideOf(found_.taps.back()) == channels;
  }

  // The terms that are copied together, and those that number the copies.
  std::vector<Var> InnerTerms() const { return {terms_.begin() + OuterCount(), terms_.end()}; }
  std::vector<Var> OuterTerms() const { return {terms_.begin(), terms_.begin() + OuterCount()}; }
  int64_t OuterCount() const { return std::ssize(found_.taps) - (CopiesRows() ? 1 : 0); }

  int64_t TapCount() const { return CountOf(OuterTerms()).constant_term(); }
  bool CopiesByTap() const { return terms_last_ && TapCount() <= kMostCopiedTaps; }

  // The image, with the padding along a row tested once for all of it if it is copied together.
  Expr ImageToCopy() const {
    const Expr& image = found_.image;
    if (!CopiesRows() || image->op != Op::kWhen) return image;
    const Var& tap = found_.taps.back();
    std::vector<Index> at_ends;
    std::vector<Index> others;
    for (const Index& condition : image->indices) {
      if (!condition.StrideOf(tap)) return image;
      if (!condition.Uses(tap)) {
        others.push_back(condition);
        continue;
      }
      at_ends.push_back(Substitute(condition, {{{tap, 0}}}));
      at_ends.push_back(Substitute(condition, {{{tap, tap.extent() - 1}}}));
    }
    return When(at_ends, When(others, image->operands[0], image->operands[1]), image);
  }

  Expr Copied(const Expr& element, const Substitution& position) const {
    return Cast(widen_ ? Type::kI16 : element->type, Substitute(element, position));
  }

  // A position in the columns, or their shape.
  std::vector<Index> WithTerm(std::vector<Index> pixel, const Index& term) const {
    pixel.insert(terms_last_ ? pixel.end() : pixel.begin(), term);
    return pixel;
  }

  Tensor AddMatrix() {
    Shape shape = ExtentsOf(filters_);
    shape.insert(shape.begin(), CountOf(terms_));
    const std::string name = UnusedName(result_.program, stage_.tensor.name + "_matrix");
    const Stage matrix = MakeStage(name, shape, [&](const std::vector<Index>& at) {
      Substitution position;
      SetJointIndex(terms_, at[0], position);
      for (size_t i = 0; i < filters_.size(); ++i) position.vars[filters_[i]] = at[i + 1];
      return Copied(found_.weight, position);
    });
    const bool small = result_.program.FindOperand(found_.weight->tensor.name)->mostly_small;
    Tensor added = result_.AddConstant(found_.weight->tensor, {matrix});
    result_.program.operands.back().mostly_small = small && !widen_;
    return added;
  }

  // The images under the taps [first, end), concatenated along their channels.
  Expr ShiftedImages(Substitution position, const Index& term, int64_t first, int64_t end) const {
    const Extent channels = CountOf(InnerTerms());
    if (const int64_t middle = (first + end) / 2; middle > first) {
      return When({channels * middle - 1 - term}, ShiftedImages(position, term, first, middle),
                  ShiftedImages(position, term, middle, end));
    }
    SetJointIndex(OuterTerms(), first, position);
    SetJointIndex(InnerTerms(), term - channels * first, position);
    return Copied(ImageToCopy(), position);
  }

  Stage Columns() const {
    Shape shape;
    for (const auto& [axis, group] : pixels_) shape.push_back(CeilDiv(axis.extent(), group));
    const std::string name = UnusedName(result_.program, stage_.tensor.name + "_columns");
    return MakeStage(name, WithTerm(shape, CountOf(terms_)), [&](const std::vector<Index>& at) {
      Substitution position;
      for (size_t i = 0; i < pixels_.size(); ++i) {
        position.vars[pixels_[i].axis] = at[terms_last_ ? i : i + 1] * pixels_[i].group;
      }
      const Index& term = terms_last_ ? at.back() : at.front();
      if (CopiesByTap()) return ShiftedImages(position, term, 0, TapCount());
      SetJointIndex(terms_, term, position);
      return Copied(found_.image, position);
    });
  }

  Stage Product(const Tensor& columns, const Tensor& matrix) const {
    const Var term("k", CountOf(terms_));
    std::vector<Index> pixel;
    for (const auto& [axis, group] : pixels_) pixel.push_back(FloorDiv(axis, group));
    std::vector<Index> weight = {term};
    weight.insert(weight.end(), filters_.begin(), filters_.end());
    const Type type = found_.sum->type;
    const Expr sum =
        Reduce(Op::kSum, {term},
               Cast(type, Read(columns, WithTerm(pixel, term))) * Cast(type, Read(matrix, weight)));
    return {stage_.tensor, stage_.axes, ReplaceNode(stage_.body, found_.sum, sum)};
  }

  Rewritten& result_;
  const Stage stage_;
  const Convolution found_;
  const bool widen_;
  std::vector<Var> terms_;  // The taps, then the channels.
  std::vector<PixelAxis> pixels_;
  std::vector<Var> filters_;  // The axes that the weights depend on.
  bool reused_ = false;
  bool terms_last_ = false;
};

std::optional<Rewritten> Matmul(const Program& workload, bool widen) {
  const Program live = RemoveDeadStages(workload);
  Rewritten result{live};
  for (const Stage& stage : live.stages) {
    const std::optional<Convolution> found = MatchConvolution(live, stage);
    if (found && (widen ? found->on_bytes : !found->taps.empty())) {
      MatmulRewriter(result, stage, *found, widen).Run();
    }
  }
  return result.derived.empty() ? std::nullopt : std::optional(std::move(result));
}

}  // namespace

std::optional<Rewritten> AsMatmul(const Program& workload) { return Matmul(workload, false); }

std::optional<Rewritten> WidenedMatmul(const Program& workload) { return Matmul(workload, true); }

}  // namespace whet
