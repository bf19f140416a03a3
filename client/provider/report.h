#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "client/provider/claim.h"

namespace whet::provider {

// What stayed with the runtime, and why. The runtime may ask about a model several times, with its
// functions inlined further each time, and the last answer is the one that holds.
class Report {
 public:
  // Takes the answer about one graph.
  void Add(const std::vector<LeftNode>& left);
  // Comes after the main graph, which is the last in each round.
  void EndRound();

  // One sentence, or "" if nothing stayed behind.
  const std::string& sentence() const { return sentence_; }

 private:
  std::map<std::vector<std::string>, std::string> reasons_;  // By the node's outputs.
  std::vector<std::pair<std::string, std::string>> round_;   // Operators and their reasons.
  std::string sentence_;
};

}  // namespace whet::provider
