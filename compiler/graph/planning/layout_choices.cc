#include "compiler/graph/planning/layout_choices.h"

#include <algorithm>
#include <utility>

#include "compiler/graph/edit.h"

namespace whet {

LayoutChoices::LayoutChoices(const Program& graph, const Scope& scope)
    : scope_(scope),
      images_(scope.layouts.empty() ? Images() : FindImages(graph)),
      boundary_(graph.outputs.begin(), graph.outputs.end()) {
  for (const Operand& operand : graph.operands) boundary_.insert(operand.tensor.name);
}

const Image* LayoutChoices::Find(const std::string& tensor) const {
  const auto image = images_.find(tensor);
  return image == images_.end() ? nullptr : &image->second;
}

void LayoutChoices::AddLike(const Tensor& tensor, const std::string& original) {
  if (const Image* image = Find(original)) {
    images_.emplace(tensor.name, Image{tensor, image->layout, image->batch_axes});
  }
}

bool LayoutChoices::CanHave(const Image& image, Layout layout) const {
  return layout != Layout::kBlocked || image.HasBlocks(scope_.block);
}

// What an epilogue reads gets the output's layout, and all else the input's. With `at_boundary`
// false, the model's own inputs and outputs stay as they are.
LayoutChanges LayoutChoices::ChangesFor(const Fragment& fragment, Layout from, Layout to,
                                        bool at_boundary) const {
  LayoutChanges changes;
  NameSet decided;
  const auto decide = [&](const std::string& tensor, std::optional<Layout> layout) {
    const Image* image = Find(tensor);
    if (!decided.insert(tensor).second || image == nullptr || !layout) return;
    if (*layout == image->layout || (!at_boundary && boundary_.contains(tensor))) return;
    if (CanHave(*image, *layout)) changes[tensor] = *layout;
  };
  const Stage& last = fragment.stages.back();
  decide(last.tensor.name, to);
  for (const Stage& stage : fragment.stages) {
    decide(stage.tensor.name, from == to ? std::optional(to) : std::nullopt);
    const std::optional<Expr> reduction = &stage == &last ? ReductionOf(last.body) : std::nullopt;
    for (const Expr& read : Reads(reduction.value_or(stage.body))) decide(read->tensor.name, from);
  }
  for (const Expr& read : Reads(last.body)) decide(read->tensor.name, to);
  return changes;
}

std::vector<LayoutChanges> LayoutChoices::ChangesOf(const Fragment& fragment) const {
  std::vector<LayoutChanges> all = {{}};
  if (images_.empty()) return all;
  for (const Layout from : scope_.layouts) {
    for (const Layout to : scope_.layouts) {
      // Conversions are folded in only to and from channels last, and only into whole groups.
      const bool folds =
          (from == Layout::kLast || to == Layout::kLast) && fragment.kind == Fragment::Kind::kGroup;
      if (from != to && !folds) continue;
      for (const bool at_boundary : {false, true}) {
        LayoutChanges changes = ChangesFor(fragment, from, to, at_boundary);
        if (std::ranges::count(all, changes) == 0) all.push_back(std::move(changes));
      }
    }
  }
  return all;
}

std::vector<Stage> LayoutChoices::Apply(std::vector<Stage> stages,
                                        const LayoutChanges& changes) const {
  if (changes.empty()) return stages;
  for (Stage& stage : stages) {
    stage.body = ReplaceReads(stage.body, [&](const Expr& read) {
      const auto layout = changes.find(read->tensor.name);
      if (layout == changes.end()) return read;
      const Image& image = images_.at(layout->first);
      return Read(image.StoredAs(layout->second, scope_.block),
                  image.PositionIn(layout->second, scope_.block, read->indices));
    });
    if (const auto layout = changes.find(stage.tensor.name); layout != changes.end()) {
      stage = images_.at(layout->first).Storing(stage, layout->second, scope_.block);
    }
  }
  return stages;
}

std::optional<Layout> LayoutChoices::LayoutOf(const std::string& tensor,
                                              const LayoutChanges& changes) const {
  if (const auto found = changes.find(tensor); found != changes.end()) return found->second;
  const Image* image = Find(tensor);
  return image == nullptr ? std::nullopt : std::optional(image->layout);
}

int LayoutChoices::Misplaced(const std::string& tensor, const LayoutChanges& changes) const {
  const Image* image = Find(tensor);
  if (image == nullptr) return 0;
  const auto first =
      std::ranges::find_if(scope_.layouts, [&](Layout layout) { return CanHave(*image, layout); });
  const bool stays = boundary_.contains(tensor) || first == scope_.layouts.end() ||
                     std::ranges::count(scope_.layouts, image->layout) > 0;
  return LayoutOf(tensor, changes) != (stays ? image->layout : *first) ? 1 : 0;
}

bool LayoutChoices::InScope(const std::string& tensor, const LayoutChanges& changes) const {
  return Misplaced(tensor, changes) == 0 ||
         std::ranges::count(scope_.layouts, LayoutOf(tensor, changes)) > 0;
}

}  // namespace whet
