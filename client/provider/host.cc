#include "client/provider/host.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "client/provider/provider.h"

namespace whet::provider {
namespace {

using nlohmann::json;
using session::Error;
using Seconds = std::chrono::duration<double>;

// A shorter search is mostly start-up, so such a piece's time goes to the others.
constexpr Seconds kShortestSearch(2);

thread_local Listener current_listener = nullptr;

struct Handles {
  std::mutex mutex;
  std::map<std::string, Provider*> providers;
};

// It is never destroyed, since a session may be released while the process exits.
Handles& AllHandles() {
  static auto& handles = *new Handles;
  return handles;
}

const Provider& Find(const std::string& handle) {
  const std::lock_guard lock(AllHandles().mutex);
  const auto found = AllHandles().providers.find(handle);
  if (found == AllHandles().providers.end()) {
    throw Error(Error::Kind::kBadInput, "this session no longer uses Whet");
  }
  return *found->second;
}

template <typename Body>
HostStatus Answer(const Body& body) noexcept {
  try {
    const std::string text = body().dump(-1, ' ', false, json::error_handler_t::replace);
    current_listener(kAnswer, text.c_str(), 0);
    return kHostOk;
  } catch (const std::exception& error) {
    current_listener(kAnswer, error.what(), 0);
    const auto* ours = dynamic_cast<const Error*>(&error);
    return ours && ours->kind() == Error::Kind::kBadInput ? kHostBadInput : kHostFailed;
  }
}

struct Share {
  Piece* piece;
  double weight;
};

// The pieces that are worth tuning, the slowest first, with weights that add up to 1.
std::vector<Share> ShareOut(const Provider& provider, Seconds time) {
  std::vector<Share> shares;
  double total = 0;
  for (const auto& piece : provider.pieces()) {
    const double seconds = Seconds(piece->time_in_runs()).count();
    if (seconds > 0) shares.push_back({piece.get(), seconds});
    total += seconds;
  }
  if (shares.empty()) {
    throw Error(Error::Kind::kBadInput,
                provider.pieces().empty()
                    ? "there is nothing to tune: ONNX Runtime runs all of this model"
                    : "there is nothing to tune yet: run the session on typical inputs first");
  }
  std::ranges::sort(shares, std::greater(), &Share::weight);
  while (shares.size() > 1 && time * shares.back().weight / total < kShortestSearch) {
    total -= shares.back().weight;
    shares.pop_back();
  }
  for (Share& share : shares) share.weight /= total;
  return shares;
}

json Tune(const Provider& provider, Seconds time) {
  const session::Observer whole = ObserverOr({});
  json results = json::array();
  double done = 0;
  for (const Share& share : ShareOut(provider, time)) {
    if (whole.interrupted()) break;
    session::Observer observer = whole;
    observer.on_progress = [&](const std::string& text, double part) {
      whole.on_progress(text, part < 0 ? part : done + part * share.weight);
    };
    results.push_back(json::parse(share.piece->session().Tune(time * share.weight, observer)));
    done += share.weight;
  }
  return results;
}

}  // namespace

void AddHandle(const std::string& handle, Provider* provider) {
  const std::lock_guard lock(AllHandles().mutex);
  AllHandles().providers[handle] = provider;
}

void RemoveHandle(const std::string& handle, const Provider* provider) {
  const std::lock_guard lock(AllHandles().mutex);
  auto& providers = AllHandles().providers;
  const auto found = providers.find(handle);
  if (found != providers.end() && found->second == provider) providers.erase(found);
}

session::Observer ObserverOr(const std::function<void(const std::string&)>& on_note) {
  const Listener listener = current_listener;
  if (!listener) return {.on_note = on_note};
  return {
      .on_note = [=](const std::string& text) { listener(kNote, text.c_str(), 0); },
      .on_progress = [=](const std::string& text,
                         double share) { listener(kProgress, text.c_str(), share); },
      .interrupted = [=] { return listener(kPoll, "", 0); },
  };
}

Listener WhetProviderListen(Listener listener) noexcept {
  return std::exchange(current_listener, listener);
}

HostStatus WhetProviderDescribe(const char* handle) noexcept {
  return Answer([&] {
    const Provider& provider = Find(handle);
    json pieces = json::array();
    for (const auto& piece : provider.pieces()) {
      pieces.push_back(json::parse(piece->session().Describe()));
    }
    return json{{"stayed_behind", provider.stayed_behind()}, {"pieces", pieces}};
  });
}

HostStatus WhetProviderTune(const char* handle, double seconds) noexcept {
  return Answer([&] { return Tune(Find(handle), Seconds(seconds)); });
}

}  // namespace whet::provider
