#include "client/provider/provider.h"

#include <algorithm>
#include <utility>

#include "client/provider/branch_kernel.h"
#include "client/provider/graph.h"
#include "client/provider/host.h"

namespace whet::provider {
namespace {

constexpr char kFusesOnce[] = "before 1.24.4, ONNX Runtime lets a plug-in choose only once";

Provider& Self(OrtEp* provider) { return *static_cast<Provider*>(provider); }

size_t LeastId(const std::vector<Ort::ConstNode>& nodes) {
  return std::ranges::min(nodes, {}, [](Ort::ConstNode node) { return node.GetId(); }).GetId();
}

Claim LeaveAll(Ort::ConstGraph graph, const std::string& reason) {
  Claim claim;
  if (graph.GetParentNode()) return claim;  // The node that holds it may yet be taken.
  for (const Ort::ConstNode node : graph.GetNodes()) {
    claim.left.push_back({node, ProviderOf(node).empty() ? reason : ""});
  }
  return claim;
}

}  // namespace

class Provider::FusedNode : public OrtNodeComputeInfo {
 public:
  FusedNode(Provider& provider, Piece& piece)
      : OrtNodeComputeInfo{kApiVersion}, provider_(provider), piece_(piece) {
    CreateState = [](OrtNodeComputeInfo* info, OrtNodeComputeContext*, void** state) noexcept {
      auto& self = *static_cast<FusedNode*>(info);
      *state = &self.piece_;
      return Guard([&] { self.provider_.ReportOnce(); });
    };
    Compute = [](OrtNodeComputeInfo*, void* state, OrtKernelContext* kernel) noexcept {
      return Guard([&] { static_cast<Piece*>(state)->Run(kernel); });
    };
    ReleaseState = [](OrtNodeComputeInfo*, void*) noexcept {};
  }

 private:
  Provider& provider_;
  Piece& piece_;
};

// With no preferred layout, the runtime transforms none, and it applies its fusions for the CPU
// only to the nodes that are left.
Provider::Provider(Settings settings, const OrtLogger* logger)
    : OrtEp{kApiVersion}, settings_(std::move(settings)), logger_(logger) {
  GetName = [](const OrtEp*) noexcept -> const char* { return kName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
    return Guard([&] { Self(self).OfferNodes(Ort::ConstGraph(graph), support); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** nodes, size_t count,
               OrtNodeComputeInfo** infos, OrtNode**) noexcept {
    return Guard([&] {
      std::vector<std::unique_ptr<FusedNode>> fused;
      for (size_t i = 0; i < count; ++i) {
        fused.push_back(Self(self).Fuse(Ort::ConstGraph(graphs[i]), Ort::ConstNode(nodes[i])));
      }
      for (size_t i = 0; i < count; ++i) infos[i] = fused[i].release();
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** infos, size_t count) noexcept {
    for (size_t i = 0; i < count; ++i) delete static_cast<FusedNode*>(infos[i]);
  };
  // No call marks the end of partitioning, and without a piece this is the next that comes.
  OnRunStart = [](OrtEp* self, const OrtRunOptions*) noexcept {
    return Guard([&] { Self(self).ReportOnce(); });
  };
  if (!settings_.passes_captures) {
    branch_kernel_ = MakeBranchKernelRegistry();
    GetKernelRegistry = [](OrtEp* self, const OrtKernelRegistry** registry) noexcept {
      return Guard([&] { *registry = Self(self).branch_kernel_; });
    };
  }
  if (!settings_.handle.empty()) AddHandle(settings_.handle, this);
}

Provider::~Provider() { RemoveHandle(settings_.handle, this); }

void Provider::OfferNodes(Ort::ConstGraph graph, OrtEpGraphSupportInfo* support) {
  offered_.clear();
  const session::Observer observer = ObserverOr([this](const std::string& note) {
    if (notes_.insert(note).second) Warn(note);
  });
  Claim claim;
  try {
    const bool may_fuse = !settings_.fuses_once || (!graph.GetParentNode() && pieces_.empty());
    claim = may_fuse ? ClaimNodes(graph, settings_, observer) : LeaveAll(graph, kFusesOnce);
  } catch (const std::exception& error) {
    claim = LeaveAll(graph, error.what());
  }

  const OrtEpApi& api = Ort::GetEpApi();
  const OrtNodeFusionOptions fusion{kApiVersion, /*drop_constant_initializers=*/true};
  for (ClaimedPiece& piece : claim.pieces) {
    const std::vector<const OrtNode*> nodes(piece.nodes.begin(), piece.nodes.end());
    Ort::ThrowOnError(
        api.EpGraphSupportInfo_AddNodesToFuse(support, nodes.data(), nodes.size(), &fusion));
    const size_t id = LeastId(piece.nodes);
    offered_[id] = std::move(piece);
  }
  for (const Ort::ConstNode node : claim.branches) {
    Ort::ThrowOnError(api.EpGraphSupportInfo_AddSingleNode(support, node));
  }
  report_.Add(claim.left);
  if (graph.GetParentNode()) return;
  report_.EndRound();
  // The session is then about to fail, and the runtime will not say which node is the cause.
  if (settings_.take_all && !stayed_behind().empty()) ReportOnce();
}

std::unique_ptr<Provider::FusedNode> Provider::Fuse(Ort::ConstGraph graph, Ort::ConstNode node) {
  ClaimedPiece& claimed = offered_.at(LeastId(graph.GetNodes()));
  if (claimed.error) std::rethrow_exception(claimed.error);
  claimed.piece->Bind(node);
  return std::make_unique<FusedNode>(*this, *pieces_.emplace_back(std::move(claimed.piece)));
}

void Provider::Warn(const std::string& message) const {
  const Ort::Status ignored =
      logger_.LogMessage(ORT_LOGGING_LEVEL_WARNING, "whet", 0, kName, ("Whet: " + message).c_str());
}

void Provider::ReportOnce() {
  if (reported_.load(std::memory_order_relaxed) || reported_.exchange(true)) return;
  // Whoever holds a handle asks for the report, and says it in its own way.
  if (settings_.handle.empty() && !stayed_behind().empty()) Warn(stayed_behind());
}

}  // namespace whet::provider
