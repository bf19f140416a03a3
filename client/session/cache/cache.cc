#include "client/session/cache/cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <chrono>
#include <cmath>
#include <thread>

namespace whet::session {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kDefaultLimitBytes = int64_t{10} << 30;
constexpr char kSecretName[] = "secret";
constexpr char kNoteSuffix[] = ".json";
// How often a writer starts again in a folder that is being cleared.
constexpr int kMostRestarts = 3;

// "500M", "1.5 GiB" or a number of bytes.
int64_t ReadLimit() {
  const std::string given = Environment("WHET_CACHE_SIZE");
  std::string text;
  for (const unsigned char c : given) {
    if (c != ' ') text += static_cast<char>(std::toupper(c));
  }
  if (text.empty()) return kDefaultLimitBytes;
  double bytes = -1;
  std::string_view unit =
      std::from_chars(text.data(), text.data() + text.size(), bytes, std::chars_format::fixed).ptr;
  if (const size_t power = std::string_view("KMGT").find(unit.data()[0]); power < 4) {
    bytes = std::ldexp(bytes, 10 * (static_cast<int>(power) + 1));
    unit.remove_prefix(unit.substr(1).starts_with('I') ? 2 : 1);
  }
  if (bytes >= 0 && (unit.empty() || unit == "B")) {
    return static_cast<int64_t>(std::min(bytes, 1e18));
  }
  throw Error(Error::Kind::kBadInput,
              "WHET_CACHE_SIZE takes a size such as 500M or 20G, not '" + given + "'");
}

std::optional<fs::path> OwnPath() {
  const fs::path home = Environment("HOME");
  std::error_code ignored;
  if (const std::string chosen = Environment("WHET_CACHE_DIR"); !chosen.empty()) {
    // No shell expands the value in a Dockerfile or a unit file.
    const fs::path base = chosen.starts_with("~/") ? home / chosen.substr(2) : fs::path(chosen);
    return fs::absolute(base / "compiled", ignored);
  }
  if (const fs::path base = Environment("XDG_CACHE_HOME"); base.is_absolute()) {
    return base / "whet/compiled";
  }
  // Under sudo, root would leave a folder that the home's owner cannot use.
  struct stat info{};
  if (!home.is_absolute() || stat(home.c_str(), &info) != 0 ||
      (geteuid() == 0 && info.st_uid != 0)) {
    return std::nullopt;
  }
  return home / ".cache/whet/compiled";
}

std::vector<fs::path> TemporaryPaths() {
  const std::string name = "whet-" + std::to_string(geteuid());
  std::error_code ignored;
  if (const fs::path chosen = Environment("TMPDIR"); fs::is_directory(chosen, ignored)) {
    return {fs::absolute(chosen / name, ignored)};
  }
  std::vector<fs::path> paths;
  for (const fs::path base : {"/tmp", "/var/tmp", "/dev/shm"}) {
    if (fs::is_directory(base, ignored)) paths.push_back(base / name);
  }
  return paths;
}

std::optional<std::string> ReadSecret(const Folder& folder) {
  std::optional<std::string> secret = ReadAll(folder.Open(kSecretName));
  // A power cut may leave a file of zeros.
  const bool sound = secret && secret->size() == Hasher::kSecretBytes &&
                     secret->find_first_not_of('\0') != std::string::npos;
  return sound ? secret : std::nullopt;
}

// The folder's secret, which is `proposed` if it had none.
std::string SettleSecret(const Folder& folder, const std::string& proposed) {
  if (std::optional<std::string> secret = ReadSecret(folder)) return *secret;
  const Lock lock = AwaitLock(folder, std::string(kDigestDigits, '0'), {});
  if (std::optional<std::string> secret = ReadSecret(folder)) return *secret;
  Workspace workspace(folder);
  workspace.Write(kSecretName, {{BytesOf(proposed)}});
  workspace.Publish(kSecretName, kSecretName);
  return proposed;
}

}  // namespace

Cache::Cache() : paths_(TemporaryPaths()), limit_bytes_(ReadLimit()) {
  if (const std::optional<fs::path> own = OwnPath()) paths_.insert(paths_.begin(), *own);
  const std::string proposed = RandomBytes(Hasher::kSecretBytes);
  for (const fs::path& path : paths_) {
    try {
      hasher_.emplace(SettleSecret(Folder(path, /*create=*/true), proposed));
      return;
    } catch (const CannotWrite&) {  // NOLINT(bugprone-empty-catch): Write reports it.
    }
  }
  hasher_.emplace(proposed);
}

bool Cache::Search(const std::function<bool(const Folder&)>& visit) const {
  return std::ranges::any_of(paths_, [&](const fs::path& path) {
    if (access(path.c_str(), F_OK) != 0) return false;
    std::optional<Folder> folder;
    try {
      folder.emplace(path, /*create=*/false);
    } catch (const CannotWrite&) {
      return false;
    }
    return visit(*folder);
  });
}

std::string Cache::Write(const std::function<void(const Folder&)>& write) const {
  std::string reasons;
  for (const fs::path& path : paths_) {
    for (int restarts = 0;; ++restarts) {
      try {
        const Folder folder(path, /*create=*/true);
        // What killed processes left may be all that fills the disk.
        folder.Sweep();
        SettleSecret(folder, hasher_->secret());
        write(folder);
        folder.Trim(limit_bytes_);
        return reasons;
      } catch (const CannotWrite& failure) {
        if (dynamic_cast<const Cleared*>(&failure) != nullptr && restarts < kMostRestarts) continue;
        reasons += (reasons.empty() ? "" : "; ") + std::string(failure.what());
        break;
      }
    }
  }
  throw CannotWrite("there is no place for compiled models (" + reasons +
                    "); set WHET_CACHE_DIR to a folder that can be written");
}

std::optional<Json> Cache::ReadNote(const Folder& folder, const std::string& key) const {
  const std::string content = ReadAll(folder.Open(key + kNoteSuffix)).value_or("");
  if (content.size() <= kDigestDigits) return std::nullopt;
  const std::string_view text = std::string_view(content).substr(kDigestDigits);
  if (!content.starts_with(hasher_->OfFields({key, text}))) return std::nullopt;
  return Json::parse(text);
}

void Cache::WriteNote(const Folder& folder, const std::string& key, const Json& value) const {
  const std::string text = "\n" + TextOf(value) + "\n";
  const std::string checksum = hasher_->OfFields({key, text});
  Workspace workspace(folder);
  workspace.Write("note", {{BytesOf(checksum), BytesOf(text)}});
  workspace.Publish("note", key + kNoteSuffix);
}

std::shared_ptr<const void> Cache::PinNote(const std::string& key) const {
  std::shared_ptr<const void> pin;
  Search(
      [&](const Folder& folder) { return (pin = Pin(folder.Open(key + kNoteSuffix))) != nullptr; });
  return pin;
}

Json Cache::Memoize(const std::string& key, const std::function<Json(Workspace&)>& make,
                    const Observer& observer) const {
  std::optional<Json> note;
  const auto read = [&](const Folder& folder) {
    return (note = ReadNote(folder, key)).has_value();
  };
  if (Search(read)) return *std::move(note);
  Write([&](const Folder& folder) {
    const Lock lock = AwaitLock(folder, key, observer);
    if (read(folder)) return;
    Workspace workspace(folder);
    WriteNote(folder, key, note.emplace(make(workspace)));
  });
  return std::move(note).value();
}

std::string TextOf(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void Pause(const Observer& observer) {
  if (observer.interrupted()) throw Error(Error::Kind::kInterrupted, "interrupted");
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
}

Lock AwaitLock(const Folder& folder, const std::string& key, const Observer& observer) {
  for (bool first = true;; first = false) {
    if (std::optional<Lock> lock = Lock::Try(folder, key)) return *std::move(lock);
    if (first) observer.on_progress("waiting for another process that has the same model", -1);
    Pause(observer);
  }
}

}  // namespace whet::session
