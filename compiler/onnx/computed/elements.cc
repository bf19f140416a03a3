#include "compiler/onnx/computed/elements.h"

#include <algorithm>
#include <set>
#include <utility>

#include "compiler/ir/definitions.h"
#include "compiler/ir/limits.h"
#include "compiler/onnx/computed/origin.h"
#include "compiler/onnx/computed/value_bounds.h"
#include "compiler/onnx/file.h"
#include "compiler/onnx/fold.h"
#include "compiler/onnx/refusal.h"
#include "compiler/onnx/sizes/extents.h"
#include "proto/status.h"

namespace whet::importer {
namespace {

constexpr int kMostDerivedReads = 512;  // For one element. It also limits the depth.
constexpr int kMostNestedParts = 64;
// A closed range has its memory set aside, so a bound that is only a safeguard counts as none.
constexpr int64_t kLargestClosedBound = 1 << 16;
// Nothing says how large a computed size will be. This is about the number of frames in a spoken
// sentence, or of candidates in an image.
constexpr int64_t kTypicalComputedSize = 256;

// As users know it: "lengths[2]", or just "length".
std::string ElementName(const Expr& read) {
  return IsSingle(read->tensor) ? read->tensor.name
                                : Cat(read->tensor.name, Bracketed(read->indices));
}

std::string ElementKey(const Expr& origin, Reading reading) {
  return Cat(reading == Reading::kClamped ? "clamped/" : "element/", origin->tensor.name,
             Bracketed(origin->indices));
}

std::string OppositeKey(const Extent& symbol) { return Cat("opposite/", symbol.ToString()); }

// For the part above 0 of a value within `bounds`.
Dimension DimensionAboveZero(const Range& bounds, int64_t typical) {
  const int64_t highest = std::max<int64_t>(bounds.highest, 0);
  const Range range{std::clamp<int64_t>(bounds.lowest, 0, kLargestClosedBound),
                    highest > kLargestClosedBound ? Range::kOpen : highest};
  return {.range = range, .typical = {std::clamp(typical, range.lowest, range.highest)}};
}

// Which of the elements that a formula is made from may become symbols.
enum class Leaves : uint8_t {
  kNone,
  kBounded,
  kAny,  // If one is too large for a symbol, so is the formula.
};

// The same for what `body` reads, where `leaves` holds for its value.
Leaves LeavesOf(const Expr& body, Leaves leaves) {
  Visit(body, [&](const Expr& e) {
    const bool may_shrink = e->op > Op::kLookup && e->op != Op::kAdd && e->op != Op::kMul;
    if (may_shrink) leaves = std::min(leaves, Leaves::kBounded);
    if (IsReduction(e->op)) leaves = Leaves::kNone;
  });
  return leaves;
}

class ElementReader {
 public:
  // Without a `reading`, it makes no symbols.
  ElementReader(Builder& builder, std::optional<Reading> reading)
      : builder_(builder), reading_(reading) {}

  std::optional<Expr> Derived(const Expr& read) {
    reads_left_ = kMostDerivedReads;
    if (!reading_) return Derive(read, Leaves::kNone);
    return Derive(read, reading_ == Reading::kClamped ? Leaves::kBounded : Leaves::kAny);
  }

  absl::StatusOr<Extent> AsWholeNumber(const Expr& read) {
    if (const std::optional<Expr> known = Known(read)) return Whole(read, *known);
    const Reading reading = reading_.value_or(Reading::kSigned);
    const bool clamps = reading == Reading::kClamped;
    const std::optional<Expr> origin = OriginOf(builder_, read, !clamps);
    if (origin && clamps) {
      if (auto earlier = builder_.Recall(ElementKey(*origin, reading))) return *std::move(earlier);
    }
    const std::optional<Expr> derived = Derived(read);
    WHET_RETURN_IF_ERROR(failure_);
    if (!derived) return origin ? NewSymbols(read, *origin, reading) : NotWhole(read);
    WHET_ASSIGN_OR_RETURN(Extent value, Whole(read, *derived));
    if (reading != Reading::kSize || ProveNonNegative(value, builder_.ranges()) ||
        !builder_.IsComputed(value)) {
      return value;
    }
    builder_.AddCondition({value,
                           {{ElementName(origin.value_or(read)), value}},
                           Cat("must be at least 0 for ", Escaped(builder_.node()))});
    value = PositivePart(builder_, value);
    if (origin) builder_.Remember(ElementKey(*origin, reading), value);
    return value;
  }

 private:
  static absl::Status NotWhole(const Expr& read) {
    return BadInput(Quoted(read->tensor.name), " must hold whole numbers");
  }

  static absl::StatusOr<Extent> Whole(const Expr& read, const Expr& known) {
    std::optional<Extent> extent = AsExtent(known);
    if (!extent) return NotWhole(read);
    return *std::move(extent);
  }

  std::optional<Expr> Known(const Expr& read) const {
    const Index offset = Flatten(read->indices, read->tensor.shape);
    return builder_.Known(read->tensor, offset.AsConstant().value_or(-1));
  }

  std::optional<Expr> Derive(const Expr& read, Leaves leaves) {
    if (std::optional<Expr> known = Known(read)) return known;
    if (--reads_left_ < 0 || !IsInsideTensor(builder_, read)) return std::nullopt;
    if (read->type == Type::kBool) return DeriveFlag(read);
    // Folding keeps no symbols in narrower types.
    const std::optional<Expr> origin =
        ByteSize(read->type) >= 4 ? OriginOf(builder_, read, leaves == Leaves::kAny) : std::nullopt;
    if (!origin) return DeriveFromProducer(read, leaves);
    if (const auto earlier = builder_.Recall(ElementKey(*origin, Reading::kSigned))) {
      return Number(read->type, *earlier);
    }
    std::optional<Expr> value = DeriveFromProducer(read, leaves);
    if (value || leaves == Leaves::kNone) return value;
    const Range bounds = ValueBounds(builder_, Cast(Type::kI64, *origin));
    if (bounds.lowest < 0 || (leaves == Leaves::kBounded && bounds.highest > kMaxOpenSize)) {
      return std::nullopt;
    }
    const absl::StatusOr<Extent> size = NewSymbols(read, *origin, Reading::kSize);
    failure_.Update(size.status());
    return size.ok() ? std::optional(Number(read->type, *size)) : std::nullopt;
  }

  std::optional<Expr> DeriveFlag(const Expr& read) {
    const Range bounds = ValueBounds(builder_, read);
    if (bounds.lowest == bounds.highest) return IntegerLiteral(Type::kBool, bounds.lowest);
    return DeriveFromProducer(read, Leaves::kNone);
  }

  std::optional<Expr> DeriveFromProducer(const Expr& read, Leaves leaves) {
    if (const std::optional<Tensor> outer = builder_.Uncaptured(read->tensor)) {
      return Derive(Read(*outer, read->indices), leaves);
    }
    const Stage* producer = builder_.Producer(read->tensor);
    if (producer == nullptr) return std::nullopt;
    const Expr body = ElementAt(*producer, read->indices);
    const Leaves inner = LeavesOf(body, leaves);
    const auto definition = [&](const Tensor& tensor, const Indices& at) {
      return Derive(Read(tensor, at), inner);
    };
    return FoldElement(body, definition, builder_.ranges());
  }

  absl::StatusOr<Extent> NewSymbols(const Expr& read, const Expr& origin, Reading reading) {
    const Range bounds = ValueBounds(builder_, Cast(Type::kI64, origin));
    WHET_ASSIGN_OR_RETURN(const Tensor tensor, builder_.Capture(builder_.Use(origin->tensor, {})));
    const Expr value = Cast(Type::kI64, Read(tensor, origin->indices));
    const std::string name =
        ElementName(std::ranges::all_of(origin->indices, &Index::is_constant) ? origin : read);
    const bool is_signed = reading != Reading::kSize && bounds.lowest < 0;
    const auto at_least = [](const Expr& e, double end) {
      return Binary(Op::kMax, e, Like(e, end));
    };
    WHET_ASSIGN_OR_RETURN(Extent extent,
                          ReadSymbol(name, is_signed ? at_least(value, 0) : value, reading,
                                     DimensionAboveZero(bounds, kTypicalComputedSize)));
    if (is_signed) {
      // The lowest i64 cannot be negated.
      const Expr negated = Unary(Op::kNeg, at_least(value, -0x1p62));
      WHET_ASSIGN_OR_RETURN(const Extent below,
                            ReadSymbol(Cat(name, "/negated"), at_least(negated, 0), reading,
                                       DimensionAboveZero({-bounds.highest, -bounds.lowest}, 0)));
      builder_.Remember(OppositeKey(extent), below);
      builder_.Remember(OppositeKey(below), extent);
      extent = extent - below;
    }
    builder_.Remember(ElementKey(origin, reading), extent);
    return extent;
  }

  absl::StatusOr<Extent> ReadSymbol(const std::string& name, Expr value, Reading reading,
                                    Dimension dimension) {
    if (reading == Reading::kClamped) {
      value = Binary(Op::kMin, value, IntegerLiteral(Type::kI64, kMaxOpenSize));
    }
    WHET_ASSIGN_OR_RETURN(const Tensor size,
                          builder_.AddStage(Cat(name, "/size"), Type::kI64, {},
                                            [&](const Indices&) { return value; }));
    return builder_.SizeFrom(size, name, std::move(dimension));
  }

  Builder& builder_;
  std::optional<Reading> reading_;
  int reads_left_ = 0;
  absl::Status failure_;
};

// A read of each element, if they are few enough for a list.
absl::StatusOr<std::vector<Expr>> ReadsOfList(const Tensor& tensor) {
  const std::optional<int64_t> count = ElementCount(tensor.shape).AsConstant();
  if (!count) {
    return Refusal(Quoted(tensor.name), " has shape ", Bracketed(tensor.shape),
                   ", but its length must be known when compiling");
  }
  if (*count > kMaxNodeArity) return BadInput(Quoted(tensor.name), " has too many elements");
  std::vector<Expr> reads;
  for (int64_t i = 0; i < *count; ++i) reads.push_back(Read(tensor, Unflatten(i, tensor.shape)));
  return reads;
}

int64_t TypicalValueOf(const Builder& builder, const Extent& formula) {
  std::set<std::string> symbols;
  formula.CollectSymbols(symbols);
  Sizes sizes;
  for (const std::string& symbol : symbols) {
    const Dimension& dimension = builder.dimensions().at(symbol);
    sizes[symbol] = dimension.typical.empty() ? dimension.range.lowest : dimension.typical.back();
  }
  return formula.Evaluate(sizes);
}

// Messages and descriptions write a definition out in full, and a chain of definitions that each
// use the last one twice doubles with every link. So a long one is a size that a stage computes.
Extent AddSymbolWithValue(Builder& builder, const std::string& name, const Extent& formula,
                          Dimension dimension) {
  const Extent full = WithoutDefinitions(formula, builder.dimensions());
  if (CountParts(full) - std::ssize(full.terms()) <= kMostNestedParts) {
    dimension.definition = formula;
    return builder.AddSymbol(name, std::move(dimension));
  }
  const absl::StatusOr<Tensor> value = builder.AddStage(
      name, Type::kI64, {}, [&](const Indices&) { return Number(Type::kI64, formula); });
  WHET_CHECK(value.ok(), "a scalar breaks no limit");
  const absl::StatusOr<Extent> symbol = builder.SizeFrom(*value, name, std::move(dimension));
  WHET_CHECK(symbol.ok(), "a scalar breaks no limit");
  return *symbol;
}

}  // namespace

absl::StatusOr<Shape> ElementsAsExtents(Builder& builder, const Tensor& tensor, Reading reading) {
  WHET_ASSIGN_OR_RETURN(const std::vector<Expr> reads, ReadsOfList(tensor));
  ElementReader reader(builder, reading);
  Shape extents;
  for (const Expr& read : reads) {
    WHET_ASSIGN_OR_RETURN(extents.emplace_back(), reader.AsWholeNumber(read));
  }
  return extents;
}

std::optional<std::vector<Expr>> DerivedElements(Builder& builder, const Tensor& tensor) {
  const absl::StatusOr<std::vector<Expr>> reads = ReadsOfList(tensor);
  if (!reads.ok()) return std::nullopt;
  ElementReader reader(builder, std::nullopt);
  std::vector<Expr> elements;
  for (const Expr& read : *reads) {
    std::optional<Expr> element = reader.Derived(read);
    if (!element) return std::nullopt;
    elements.push_back(*std::move(element));
  }
  return elements;
}

bool IsWholeNumber(const Builder& builder, const Tensor& tensor) {
  return IsSingle(tensor) &&
         OriginOf(builder, Read(tensor, Indices(tensor.shape.size())), /*small=*/true).has_value();
}

Extent PositivePart(const Builder& builder, const Extent& value) {
  const std::vector<Index::Term>& terms = value.terms();
  if (value.constant_term() == 0 && terms.size() == 2 &&
      terms[0].coefficient == -terms[1].coefficient) {
    const Extent first(Index::Term{1, terms[0].factors});
    if (builder.Recall(OppositeKey(first)) == Extent(Index::Term{1, terms[1].factors})) {
      return Extent(terms[terms[0].coefficient > 0 ? 0 : 1]);
    }
  }
  return Greatest(value, 0, builder.ranges());
}

Extent SymbolFor(Builder& builder, const std::string& name, const Extent& formula,
                 const Extent& most) {
  const Atom* atom = formula.AsAtom();
  if (formula.is_constant() || (atom != nullptr && !atom->has_operands())) return formula;
  const std::string key = Cat("formula/", formula.ToString());
  if (std::optional<Extent> earlier = builder.Recall(key)) return *std::move(earlier);
  Range range = NumericBounds(formula, builder.ranges());
  range.highest = std::min(range.highest, NumericBounds(most, builder.ranges()).highest);
  range.highest =
      range.highest >= kMaxOpenSize ? Range::kOpen : std::max<int64_t>(range.highest, 0);
  range.lowest = std::clamp<int64_t>(range.lowest, 0, range.highest);
  // Nothing can be tuned at a size of 0.
  const int64_t typical = TypicalValueOf(builder, formula);
  const Dimension dimension{.range = range,
                            .typical = {std::clamp(typical > 0 ? typical : kTypicalComputedSize,
                                                   range.lowest, range.highest)}};
  const Extent symbol = AddSymbolWithValue(builder, name, formula, dimension);
  builder.Remember(key, symbol);
  return symbol;
}

}  // namespace whet::importer
