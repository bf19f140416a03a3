#include "compiler/ir/flow.h"

#include "absl/strings/str_join.h"
#include "compiler/ir/names.h"
#include "proto/status.h"

namespace whet {
namespace {

using Namer = std::function<std::string(const std::string&)>;

// The cases of FootprintOf, which adds the symbols of the tensors' shapes.
void Trace(const Condition& condition, Footprint& footprint) {
  condition.slack.CollectSymbols(footprint.symbols_read);
  for (const auto& [name, size] : condition.subjects) size.CollectSymbols(footprint.symbols_read);
}

void Trace(const ReadSize& read, Footprint& footprint) {
  footprint.reads = {read.from};
  footprint.symbols_defined = {read.symbol};
}

void Trace(const View& view, Footprint& footprint) {
  footprint.reads = {view.from};
  footprint.defines = {view.to};
}

void Trace(const OpaqueCall& call, Footprint& footprint) {
  footprint.reads = call.arguments;
  footprint.defines = call.results;
  for (const Extent& size : call.sizes) size.CollectSymbols(footprint.symbols_read);
  call.workspace_bytes.CollectSymbols(footprint.symbols_read);
}

void Trace(const Branch& branch, Footprint& footprint) {
  for (const Branch::Arm& arm : branch.arms) {
    footprint.reads.insert(footprint.reads.end(), arm.results.begin(), arm.results.end());
  }
  footprint.defines = branch.results;
  branch.condition.CollectSymbols(footprint.symbols_read);
  footprint.symbols_defined = {branch.sizes.begin(), branch.sizes.end()};
}

void Trace(const Loop& loop, Footprint& footprint) {
  for (const auto& [initial, current, next, last] : loop.carried) {
    footprint.reads.insert(footprint.reads.end(), {initial, next});
    footprint.defines.insert(footprint.defines.end(), {current, last});
  }
  for (const Loop::Scanned& scanned : loop.scanned) {
    footprint.reads.push_back(scanned.whole);
    footprint.defines.push_back(scanned.slice);
  }
  for (const Loop::Collected& collected : loop.collected) {
    footprint.reads.push_back(collected.piece);
    footprint.defines.push_back(collected.whole);
    collected.rows.CollectSymbols(footprint.symbols_read);
  }
  if (loop.most_turns) loop.most_turns->CollectSymbols(footprint.symbols_read);
  footprint.symbols_defined = {loop.sizes.begin(), loop.sizes.end()};
  footprint.symbols_defined.insert(loop.turn);
}

class FlowPrinter {
 public:
  explicit FlowPrinter(const Namer& name) : name_(name) {}

  void Print(const Block& block) {
    for (const Action& action : block) {
      if (!name_ && !action.node.empty()) Line("# ", SpellName(action.node));
      std::visit([&](const auto& what) { Print(what); }, action.what);
    }
  }

  const std::string& text() const { return text_; }

 private:
  template <typename... Parts>
  void Line(const Parts&... parts) {
    text_ += Cat(indent_, parts..., "\n");
  }

  template <typename Lines>
  void Indented(const Lines& lines) {
    indent_ += "  ";
    lines();
    indent_.resize(indent_.size() - 2);
  }

  std::string Name(const Tensor& tensor) const {
    return name_ ? name_(tensor.name) : SpellName(tensor.name);
  }

  std::string Names(const std::vector<Tensor>& tensors) const {
    return absl::StrJoin(tensors, ", ",
                         [&](std::string* text, const Tensor& tensor) { *text += Name(tensor); });
  }

  void Print(const Condition& condition) {
    Line("check ", condition.slack.ToString(), " >= 0",
         name_ ? "" : Cat("  # ", SpellName(ToString(condition))));
  }

  void Print(const ReadSize& read) {
    Line("size ", SpellName(read.symbol), " = ", Name(read.from));
  }

  void Print(const View& view) { Line(Name(view.to), " = view of ", Name(view.from)); }

  void Print(const OpaqueCall& call) {
    Line(Names(call.results), " = ", call.routine, Bracketed(call.sizes), "(",
         Names(call.arguments), ")", call.in_place ? " in place" : "");
  }

  void Print(const Branch& branch) {
    Line(Names(branch.results), " = if ", branch.condition.ToString(), " > 0");
    for (const Branch::Arm& arm : branch.arms) {
      if (&arm != branch.arms.data()) Line("else");
      Indented([&] {
        Print(arm.block);
        Line("give ", Names(arm.results));
      });
    }
  }

  void Print(const Loop& loop) {
    Line("loop for ", SpellName(loop.turn),
         loop.most_turns ? Cat(" < ", loop.most_turns->ToString()) : "",
         loop.condition ? Cat(" while ", Name(loop.carried[*loop.condition].current)) : "");
    Indented([&] {
      for (const auto& [whole, slice, reverse] : loop.scanned) {
        Line(Name(slice), " is the ", reverse ? "previous" : "next", " slice of ", Name(whole));
      }
      for (const auto& [initial, current, next, last] : loop.carried) {
        Line(Name(current), " starts as ", Name(initial), ", goes on as ", Name(next),
             ", and ends as ", Name(last));
      }
      Print(loop.body);
      for (const auto& [piece, whole, rows, reverse] : loop.collected) {
        Line(reverse ? "prepend " : "append ", Name(piece), " to ", Name(whole));
      }
    });
  }

  const Namer& name_;
  std::string indent_;
  std::string text_;
};

}  // namespace

Footprint FootprintOf(const Action& action) {
  Footprint footprint;
  std::visit([&](const auto& what) { Trace(what, footprint); }, action.what);
  for (const std::vector<Tensor>* tensors : {&footprint.reads, &footprint.defines}) {
    for (const Tensor& tensor : *tensors) {
      for (const Extent& extent : tensor.shape) extent.CollectSymbols(footprint.symbols_read);
    }
  }
  return footprint;
}

void VisitActions(const Block& block, const std::function<void(const Action&)>& visit) {
  for (const Action& action : block) {
    visit(action);
    if (const auto* loop = std::get_if<Loop>(&action.what)) VisitActions(loop->body, visit);
    if (const auto* branch = std::get_if<Branch>(&action.what)) {
      for (const Branch::Arm& arm : branch->arms) VisitActions(arm.block, visit);
    }
  }
}

Footprint FootprintOf(const Block& block) {
  Footprint all;
  VisitActions(block, [&](const Action& action) {
    Footprint own = FootprintOf(action);
    all.reads.insert(all.reads.end(), own.reads.begin(), own.reads.end());
    all.defines.insert(all.defines.end(), own.defines.begin(), own.defines.end());
    all.symbols_read.merge(own.symbols_read);
    all.symbols_defined.merge(own.symbols_defined);
  });
  return all;
}

std::string ToString(const Block& block, const Namer& name) {
  FlowPrinter printer(name);
  printer.Print(block);
  return printer.text();
}

std::string ToString(const Condition& condition) {
  const auto append = [](std::string* text, const auto& subject) { *text += subject.first; };
  return Cat(absl::StrJoin(condition.subjects, " and ", append), " ", condition.requirement);
}

}  // namespace whet
