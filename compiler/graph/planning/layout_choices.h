// The layouts in which a fragment may have its images, and its stages rewritten for each.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/graph/analysis.h"
#include "compiler/graph/planning/alternatives.h"
#include "compiler/graph/planning/fragments.h"
#include "compiler/graph/planning/images.h"

namespace whet {

// The images of a fragment that are not in the graph's own layout.
using LayoutChanges = std::map<std::string, Layout>;

class LayoutChoices {
 public:
  // `scope` must outlive this.
  LayoutChoices(const Program& graph, const Scope& scope);

  // Null if the tensor is not an image.
  const Image* Find(const std::string& tensor) const;
  // Makes a tensor that the graph lacks an image, if `original` is one.
  void AddLike(const Tensor& tensor, const std::string& original);

  // The graph's own layouts come first, even outside the scope, so that there is always a cover.
  std::vector<LayoutChanges> ChangesOf(const Fragment& fragment) const;
  std::vector<Stage> Apply(std::vector<Stage> stages, const LayoutChanges& changes) const;

  std::optional<Layout> LayoutOf(const std::string& tensor, const LayoutChanges& changes) const;
  // 1 if the tensor has another layout than in the scope's default cover, and otherwise 0.
  int Misplaced(const std::string& tensor, const LayoutChanges& changes) const;
  bool InScope(const std::string& tensor, const LayoutChanges& changes) const;

 private:
  bool CanHave(const Image& image, Layout layout) const;
  LayoutChanges ChangesFor(const Fragment& fragment, Layout from, Layout to,
                           bool at_boundary) const;

  const Scope& scope_;
  Images images_;
  NameSet boundary_;  // The model's inputs and outputs.
};

}  // namespace whet
