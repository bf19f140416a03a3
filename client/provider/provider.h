#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "client/provider/api.h"
#include "client/provider/claim.h"
#include "client/provider/report.h"
#include "client/provider/settings.h"

namespace whet::provider {

// Whet's part in one session of the runtime. While the session is made, the runtime calls
// GetCapability and then Compile for each graph, all on one thread. Nothing changes afterwards.
class Provider : public OrtEp {
 public:
  Provider(Settings settings, const OrtLogger* logger);
  ~Provider();

  const std::vector<std::unique_ptr<Piece>>& pieces() const { return pieces_; }
  const std::string& stayed_behind() const { return report_.sentence(); }

 private:
  class FusedNode;

  void OfferNodes(Ort::ConstGraph graph, OrtEpGraphSupportInfo* support);
  std::unique_ptr<FusedNode> Fuse(Ort::ConstGraph graph, Ort::ConstNode node);
  void Warn(const std::string& message) const;
  void ReportOnce();

  const Settings settings_;
  const Ort::Logger logger_;
  // From the last GetCapability, by the least id among their nodes.
  std::map<size_t, ClaimedPiece> offered_;
  std::vector<std::unique_ptr<Piece>> pieces_;
  Report report_;
  std::atomic<bool> reported_ = false;
  std::set<std::string> notes_;  // Those that have been logged.
  Ort::KernelRegistry branch_kernel_{nullptr};
};

}  // namespace whet::provider
