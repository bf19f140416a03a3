#include "client/session/engine.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <tuple>

#include "client/session/host.h"

namespace whet::session {
namespace {

constexpr int kMostThreads = 1024;
// Each library has weights and threads of its own.
constexpr size_t kMostLibraries = 8;
// Shapes that the model does not allow are remembered, so that they fail at once the next time.
constexpr size_t kMostHopeless = 1024;

// One for all engines, so that a fork can wait for it.
std::mutex lineup_mutex;
const int kForkHandlers = pthread_atfork([] { lineup_mutex.lock(); }, [] { lineup_mutex.unlock(); },
                                         [] { lineup_mutex.unlock(); });

// A lock that is held for as long as a compile. Its wait can be interrupted, and in the child of a
// fork, where its holder does not exist, it is free.
class Turn {
 public:
  Turn(std::atomic<pid_t>& holder, const Observer& observer) : holder_(holder) {
    const pid_t self = getpid();
    while (holder_.exchange(self) == self) Pause(observer);
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { holder_ = 0; }

 private:
  std::atomic<pid_t>& holder_;
};

std::vector<TensorInfo> InfosOf(const whet_tensor_info* const* tensors, size_t count) {
  std::vector<TensorInfo> infos;
  for (const whet_tensor_info* tensor : std::span(tensors, count)) {
    infos.push_back({tensor->name, tensor->type, tensor->sized_by_run != 0});
  }
  return infos;
}

// A size that is known before a run can still be told after it, but not the other way round.
bool CanGive(const whet_descriptor& library, const std::vector<TensorInfo>& outputs) {
  return std::ranges::equal(InfosOf(library.outputs, library.output_count), outputs,
                            [](const TensorInfo& given, const TensorInfo& wanted) {
                              return given.type == wanted.type &&
                                     (wanted.sized_by_run || !given.sized_by_run);
                            });
}

bool FixesSizes(const Reading& reading) {
  return std::ranges::any_of(reading.axes, [](const Json& axis) { return axis[2].is_number(); });
}

}  // namespace

Options Complete(Options options) {
  if (options.threads < 0 || options.threads > kMostThreads) {
    throw Error(Error::Kind::kBadInput, "threads must be from 1 to " +
                                            std::to_string(kMostThreads) + ", not " +
                                            std::to_string(options.threads));
  }
  if (options.threads == 0) options.threads = std::min(UsableCores(), kMostThreads);
  std::error_code ignored;
  options.program = options.program.empty() ? BundledProgram()
                                            : std::filesystem::absolute(options.program, ignored);
  return options;
}

Engine::Engine(const Source& source, const Options& options, const Observer& observer,
               std::function<void()> on_switch)
    : options_(Complete(options)),
      store_(Store::Choose(options)),
      on_switch_(std::move(on_switch)) {
  lineup_ = RetryIfOverwritten([&] {
    model_.emplace(source, cache_, options_.program, observer);
    builder_.emplace(cache_, *model_, options_, store_);
    return std::make_shared<Lineup>(FirstLineup(observer));
  });
  current_ = lineup_.get();
  const whet_descriptor& first = lineup_->libraries[0]->descriptor();
  inputs_ = InfosOf(first.inputs, first.input_count);
  outputs_ = InfosOf(first.outputs, first.output_count);
  model_->Keep();
}

Engine::~Engine() { StopRefreshing(); }

Lineup Engine::FirstLineup(const Observer& observer) const {
  const auto load = [&](const Reading& reading) {
    return Lineup{reading, {builder_->Obtain(reading, Occasion::kLoad, {}, observer)}};
  };
  const Reading declared = {.dims = options_.dims};
  try {
    return load(declared);
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::kRefused) throw;
    // The model may work only if axes of one name differ.
    const std::optional<Reading> untied =
        RunShapes::AllDifferent(declarations().at("inputs")).Untied(declared, true);
    if (!untied || !builder_->Imports(*untied, observer)) throw;
    return load(*untied);
  }
}

std::shared_ptr<const Lineup> Engine::lineup() const {
  const std::lock_guard lock(lineup_mutex);
  return lineup_;
}

void Engine::Switch(Lineup lineup) {
  std::shared_ptr<const Lineup> other = std::make_shared<Lineup>(std::move(lineup));
  {
    const std::lock_guard lock(lineup_mutex);
    lineup_.swap(other);
    current_ = lineup_.get();
  }
  on_switch_();
}

void Engine::WithModel(const std::string& command, const std::function<void(ChildCommand)>& use,
                       const Observer& observer) const {
  cache_.Write([&](const Folder& folder) {
    Workspace workspace(folder);
    ChildCommand staged = builder_->Stage(workspace, command, lineup()->reading, observer);
    for (std::string& flag : store_.Flags()) staged.arguments.push_back(std::move(flag));
    use(std::move(staged));
  });
}

bool Engine::Refresh(const Observer& observer) {
  // The turn is taken only for the switch, so that no run that needs it waits for a daemon.
  while (true) {
    const std::shared_ptr<const Lineup> before = lineup();
    const std::shared_ptr<const Library> fresh =
        builder_->Obtain(before->reading, Occasion::kRefresh, before->libraries[0], observer);
    if (fresh == before->libraries[0]) return false;
    const Turn turn(switching_, observer);
    Lineup next = *lineup();
    if (next.libraries[0] != before->libraries[0]) continue;
    next.libraries[0] = fresh;
    Switch(std::move(next));
    return true;
  }
}

void Engine::RefreshInBackground() {
  StopRefreshing();
  refresher_process_ = getpid();
  refresher_ = std::make_unique<std::jthread>([this](const std::stop_token& stop) {
    try {
      Refresh({.interrupted = [&] { return stop.stop_requested(); }, .in_background = true});
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the library at hand works.
    }
  });
}

void Engine::StopRefreshing() {
  // The child of a fork has no such thread to wait for.
  if (refresher_process_ != getpid()) std::ignore = refresher_.release();
  refresher_.reset();
}

std::vector<Reading> Engine::Candidates(const RunShapes& shapes, int32_t code) const {
  const std::shared_ptr<const Lineup> now = lineup();
  std::vector<Reading> readings;
  const Reading general = shapes.WithScalarsShaped(
      shapes.Untied(now->reading, code == WHET_WRONG_SHAPE).value_or(now->reading));
  if (general.axes != now->reading.axes) readings.push_back(general);
  if (Constrains(options_.dims)) return readings;
  for (const Reading& fixed : {shapes.WithOnesFixed(general), shapes.Fixed()}) {
    if (FixesSizes(fixed)) readings.push_back(fixed);
  }
  return readings;
}

bool Engine::MayAccommodate(std::span<const whet_tensor> inputs, int32_t code) const {
  if (code != WHET_WRONG_SHAPE && code != WHET_SIZE_OUT_OF_RANGE) return false;
  const std::optional<RunShapes> shapes = RunShapes::Of(declarations().at("inputs"), inputs);
  if (!shapes || Candidates(*shapes, code).empty()) return false;
  const Json axes = shapes->Fixed().axes;
  const std::lock_guard lock(lineup_mutex);
  return !hopeless_.contains(axes);
}

std::shared_ptr<const Library> Engine::TryReading(const Reading& reading,
                                                  std::span<const whet_tensor> inputs,
                                                  const Observer& observer) const {
  std::shared_ptr<const Library> other;
  try {
    other = builder_->Obtain(reading, Occasion::kRun, {}, observer);
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::kRefused) throw;
    return nullptr;
  }
  const bool fits = CanGive(other->descriptor(), outputs_) && other->Takes(inputs);
  return fits ? other : nullptr;
}

bool Engine::Accommodate(std::span<const whet_tensor> inputs, int32_t code,
                         const Observer& observer) {
  const RunShapes shapes = RunShapes::Of(declarations().at("inputs"), inputs).value();
  const Turn turn(switching_, observer);
  Lineup next = *lineup();
  const auto takes = [&](const auto& library) { return library->Takes(inputs); };
  if (std::ranges::any_of(next.libraries, takes)) return true;

  const Reading fixed = shapes.Fixed();
  for (const Reading& reading : Candidates(shapes, code)) {
    // A mistake in the inputs is found by an import, and does not have to wait for a compile.
    if (!builder_->HasCompiled(reading) && !builder_->Imports(fixed, observer)) break;
    const std::shared_ptr<const Library> other = TryReading(reading, inputs, observer);
    if (!other) continue;
    if (FixesSizes(reading)) {
      if (next.libraries.size() == kMostLibraries) next.libraries.erase(next.libraries.begin() + 1);
      next.libraries.push_back(other);
    } else {
      next.reading = reading;
      next.libraries[0] = other;
    }
    Switch(std::move(next));
    if (!FixesSizes(reading) && !store_.server.empty()) RefreshInBackground();
    return true;
  }
  const std::lock_guard lock(lineup_mutex);
  if (hopeless_.size() == kMostHopeless) hopeless_.clear();
  hopeless_.insert(fixed.axes);
  return false;
}

}  // namespace whet::session
