#include "tuner/dashboard/loop_nest.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "compiler/ir/text/text.h"
#include "compiler/schedule/contraction.h"
#include "compiler/schedule/device.h"
#include "compiler/schedule/lowering/attention_nest.h"
#include "compiler/schedule/lowering/lower.h"
#include "proto/status.h"

namespace whet {
namespace {

// Winograd's transforms run to thousands of characters, which say nothing about the schedule.
constexpr size_t kLongestExpression = 200;
constexpr size_t kShortenedExpression = 80;
constexpr size_t kLastNoteColumn = 56;

using Notes = std::vector<std::string>;

// Indented lines, with their notes in one column.
class Listing {
 public:
  void Add(int depth, const std::string& code, const Notes& notes = {}) {
    lines_.emplace_back(std::string(2 * depth, ' ') + code, absl::StrJoin(notes, "; "));
  }

  std::string Text() const {
    size_t column = 0;
    for (const auto& [code, note] : lines_) {
      if (!note.empty() && code.size() <= kLastNoteColumn) column = std::max(column, code.size());
    }
    std::string text;
    for (auto [code, note] : lines_) {
      if (!note.empty()) code.resize(std::max(code.size(), column), ' ');
      text += Cat(code, note.empty() ? "" : "  # ", note, "\n");
    }
    return text;
  }

 private:
  std::vector<std::pair<std::string, std::string>> lines_;
};

std::string Plural(int64_t count, const char* noun) {
  return Cat(count, " ", noun, count == 1 ? "" : "s");
}

std::string ArrayText(Type type, const Shape& shape) {
  const auto print = [](std::string* text, const Extent& extent) { *text += extent.ToString(); };
  return Cat(TypeName(type), "[", absl::StrJoin(shape, ", ", print), "]");
}

// The names that variables are printed under.
class LoopNames {
 public:
  void Give(const Var& var, std::string name) {
    renaming_.vars.emplace(var, in_order_.emplace_back(std::move(name), var.extent()));
  }

  std::string Print(const Index& index) const { return Substitute(index, renaming_).ToString(); }

  // Borrows the printer of programs, by way of a stage that has `expr` as its body.
  std::string Print(const Expr& expr) const {
    const Stage stage{{"_", Type::kBool, {}}, in_order_, Substitute(expr, renaming_)};
    const std::string program = ToString(Program{.stages = {stage}});
    constexpr std::string_view kBeforeBody = ": bool[] = ";
    std::string text = absl::StrReplaceAll(
        program.substr(program.find(kBeforeBody) + kBeforeBody.size()),
        {{"\n  where", " where"}, {",\n        ", ", "}, {"\n", ""}, {"[]", ""}});
    if (text.size() <= kLongestExpression) return text;
    return Cat(text.substr(0, text.rfind(' ', kShortenedExpression)), " ...");
  }

 private:
  Substitution renaming_;
  std::vector<Var> in_order_;
};

// The loops must match those of compiler/codegen/nest.cc and tile.cc.
class NestPrinter {
 public:
  NestPrinter(const Nest& nest, LoopNames names, int depth, Listing& listing)
      : nest_(nest),
        schedule_(nest.schedule),
        region_(nest.region),
        names_(std::move(names)),
        depth_(depth),
        listing_(listing) {
    for (size_t i = 0; i < nest.stage.axes.size(); ++i)
      names_.Give(nest.stage.axes[i], Cat("i", i));
    if (nest.block) names_.Give(*nest.block, "block");
    for (size_t i = 0; i < nest.steps.size(); ++i) names_.Give(nest.steps[i].var, Cat("k", i));
  }

  void Print() { PrintLoops(0, nest_.stage.body); }

 private:
  // The loops from position `level` of the order inwards.
  void PrintLoops(size_t level, const Expr& value) {
    if (level == region_.size()) return PrintTile(value);
    const int axis = schedule_.order[level];
    if (axis != nest_.cut_axis) {
      OpenAxis(axis);
      return PrintLoops(level + 1, value);
    }
    const int outside = depth_;
    for (const CutSpan& cut : nest_.cuts) {
      region_[axis] = cut.span;
      OpenAxis(axis);
      PrintLoops(level + 1, cut.value);
      depth_ = outside;
    }
  }

  void PrintTile(Expr value) {
    OpenRegisterTile();
    if (nest_.reduction) {
      PrintReduction(*nest_.reduction);
      value = ReplaceNode(value, *nest_.reduction, Read({"acc", (*nest_.reduction)->type, {}}, {}));
    }
    if (nest_.block) listing_.Add(depth_++, "after the last block:");
    const std::vector<Index> position(nest_.stage.axes.begin(), nest_.stage.axes.end());
    listing_.Add(depth_,
                 Cat(names_.Print(Read(nest_.stage.tensor, position)), " = ", names_.Print(value)));
  }

  // The largest register tile that occurs along the axis, in elements.
  int64_t Stride(int axis) const {
    const std::vector<int64_t>& sizes = region_[axis].sizes;
    return sizes.empty() ? TileSize(schedule_, axis) : sizes.front();
  }

  void OpenLoop(const Var& var, const Index& begin, const Index& end, int64_t stride,
                const Notes& notes) {
    listing_.Add(depth_++,
                 Cat("for ", names_.Print(Index(var)), " in ", Bound(begin), "..", Bound(end),
                     stride == 1 ? "" : Cat(" step ", stride), ":"),
                 notes);
  }

  std::string Bound(const Index& index) const {
    const Atom* atom = index.AsAtom();
    const bool bare = index.is_constant() || (atom != nullptr && atom->kind != Atom::Kind::kDiv &&
                                              atom->kind != Atom::Kind::kMod);
    return bare ? names_.Print(index) : Cat("(", names_.Print(index), ")");
  }

  void OpenAxis(int axis) {
    const Span& span = region_[axis];
    std::vector<std::string> rest;
    for (size_t i = 1; i < span.sizes.size(); ++i) rest.push_back(Cat(span.sizes[i]));
    if (span.masked) rest.emplace_back("masked vectors");
    OpenLoop(nest_.stage.axes[axis], span.begin, span.end, Stride(axis),
             rest.empty() ? Notes() : Notes{Cat("remainder: ", absl::StrJoin(rest, ", "))});
    if (nest_.block && axis == schedule_.vector_axis) {
      OpenLoop(*nest_.block, 0, nest_.block->extent(), 1,
               {Cat(schedule_.block, " steps of k", nest_.steps.size() - 1, " each")});
    }
  }

  void OpenRegisterTile() {
    std::vector<std::string> sides;
    int64_t registers = 1;
    for (int axis = 0; axis < std::ssize(region_); ++axis) {
      const int64_t lanes = axis == schedule_.vector_axis ? schedule_.lanes : 1;
      registers *= (Stride(axis) + lanes - 1) / lanes;
      if (Stride(axis) > 1) sides.push_back(Cat("i", axis, ":", Stride(axis)));
    }
    if (sides.empty() && schedule_.lanes == 1) return;
    const std::string along =
        nest_.vector_steps ? Cat("k", nest_.steps.size() - 1) : Cat("i", schedule_.vector_axis);
    listing_.Add(
        depth_++, Cat("register tile", sides.empty() ? "" : " ", absl::StrJoin(sides, ", ")),
        {schedule_.lanes == 1
             ? Plural(registers, "scalar")
             : Cat(Plural(registers, "vector"), " of ", schedule_.lanes, " lanes along ", along)});
  }

  Notes StepNotes(int level) const {
    const int rolled = static_cast<int>(nest_.steps.size()) - schedule_.window;
    Notes notes;
    if (level >= rolled) notes.emplace_back("unrolled in full");
    if (level == rolled - 1 && nest_.dot && nest_.dot->sorted) {
      notes.emplace_back("in the order that prepack sorts them");
    } else if (level == rolled - 1 && schedule_.unroll > 1) {
      notes.push_back(Cat("unrolled ", schedule_.unroll, " times"));
    }
    if (nest_.dot && level + 1 == nest_.steps.size())
      notes.emplace_back(Cat(nest_.dot->values.size(), " terms a step"));
    if (level == std::max(rolled - 1, 0) && nest_.panel && schedule_.prefetch > 0) {
      notes.push_back(Cat("prefetches ", Plural(schedule_.prefetch, "line"), " of weights"));
    }
    return notes;
  }

  void PrintReduction(const Expr& reduction) {
    const std::string identity =
        reduction->op == Op::kSum ? "0" : names_.Print(Identity(reduction->op, reduction->type));
    listing_.Add(depth_, Cat("acc = ", identity),
                 nest_.block ? Notes{"or what the block before left"} : Notes());
    const int outside = depth_;
    for (int level = 0; level < std::ssize(nest_.steps); ++level) {
      const bool vectors = nest_.vector_steps && level + 1 == nest_.steps.size();
      OpenLoop(nest_.steps[level].var, 0, nest_.steps[level].count, vectors ? schedule_.lanes : 1,
               StepNotes(level));
    }
    const std::string term =
        nest_.dot ? Cat("dot", nest_.dot->values.size(), "(", names_.Print(nest_.dot->values[0]),
                        ", ", names_.Print(nest_.dot->weights), ")")
                  : names_.Print(reduction->operands[0]);
    if (reduction->op == Op::kSum || reduction->op == Op::kProduct) {
      listing_.Add(depth_, Cat(reduction->op == Op::kSum ? "acc += " : "acc *= ", term));
    } else {
      listing_.Add(depth_, Cat(TakesHighest(reduction->op) ? "acc = max" : "acc = min", "(acc, ",
                               term, ")"));
    }
    depth_ = outside;
    if (nest_.vector_steps) listing_.Add(depth_, "acc = across_lanes(acc)");
  }

  const Nest& nest_;
  const StageSchedule& schedule_;
  std::vector<Span> region_;  // Along a cut axis, the cut that is being printed.
  LoopNames names_;
  int depth_;
  Listing& listing_;
};

// The loops must match those of compiler/codegen/attention.
void PrintAttention(const Nest& nest, LoopNames names, int depth, Listing& listing) {
  const Attention& parts = *nest.attention->parts;
  const AttentionTiling& tiling = nest.attention->tiling;
  for (size_t i = 0; i < nest.stage.axes.size(); ++i) names.Give(nest.stage.axes[i], Cat("i", i));
  names.Give(parts.key, "key");
  names.Give(parts.feature, "k");
  const auto named = [](const Expr& expr, const Expr& part, const char* name) {
    return ReplaceNode(expr, part, Read({name, Type::kF32, {}}, {}));
  };
  const Notes tile = {Cat("register tiles of ", Plural(tiling.rows, "row"), " by ",
                          Plural(tiling.vectors, "vector"), " of ", tiling.lanes, " lanes")};
  listing.Add(depth, Cat("pack ", names.Print(parts.keys), " and ", names.Print(parts.values)),
              {"once for each head"});
  listing.Add(depth, Cat("for each panel of ", tiling.panel_keys(), " keys:"),
              parts.may_hide_keys ? Notes{"but for those that a mask hides"} : Notes());
  listing.Add(depth + 1, Cat("acc = sum over k of ", names.Print(parts.queries * parts.keys)),
              tile);
  listing.Add(depth + 1, Cat("score = ", names.Print(named(parts.score, parts.product, "acc"))));
  listing.Add(depth + 1, "highest = max(highest, score)");
  listing.Add(depth, Cat("for each block of ", Plural(tiling.panels, "panel"), ":"));
  listing.Add(depth + 1, "weight = exp(score - highest)");
  listing.Add(depth + 1, "total += weight");
  listing.Add(depth + 1, Cat("weighted += weight * ", names.Print(parts.values)), tile);
  const std::vector<Index> position(nest.stage.axes.begin(), nest.stage.axes.end());
  const Expr result = named(named(parts.result, parts.sum, "weighted"), parts.total, "total");
  listing.Add(depth,
              Cat(names.Print(Read(nest.stage.tensor, position)), " = ", names.Print(result)));
}

void PrintArguments(const Program& workload, const Lowered& lowered, Listing& listing) {
  for (const LoweredArgument& argument : lowered.arguments) {
    const Tensor& tensor = argument.tensor;
    const std::optional<Program>& prepack = argument.prepack;
    const Operand* operand = workload.FindOperand(tensor.name);
    const char* role = operand != nullptr && !operand->constant ? "input  " : "const  ";
    Notes notes;
    if (prepack) {
      const auto source = [](std::string* text, const Operand& from) {
        *text += Cat(from.tensor.name, ": ", ArrayText(from.tensor.type, from.tensor.shape));
      };
      notes.push_back(Cat("packed ahead from ", absl::StrJoin(prepack->operands, ", ", source)));
    }
    listing.Add(0,
                Cat(workload.IsOutput(tensor.name) ? "output " : role, tensor.name, ": ",
                    ArrayText(tensor.type, tensor.shape)),
                notes);
  }
}

void PrintPass(const Pass& pass, const Lowered& lowered, const Target& target, Listing& listing) {
  const Nest& host = pass.nests.back();
  const Tensor& whole = host.stage.tensor;
  listing.Add(0, "");
  if (lowered.temporaries.contains(whole.name)) {
    listing.Add(0, Cat("let ", whole.name, ": ", ArrayText(whole.type, whole.shape)),
                {"computed whole"});
  }
  LoopNames names;
  int depth = 0;
  for (const Var& tile : pass.tiles) {
    const auto cut = std::ranges::find_if(host.region, [&](const Span& span) {
      return span.begin.Uses(tile) || span.end.Uses(tile);
    });
    const auto axis = cut - host.region.begin();
    names.Give(tile, Cat("tile", axis));
    Notes notes;
    if (cut != host.region.end()) {
      notes.push_back(Cat("cache tiles of ", cut->capacity.ToString(), " along i", axis));
    }
    if (depth == 0) notes.push_back(Plural(target.threads, "thread"));
    listing.Add(depth++, Cat("parallel for tile", axis, " in 0..", tile.extent().ToString(), ":"),
                notes);
  }
  if (host.attention) return PrintAttention(host, names, depth, listing);
  for (const Nest& nest : pass.nests) {
    if (&nest != &host) {
      Shape held;
      for (const Span& span : nest.region) held.push_back(span.capacity);
      const Tensor& tensor = nest.stage.tensor;
      listing.Add(depth, Cat("let ", tensor.name, ": ", ArrayText(tensor.type, held)),
                  {Cat("in scratch: what one tile of ", whole.name, " needs")});
    }
    NestPrinter(nest, names, depth, listing).Print();
    if (nest.fallback) {
      listing.Add(depth, Cat("where ", (*nest.fallback->only_where)->tensor.name, ": compute ",
                             nest.stage.tensor.name, " again, in the direct form"));
    }
    if (&nest != &host) listing.Add(0, "");
  }
}

}  // namespace

absl::StatusOr<std::string> LoopNestText(const Program& workload, const Schedule& schedule,
                                         const Target& target) {
  Listing listing;
  if (IsDeviceBackend(schedule.backend)) {
    listing.Add(0, Cat("launch ", schedule.ToString()), {"on the GPU"});
    return listing.Text();
  }
  if (!schedule.IsGenerated()) {
    listing.Add(0, Cat("call ", schedule.backend, " ", schedule.implementation),
                {"a library call, whose loops are the library's own"});
    return listing.Text();
  }
  WHET_ASSIGN_OR_RETURN(const Lowered lowered, Lower(workload, schedule, target));
  PrintArguments(workload, lowered, listing);
  for (const Pass& pass : lowered.passes) PrintPass(pass, lowered, target, listing);
  return listing.Text();
}

std::string SignatureText(const Program& workload) {
  std::vector<std::string> inputs;
  for (const Operand& operand : workload.operands) {
    if (!operand.constant) inputs.push_back(ArrayText(operand.tensor.type, operand.tensor.shape));
  }
  std::vector<std::string> outputs;
  for (const Stage& stage : workload.stages) {
    if (workload.IsOutput(stage.tensor.name)) {
      outputs.push_back(ArrayText(stage.tensor.type, stage.tensor.shape));
    }
  }
  return Cat(absl::StrJoin(inputs, ", "), inputs.empty() ? "" : " -> ",
             absl::StrJoin(outputs, ", "));
}

}  // namespace whet
