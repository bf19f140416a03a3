#include "client/session/session.h"

#include <utility>

#include "client/session/declarations.h"
#include "client/session/engine.h"
#include "client/session/host.h"
#include "client/session/slots.h"
#include "client/session/tuning/tuning.h"

namespace whet::session {

class Session::Impl {
 public:
  Impl(const Source& source, const Options& options, const Observer& observer)
      : engine(source, options, observer, [this] { slots.Clear(); }),
        declarations(
            TextOf(WithInferredOutputs(engine.declarations(), engine.library()->descriptor()))),
        tuning(engine) {}

  Slots slots;
  Engine engine;
  const std::string declarations;
  Tuning tuning;
};

Call::Call(Session::Impl& session) : session_(session), slot_(&session.slots.Take()) {}

Call::Call(Call&& other) noexcept
    : session_(other.session_), slot_(std::exchange(other.slot_, nullptr)) {}

Call::~Call() {
  if (slot_ != nullptr) Slots::GiveBack(*slot_, session_.engine);
}

std::span<whet_tensor> Call::outputs() { return slot_->outputs(); }

void Call::Run() {
  const auto start = std::chrono::steady_clock::now();
  slot_->Run();
  if (!slot_->uses_first_library()) return;
  session_.tuning.Record(slot_->inputs(), std::chrono::steady_clock::now() - start);
}

void Call::Fetch(size_t output, void* data) { slot_->Fetch(output, data); }

Session::Session(const Source& source, const Options& options, const Observer& observer) {
  Tuning::Check(options);
  impl_ = std::make_unique<Impl>(source, options, observer);
}

Session::~Session() = default;

const std::vector<TensorInfo>& Session::inputs() const { return impl_->engine.inputs(); }
const std::vector<TensorInfo>& Session::outputs() const { return impl_->engine.outputs(); }
const std::string& Session::declarations() const { return impl_->declarations; }

std::string Session::Describe() const {
  const std::shared_ptr<const Library> library = impl_->engine.library();
  const Origin& origin = library->origin();
  Json description = {
      {"library", origin.path.native()},           {"target", library->descriptor().target},
      {"threads", library->descriptor().threads},  {"workloads", origin.workloads},
      {"tuned_workloads", origin.tuned_workloads}, {"cached", origin.cached}};
  if (const std::string status = impl_->tuning.Status(); !status.empty()) {
    description["tune_misses"] = status;
  }
  return TextOf(description);
}

std::optional<Call> Session::TryBegin(std::span<const whet_tensor> inputs) {
  Call call(*impl_);
  const whet_status status = call.slot_->Prepare(impl_->engine, inputs);
  if (status.code == WHET_OK) return call;
  if (!impl_->engine.MayAccommodate(inputs, status.code)) Throw(status);
  return std::nullopt;
}

Call Session::Begin(std::span<const whet_tensor> inputs) {
  if (std::optional<Call> call = TryBegin(inputs)) return *std::move(call);
  return Begin(inputs, {});
}

Call Session::Begin(std::span<const whet_tensor> inputs, const Observer& observer) {
  Engine& engine = impl_->engine;
  Call call(*impl_);
  while (true) {
    const whet_status status = call.slot_->Prepare(engine, inputs);
    if (status.code == WHET_OK) return call;
    if (!engine.MayAccommodate(inputs, status.code) ||
        !engine.Accommodate(inputs, status.code, observer)) {
      Throw(status);
    }
  }
}

std::string Session::Tune(std::chrono::duration<double> time, const Observer& observer) {
  return impl_->tuning.Tune(time, observer);
}

std::string CachedAnswer(const Source& source, const std::string& command, const Options& options,
                         const Observer& observer) {
  const std::filesystem::path program = Complete(options).program;
  const Cache cache;
  return RetryIfOverwritten([&] {
    const HeldModel model(source, cache, program, observer);
    const auto ask = [&](Workspace& workspace) {
      return Json(RunIn(workspace, model.Stage(workspace, command, {}, observer), observer).output);
    };
    const Hasher& hasher = cache.hasher();
    const std::string key =
        hasher.OfFields({"answer", command, ProgramIdentity(program, hasher), model.digest()});
    return cache.Memoize(key, ask, observer).get<std::string>();
  });
}

}  // namespace whet::session
