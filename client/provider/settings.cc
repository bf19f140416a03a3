#include "client/provider/settings.h"

#include <array>
#include <charconv>
#include <sstream>
#include <string_view>
#include <vector>

namespace whet::provider {
namespace {

// The runtime stores a provider's options among the session's own, under this prefix.
constexpr std::string_view kPrefix = "ep.whetexecutionprovider.";

using Version = std::array<int, 3>;
constexpr Version kFirstToFuseAgain = {1, 24, 4};
constexpr Version kFirstToPassCaptures = {1, 27, 0};

[[noreturn]] void Reject(const std::string& message) {
  throw session::Error(session::Error::Kind::kBadInput, std::string(kName) + ": " + message);
}

int ParseThreads(const std::string& text) {
  int threads = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, threads);
  if (error != std::errc() || stop != end || threads < 0) {
    Reject("`threads` must be a whole number, or 0 for the default, but is '" + text + "'");
  }
  return threads;
}

bool ParseSwitch(const std::string& name, const std::string& text) {
  if (text == "1" || text == "true" || text == "True") return true;
  if (text == "0" || text == "false" || text == "False") return false;
  Reject("`" + name + "` must be 1 or 0, but is '" + text + "'");
}

std::vector<std::string> ParseDims(const std::string& text) {
  std::vector<std::string> dims;
  std::istringstream stream(text);
  for (std::string dim; std::getline(stream >> std::ws, dim, ';');) {
    dim.erase(dim.find_last_not_of(' ') + 1);
    if (dim.empty()) continue;
    const size_t equals = dim.find('=');
    if (equals == 0 || equals == std::string::npos || equals + 1 == dim.size()) {
      Reject("`dims` must be like 'batch=1;seq=1..512', but has '" + dim + "'");
    }
    dims.push_back(dim);
  }
  return dims;
}

void Apply(const std::string& name, const std::string& value, Settings& settings) {
  session::Options& options = settings.options;
  if (name == "threads") {
    options.threads = ParseThreads(value);
  } else if (name == "dims") {
    options.dims = ParseDims(value);
  } else if (name == "db") {
    options.db = value;
  } else if (name == "server") {
    options.server = value;
  } else if (name == "tune_misses") {
    options.tune_misses = ParseSwitch(name, value);
  } else if (name == "handle") {
    settings.handle = value;
  } else {
    Reject("there is no option '" + name +
           "'; the options are threads, dims, db, server and tune_misses");
  }
}

Version ParseVersion(const std::string& text) {
  Version version{};
  char dot = 0;
  std::istringstream(text) >> version[0] >> dot >> version[1] >> dot >> version[2];
  return version;
}

}  // namespace

Settings ReadSettings(const OrtSessionOptions* options, const std::string& version) {
  OrtKeyValuePairs* pairs = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(options, &pairs));
  auto entries = Ort::KeyValuePairs(pairs).GetKeyValuePairs();

  Settings settings;
  settings.given_weights = std::make_unique<GivenWeights>(options);
  for (const auto& [key, value] : entries) {
    if (key.starts_with(kPrefix)) Apply(key.substr(kPrefix.size()), value, settings);
  }
  if (entries["ep.context_enable"] == "1") {
    Reject("EPContext models are not supported; Whet keeps compiled code in its own cache");
  }
  settings.take_all = entries["session.disable_cpu_ep_fallback"] == "1";
  settings.passes_captures = ParseVersion(version) >= kFirstToPassCaptures;
  settings.fuses_once = ParseVersion(version) < kFirstToFuseAgain;
  return settings;
}

}  // namespace whet::provider
