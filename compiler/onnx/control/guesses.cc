#include "compiler/onnx/control/guesses.h"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace whet::importer {
namespace {

constexpr size_t kMostGuessesReconsidered = 8;
constexpr int kMostRetries = 64;

bool MayFollowFromGuess(const absl::Status& status) {
  return absl::IsInvalidArgument(status) || absl::IsUnimplemented(status);
}

}  // namespace

int Guesses::Guess(const FileNode& branch) {
  made_.push_back(&branch);
  return flipped_.contains(&branch) ? 1 : 0;
}

Guesses Guesses::WithOtherChoice(const FileNode& branch) const {
  Guesses other;
  other.flipped_ = flipped_;
  other.Flip({&branch});
  other.fixed_ = &branch;
  return other;
}

absl::Status Guesses::Retrying(const std::function<absl::Status()>& attempt) {
  const size_t first = count();
  const auto run = [&] {
    Forget(first);
    failed_.clear();
    absl::Status status = attempt();
    // A failure outside the nodes comes after all of them.
    if (!status.ok() && failed_.empty()) failed_ = {SIZE_MAX};
    return status;
  };
  absl::Status best = run();
  if (!MayFollowFromGuess(best)) return best;
  std::vector<size_t> furthest = failed_;
  std::vector<Branches> changes = Changes(first);
  for (int retries = 0; !changes.empty() && retries < kMostRetries; ++retries) {
    const Branches change = changes.back();
    changes.pop_back();
    Flip(change);
    absl::Status status = run();
    if (!MayFollowFromGuess(status)) return status;
    if (failed_ > furthest) {
      best = std::move(status);
      furthest = failed_;
      changes = Changes(first);
    } else {
      Flip(change);
    }
  }
  Forget(first);
  return best;
}

void Guesses::Leave(bool succeeded) {
  if (succeeded) {
    failed_.clear();
  } else if (failed_.empty()) {
    failed_ = path_;
  }
  path_.pop_back();
}

// The last is to be tried first: each of the latest guesses alone, and then all of those together.
std::vector<Guesses::Branches> Guesses::Changes(size_t first) const {
  Branches latest;
  for (size_t i = made_.size(); i > first && latest.size() < kMostGuessesReconsidered; --i) {
    const FileNode* branch = made_[i - 1];
    if (branch == fixed_ || std::ranges::count(latest, branch) > 0) continue;
    latest.insert(latest.begin(), branch);
  }
  std::vector<Branches> changes;
  if (latest.size() > 1) changes.push_back(latest);
  for (const FileNode* branch : latest) changes.push_back({branch});
  return changes;
}

void Guesses::Flip(const Branches& branches) {
  for (const FileNode* branch : branches) {
    if (flipped_.erase(branch) == 0) flipped_.insert(branch);
  }
}

}  // namespace whet::importer
