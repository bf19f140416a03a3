#include "client/session/builder.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <tuple>

#include "client/session/cache/entry.h"
#include "client/session/host.h"

namespace whet::session {
namespace {

using Clock = std::chrono::steady_clock;

// A program may load many models, or many pieces of one. A daemon that was too slow for one load
// gets little time from the next ones, until it has answered again or a minute has passed.
std::atomic<Clock::time_point> daemon_is_slow_until;

std::chrono::milliseconds PatienceFor(Occasion occasion) {
  if (occasion == Occasion::kRefresh) return std::chrono::seconds(15);
  return std::chrono::milliseconds(Clock::now() < daemon_is_slow_until.load() ? 150 : 1500);
}

void Append(std::vector<std::string>& arguments, const std::vector<std::string>& more) {
  arguments.insert(arguments.end(), more.begin(), more.end());
}

}  // namespace

// One call of Obtain.
class Builder::Search : Builder {
 public:
  Search(const Builder& builder, const Reading& reading, Occasion occasion,
         std::shared_ptr<const Library> current, const Observer& observer)
      : Builder(builder),
        reading_(reading),
        occasion_(occasion),
        current_(std::move(current)),
        observer_(observer),
        key_(KeyOf("entry", reading)),
        may_ask_(occasion != Occasion::kRun || store_.server.empty()) {}

  std::shared_ptr<const Library> Run() {
    // Those who waited for another's compile look again without the lock, so that they do not ask
    // a slow daemon one after another. If the records never stand still, they compile in the end.
    constexpr int kMostLooks = 3;
    for (int looks = 1; !found_; ++looks) {
      const Entry entry = Entry::Read(cache_, key_);
      if (!entry.refusal.empty()) throw Refusal(entry.refusal);
      if (FindIn(entry)) break;
      const std::string fallback = cache_.Write([&](const Folder& folder) {
        const Lock lock = AwaitLock(folder, key_, observer_);
        if (looks >= kMostLooks || Entry::Read(cache_, key_) == entry) Compile(folder);
      });
      if (found_ && found_ != current_ && !fallback.empty()) {
        observer_.on_note(fallback + ", so compiled models are kept in " +
                          found_->origin().path.parent_path().string());
      }
    }
    if (!silence_.empty()) {
      observer_.on_note(silence_ + "; " + model_.name() + " runs with " +
                        (found_->origin().tuned_workloads > 0 ? "the records that were cached"
                                                              : "default schedules"));
    }
    return found_;
  }

 private:
  Error Refusal(const std::string& reason) const {
    return {Error::Kind::kRefused, model_.name() + ": " + reason};
  }

  // What a build from the store's present records says, apart from the answer and the library.
  Build Asking() const {
    const std::optional<std::string> stamp = may_ask_ ? store_.Stamp() : Store::kEmpty;
    if (stamp == Store::kEmpty) return {.stamp = *stamp};
    return {.store = StoreKey(), .stamp = stamp.value_or("")};
  }

  std::string StoreKey() const { return cache_.hasher().OfFields({store_.Name()}); }

  bool FindIn(const Entry& entry) {
    Build now = Asking();
    const auto is_fresh = [&](const Build& build) {
      return !now.stamp.empty() && build.store == now.store && build.stamp == now.stamp;
    };
    if (may_ask_) {
      for (const Build& build : entry.builds) {
        if (is_fresh(build) && Load(build)) return true;
      }
      now.records = Ask(entry.request, now);
    }
    if (!may_ask_) return TakeBest(entry.builds);

    for (const Build& build : entry.builds) {
      if (build.records != now.records || !Load(build)) continue;
      Build same = build;
      std::tie(same.store, same.stamp) = std::tie(now.store, now.stamp);
      if (std::ranges::count(entry.builds, same) == 0) Remember({"", entry.request, {same}});
      return true;
    }
    return false;
  }

  // For want of records: the library from the store's last answer, or else the most tuned one.
  bool TakeBest(std::vector<Build> builds) {
    found_ = current_;
    if (found_) return true;
    const std::string store = StoreKey();
    std::ranges::stable_sort(builds, std::greater(), [&](const Build& build) {
      return std::pair(build.store == store, build.tuned_workloads);
    });
    return std::ranges::any_of(builds, [&](const Build& build) { return Load(build); });
  }

  // The digest of the store's answer. Empty if the request is not in the cache or has no answer.
  std::string Ask(const Checked& request, const Build& asking) {
    ChildCommand command = {options_.program, {"internal-records"}};
    const bool has_request = cache_.Search([&](const Folder& folder) {
      command.input = ReadAll(folder.Open(request.name)).value_or("");
      return cache_.hasher().OfContent({{BytesOf(command.input)}}) == request.digest;
    });
    if (!has_request) return "";
    AddStore(asking, command);
    return Report(RunChild(command, observer_)).value("records", "");
  }

  void AddStore(const Build& asking, ChildCommand& command) const {
    if (asking.store.empty()) return;
    Append(command.arguments, store_.Flags());
    command.arguments.push_back("--patience-ms=" + std::to_string(PatienceFor(occasion_).count()));
  }

  // What the child printed. A daemon that fails is no reason to stop a program, and neither is a
  // database that the user has never heard of.
  Json Report(const ChildResult& result) {
    result.Check();
    Json report = Json::parse(result.output);
    if (may_ask_ && !store_.server.empty() && report.contains("records")) {
      daemon_is_slow_until = report.value("late", false) ? Clock::now() + std::chrono::minutes(1)
                                                         : Clock::time_point();
    }
    if (!report.contains("silence")) return report;
    silence_ = report.value("silence", "");
    may_ask_ = false;
    if (store_.server.empty() && !store_.is_default) throw Error(Error::Kind::kBadInput, silence_);
    return report;
  }

  bool Load(const Build& build) {
    if (current_ && current_->origin().path.filename() == build.library.name) {
      found_ = current_;
      return true;
    }
    return cache_.Search([&](const Folder& folder) {
      const Descriptor file = folder.Open(build.library.name);
      if (cache_.hasher().OfFile(file) != build.library.digest) return false;
      LoadFrom(folder, file, build, /*cached=*/true);
      return true;
    });
  }

  void LoadFrom(const Folder& folder, const Descriptor& file, const Build& build, bool cached) {
    const Origin origin = {folder.path() / build.library.name, build.workloads,
                           build.tuned_workloads, cached};
    found_ = std::make_shared<const Library>(folder, file, origin, options_);
  }

  // It only saves the next load a child, so it waits for nothing and may fail.
  void Remember(const Entry& entry) const {
    try {
      cache_.Write([&](const Folder& folder) {
        if (const auto lock = Lock::Try(folder, key_)) entry.MergeInto(cache_, folder, key_);
      });
    } catch (const CannotWrite&) {  // NOLINT(bugprone-empty-catch)
    }
  }

  // REQUIRES: this thread holds the entry's lock.
  void Compile(const Folder& folder) {
    observer_.on_progress("compiling " + model_.name(), -1);
    Workspace workspace(folder);
    ChildCommand command = Stage(workspace, "internal-build", reading_, observer_);
    Append(command.arguments,
           {"--folder=" + workspace.path().string(), std::string("--name=") + Library::kName});
    Build build = Asking();
    AddStore(build, command);
    const Json report = Report(RunIn(workspace, command, observer_));
    if (KeyOf("entry", reading_) != key_) {
      throw Error(Error::Kind::kFailed, "Whet was replaced while it compiled " + model_.name());
    }
    if (report.contains("refusal")) {
      const Entry refused = {.refusal = report.value("refusal", "")};
      refused.MergeInto(cache_, folder, key_);
      throw Refusal(refused.refusal);
    }

    if (!may_ask_) {
      found_ = current_;
      if (found_) return;
      build = Asking();
    }
    report.at("records").get_to(build.records);
    build.workloads = report.at("workloads");
    build.tuned_workloads = report.at("tuned_workloads");
    Checked request = {key_ + ".request"};
    Publish(workspace, "request", request);
    // The loader knows libraries by name, so one that is made again gets a new one.
    build.library = {key_ + "." + RandomKey() + ".so"};
    const Descriptor file = Publish(workspace, "model.so", build.library);
    Entry{"", request, {build}}.MergeInto(cache_, folder, key_);
    LoadFrom(folder, file, build, /*cached=*/false);
    if (SizeOf(file) > cache_.limit_bytes()) {
      observer_.on_note(model_.name() + " compiles to " + std::to_string(SizeOf(file)) +
                        " bytes, more than WHET_CACHE_SIZE, so every load will compile it again");
    }
  }

  // Sets the digest of `checked`.
  Descriptor Publish(const Workspace& workspace, const std::string& made, Checked& checked) const {
    Descriptor file = workspace.Publish(made, checked.name);
    const std::optional<std::string> digest = cache_.hasher().OfFile(file);
    if (!digest) throw CannotWrite("cannot read back from " + workspace.folder().path().string());
    checked.digest = *digest;
    return file;
  }

  const Reading& reading_;
  const Occasion occasion_;
  const std::shared_ptr<const Library> current_;
  const Observer& observer_;
  const std::string key_;
  bool may_ask_;
  std::string silence_;  // If not empty, why the store gave no records.
  std::shared_ptr<const Library> found_;
};

std::shared_ptr<const Library> Builder::Obtain(const Reading& reading, Occasion occasion,
                                               const std::shared_ptr<const Library>& current,
                                               const Observer& observer) const {
  return Search(*this, reading, occasion, current, observer).Run();
}

bool Builder::HasCompiled(const Reading& reading) const {
  return !Entry::Read(cache_, KeyOf("entry", reading)).builds.empty();
}

bool Builder::Imports(const Reading& reading, const Observer& observer) const {
  const auto inspect = [&](Workspace& workspace) {
    ChildCommand command = model_.Stage(workspace, "inspect", reading.axes, observer);
    command.arguments.emplace_back("--json");
    return Json::parse(RunIn(workspace, command, observer).output).at("compiles");
  };
  return cache_.Memoize(KeyOf("imports", reading), inspect, observer).get<bool>();
}

ChildCommand Builder::Stage(Workspace& workspace, const std::string& command,
                            const Reading& reading, const Observer& observer) const {
  ChildCommand staged = model_.Stage(workspace, command, reading.axes, observer);
  staged.arguments.push_back("--threads=" + std::to_string(options_.threads));
  for (const std::string& dim : reading.dims) staged.arguments.push_back("--dim=" + dim);
  if (!options_.backends.empty()) staged.arguments.push_back("--backends=" + options_.backends);
  return staged;
}

std::string Builder::KeyOf(const std::string& kind, const Reading& reading) const {
  const Hasher& hasher = cache_.hasher();
  std::vector<std::string> dims = reading.dims;
  std::ranges::sort(dims);
  std::string flags = std::to_string(options_.threads) + " " + options_.backends;
  for (const std::string& dim : dims) flags = hasher.OfFields({flags, dim});
  return hasher.OfFields({kind, ProgramIdentity(options_.program, hasher), CpuIdentity(),
                          GpuIdentity(options_.backends), model_.digest(), TextOf(reading.axes),
                          flags});
}

}  // namespace whet::session
