// Where the arms of a branch differ in rank, only one of them can be compiled, and only the nodes
// after the branch show which. The import guesses, and tries the other arm if one of those fails.
// It guesses in the same way whether a Squeeze without axes is meant to drop a free axis.
#pragma once

#include <cstddef>
#include <functional>
#include <set>
#include <vector>

#include "absl/status/status.h"
#include "compiler/onnx/file.h"

namespace whet::importer {

class Guesses {
 public:
  // 0, unless that has failed. Of an If, 0 is the then_branch and 1 the else_branch.
  int Guess(const FileNode& branch);

  // The guesses since `count()` was `count` have left no trace, and are not worth changing.
  size_t count() const { return made_.size(); }
  void Forget(size_t count) { made_.resize(count); }

  const std::vector<const FileNode*>& made() const { return made_; }
  // A copy that chooses the other way for this node, and keeps to that.
  Guesses WithOtherChoice(const FileNode& branch) const;

  // Calls `attempt`, and again with some of its guesses changed for as long as it gives BadInput
  // but gets further than before. A call that fails must leave nothing behind.
  absl::Status Retrying(const std::function<absl::Status()>& attempt);

  // These enclose the import of each node, to tell how far an attempt got. `position` is the node's
  // place in its graph.
  void Enter(size_t position) { path_.push_back(position); }
  void Leave(bool succeeded);

 private:
  using Branches = std::vector<const FileNode*>;

  std::vector<Branches> Changes(size_t first) const;
  void Flip(const Branches& branches);

  Branches made_;
  std::set<const FileNode*> flipped_;
  const FileNode* fixed_ = nullptr;
  std::vector<size_t> path_;    // To the node that is being imported, outermost first.
  std::vector<size_t> failed_;  // To the node that failed, if the last one did.
};

}  // namespace whet::importer
