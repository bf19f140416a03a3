#include "client/cli/db/cut.h"

#include <set>
#include <utility>

#include "client/driver/model_flags.h"
#include "compiler/backends/backends.h"
#include "compiler/graph/planning/device_options.h"
#include "compiler/graph/planning/turns.h"
#include "database/planning/stored.h"
#include "proto/status.h"

namespace whet {
namespace {

using BackendList = std::vector<std::string>;

std::vector<BackendList> EveryBackendList() {
  std::vector<BackendList> lists = {{kGeneratedBackend}};
  for (const auto& library : LibraryBackends()) {
    for (BackendList list : std::vector(lists)) {
      list.emplace_back(library);
      lists.push_back(std::move(list));
    }
    lists.push_back({std::string(library)});
  }
  return lists;
}

// A model's keys depend on the backends, and on the target through the width of channel blocks.
absl::StatusOr<std::vector<Scope>> ScopesOfBuilds(const PlanOptions& options,
                                                  const PreparedModel& prepared) {
  std::vector<Target> targets = {prepared.target};
  if (options.target.empty()) {
    WHET_ASSIGN_OR_RETURN(targets[0], ParseTarget("x86-64-v3"));
    WHET_ASSIGN_OR_RETURN(targets.emplace_back(), ParseTarget("x86-64-v4"));
  }
  const std::vector<BackendList> lists =
      options.backends.empty() ? EveryBackendList() : std::vector(1, prepared.scope.backends);
  std::vector<Scope> scopes;
  for (Target& target : targets) {
    target.gpu = prepared.target.gpu;
    for (const BackendList& backends : lists) {
      WHET_ASSIGN_OR_RETURN(scopes.emplace_back(), MakeScope(backends, {}, target));
      scopes.back().layouts = prepared.scope.layouts;
      scopes.back().without = prepared.scope.without;
    }
  }
  return scopes;
}

}  // namespace

absl::StatusOr<Cut> CutForModels(const std::vector<std::string>& models,
                                 const PlanOptions& options) {
  PlanOptions loading = options;
  if (options.target.empty()) {
    // The host would have to have a GPU.
    loading.target = UsesDevice(NamesIn(options.backends)) ? "x86-64-v3" : PlanOptions().target;
  }
  if (options.backends.empty()) loading.backends = PlanOptions().backends;
  loading.model.shared = models.size() > 1;

  // An answer is the union of those to its queries, and the builds have most of theirs in common.
  Cut cut;
  std::set<std::pair<std::string, std::string>> queries;
  std::set<std::pair<std::string, std::string>> plan_keys;  // Each with its model's key.
  std::string target;
  for (const std::string& path : models) {
    loading.model_path = path;
    WHET_ASSIGN_OR_RETURN(const PreparedModel prepared, PrepareModel(loading));
    WHET_ASSIGN_OR_RETURN(const std::vector<Scope> scopes, ScopesOfBuilds(options, prepared));
    target = prepared.target.ToString();
    std::set<std::string> keys;
    for (const Scope& scope : scopes) {
      WHET_ASSIGN_OR_RETURN(const Alternatives alternatives,
                            FindAlternatives(prepared.model, scope));
      const v1::LookupRequest build = RequestFor(alternatives, prepared.target);
      plan_keys.emplace(build.plan_key(), prepared.alternatives.model_key);
      for (const v1::LookupRequest::Query& query : build.queries()) {
        queries.emplace(query.key(), query.family());
        keys.insert(query.key());
      }
    }
    cut.keys.emplace_back(keys.begin(), keys.end());
  }

  const auto add_lookup = [&]() -> v1::LookupRequest& {
    v1::LookupRequest& lookup = *cut.request.add_builds();
    lookup.set_key_version(kKeyVersion);
    lookup.set_target(target);
    return lookup;
  };
  v1::LookupRequest& records = add_lookup();
  for (const auto& [key, family] : queries) {
    v1::LookupRequest::Query& query = *records.add_queries();
    query.set_key(key);
    query.set_family(family);
  }
  for (const auto& [plan_key, model_key] : plan_keys) {
    v1::LookupRequest& plans = add_lookup();
    plans.set_plan_key(plan_key);
    plans.set_model_key(model_key);
  }
  if (!options.target.empty()) cut.request.set_machine(target.substr(0, target.rfind(",threads=")));
  cut.request.set_threads(static_cast<int>(options.threads));
  return cut;
}

}  // namespace whet
