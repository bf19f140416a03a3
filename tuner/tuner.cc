#include "tuner/tuner.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <random>
#include <utility>

#include "proto/median.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr size_t kMostSeeds = 4;
constexpr size_t kMostJobs = 1000;
constexpr size_t kMostWorkers = 10'000;
constexpr size_t kLongestWorkerField = 1000;
constexpr size_t kCalibrationsKept = 64;

// A record for one CPU is timed on that CPU, and one for a generic target on any that can run it.
bool CanMeasure(const Target& machine, const Target& target) {
  return CanRun(machine, target) && machine.threads >= target.threads &&
         (target.cpu.empty() || target.cpu == machine.cpu);
}

// Stale records of the point itself come first, since they are due to be measured again.
void Seed(Point& point, const v1::LookupResponse& similar) {
  const PointKey& key = point.key();
  std::vector<std::pair<int, const v1::Record*>> ranking;
  for (const v1::Record& record : similar.records()) {
    if (record.key() != key.key && (key.family.empty() || record.family() != key.family)) continue;
    const bool same_sizes = Sizes(record.sizes().begin(), record.sizes().end()) == key.sizes;
    const int distance =
        4 * (record.target() != key.target) + 2 * (record.key() != key.key) + !same_sizes;
    if (distance > 0 || record.generator_version() != key.generator_version) {
      ranking.emplace_back(distance, &record);
    }
  }
  std::ranges::stable_sort(ranking, {}, [](const auto& entry) { return entry.first; });
  ranking.resize(std::min(ranking.size(), kMostSeeds));
  for (const auto& [distance, record] : ranking) {
    if (const auto schedule = ParseSchedule(record->schedule()); schedule.ok()) {
      point.search().AddSeed(*schedule);
    }
  }
}

// How much slower than usual the machine was, given its calibration times so far and the latest.
double Slowdown(std::deque<double>& calibrations_us, double latest_us) {
  if (latest_us <= 0) return 1;
  calibrations_us.push_back(latest_us);
  if (calibrations_us.size() > kCalibrationsKept) calibrations_us.pop_front();
  return latest_us / Median({calibrations_us.begin(), calibrations_us.end()});
}

v1::Job NewSummary(const v1::JobSpec& spec, const Target& target) {
  v1::Job summary;
  summary.set_name(spec.name());
  summary.set_target(target.ToString());
  summary.set_state(v1::Job::QUEUED);
  summary.set_time_limit_ms(spec.time_limit_ms());
  summary.set_trial_limit(spec.trial_limit());
  summary.set_priority(spec.priority());
  return summary;
}

absl::Status Stopping() { return absl::UnavailableError("the daemon is stopping"); }

}  // namespace

absl::Time SteadyNow() {
  return absl::UnixEpoch() + absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

Tuner::Tuner(std::unique_ptr<Database> database, DatabaseReader reader, TunerOptions options)
    : database_(std::move(database)),
      reader_(std::move(reader)),
      options_(std::move(options)),
      lease_ids_(uint64_t{std::random_device()()} << 32 | std::random_device()()) {}

absl::StatusOr<std::unique_ptr<Tuner>> Tuner::Start(std::unique_ptr<Database> database,
                                                    TunerOptions options) {
  WHET_ASSIGN_OR_RETURN(DatabaseReader reader, DatabaseReader::Open(database->path()));
  std::unique_ptr<Tuner> tuner(
      new Tuner(std::move(database), std::move(reader), std::move(options)));
  WHET_RETURN_IF_ERROR(tuner->ResumeJobs());
  return tuner;
}

Tuner::~Tuner() {
  for (const std::unique_ptr<Job>& owned : jobs_) {
    Job& job = *owned;
    if (!options_.durable_jobs) job.End(v1::Job::CANCELLED, "interrupted", options_.clock());
    database_->UpdateJob(job.Summary(options_.clock())).IgnoreError();
  }
}

absl::Status Tuner::ResumeJobs() {
  WHET_ASSIGN_OR_RETURN(std::vector<StoredJob> unfinished, database_->UnfinishedJobs());
  for (auto& [spec, summary] : unfinished) {
    if (spec.graph().empty()) {
      summary.set_state(v1::Job::CANCELLED);
      summary.set_message("interrupted");
    } else if (!options_.durable_jobs) {
      continue;
    } else if (const absl::Status status = AddJob(spec, summary).status(); !status.ok()) {
      summary.set_state(v1::Job::FAILED);
      summary.set_message(Cat("cannot be resumed: ", status.message()));
    }
    if (HasEnded(summary)) WHET_RETURN_IF_ERROR(database_->UpdateJob(summary));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::shared_ptr<Point>>> Tuner::SharePoints(
    const JobOutline& outline, std::span<const int> positions) {
  std::vector<PointKey> keys;
  v1::LookupRequest request;
  request.set_key_version(kKeyVersion);
  request.set_target(outline.target.ToString());
  for (const int position : positions) {
    keys.push_back(outline.KeyOf(position));
    v1::LookupRequest::Query* query = request.add_queries();
    query->set_key(keys.back().key);
    query->set_family(keys.back().family);
  }
  WHET_ASSIGN_OR_RETURN(const std::vector<PointHistory> histories, database_->OpenPoints(keys));
  WHET_ASSIGN_OR_RETURN(const v1::LookupResponse similar, reader_.Lookup(request));
  std::shared_ptr<CostModel>& model = models_[outline.target.ToString()];
  if (model == nullptr) model = std::make_shared<CostModel>();

  std::erase_if(points_, [](const auto& entry) { return entry.second.expired(); });
  const Alternatives& alternatives = outline.alternatives;
  std::vector<std::shared_ptr<Point>> points;
  for (size_t i = 0; i < keys.size(); ++i) {
    const PointHistory& history = histories[i];
    std::shared_ptr<Point> point = points_[history.id].lock();
    if (point == nullptr) {
      const Space space(alternatives.workloads[alternatives.points[positions[i]].workload].program,
                        keys[i].sizes, outline.target);
      point = std::make_shared<Point>(keys[i], Search(space, model, history.id), history);
      Seed(*point, similar);
      points_[history.id] = point;
    }
    point->AddRivals(history.rivals);
    point->ForgetFault();
    points.push_back(std::move(point));
  }
  return points;
}

absl::StatusOr<v1::Job> Tuner::AddJob(const v1::JobSpec& spec,
                                      const std::optional<v1::Job>& resumed) {
  const absl::Time arrival = options_.clock();
  WHET_ASSIGN_OR_RETURN(JobOutline outline, OutlineJob(spec));

  const std::scoped_lock lock(mutex_);
  if (jobs_.size() >= kMostJobs) {
    return absl::ResourceExhaustedError(Cat("the daemon has ", kMostJobs, " jobs already"));
  }
  WHET_ASSIGN_OR_RETURN(const v1::LookupResponse known, reader_.Lookup(outline.request));
  v1::Job summary = resumed.value_or(NewSummary(spec, outline.target));
  if (!resumed) summary.set_elapsed_ms(absl::ToInt64Milliseconds(options_.clock() - arrival));
  WHET_ASSIGN_OR_RETURN(std::unique_ptr<Job> job,
                        Job::Make(summary, std::move(outline), known,
                                  std::bind_front(&Tuner::SharePoints, this), spec.seed()));
  if (!resumed) {
    WHET_ASSIGN_OR_RETURN(const int64_t id,
                          database_->AddJob(options_.durable_jobs ? &spec : nullptr, summary));
    job->set_id(id);
  }
  options_.log(Cat("job ", job->id(), resumed ? " resumed: " : " submitted: ", spec.name()));
  changed_.notify_all();
  // At the front, so that it has its turn next.
  return Describe(*jobs_.emplace_front(std::move(job)));
}

absl::StatusOr<v1::Job> Tuner::Submit(const v1::JobSpec& spec) {
  return AddJob(spec, std::nullopt);
}

void Tuner::Drop(Worker& worker) {
  if (worker.lease) worker.lease->job->Release(worker.lease->assignment);
  worker.lease.reset();
}

// Applies whatever the passing of time has brought about.
void Tuner::Advance() {
  const absl::Time now = options_.clock();
  for (auto entry = workers_.begin(); entry != workers_.end();) {
    if (now - entry->second.last_heard <= options_.lease_expiry) {
      ++entry;
      continue;
    }
    options_.log(Cat("worker ", entry->first, " has gone silent"));
    Drop(entry->second);
    entry = workers_.erase(entry);
    changed_.notify_all();
  }
  for (const std::unique_ptr<Job>& owned : jobs_) {
    Job& job = *owned;
    if (now >= job.deadline()) job.Finish(now);
  }
  Retire();
}

// Lets go of the jobs that have ended.
void Tuner::Retire() {
  for (const std::unique_ptr<Job>& owned : jobs_) {
    const Job& job = *owned;
    if (!job.ended()) continue;
    for (auto& [name, worker] : workers_) {
      if (worker.lease && worker.lease->job == &job) Drop(worker);
    }
    if (const std::optional<std::string> key = job.OutdatedPlan()) {
      database_->DropPlan(*key, job.target().ToString()).IgnoreError();
    }
    const v1::Job summary = job.Summary(options_.clock());
    if (!database_->UpdateJob(summary).ok()) unstored_[job.id()] = summary;
    options_.log(Cat("job ", job.id(), " ended after ", summary.trials(), " trials",
                     summary.message().empty() ? "" : ": ", summary.message()));
    changed_.notify_all();
  }
  jobs_.remove_if([](const auto& job) { return job->ended(); });
}

Job* Tuner::FindJob(int64_t id) {
  const auto job = std::ranges::find(jobs_, id, &Job::id);
  return job == jobs_.end() ? nullptr : job->get();
}

v1::Job Tuner::Describe(const Job& job) const {
  v1::Job summary = job.Summary(options_.clock());
  const Target& target = job.target();
  if (std::ranges::none_of(
          workers_, [&](const auto& entry) { return CanMeasure(entry.second.machine, target); })) {
    summary.set_message(Cat("waiting for a worker with ", target.threads,
                            target.threads == 1 ? " core" : " cores", " that can run ",
                            target.ToString()));
  }
  return summary;
}

void Tuner::WaitFor(std::unique_lock<std::mutex>& lock, absl::Duration wait) {
  changed_.wait_for(lock, absl::ToChronoNanoseconds(wait));
}

absl::StatusOr<v1::Job> Tuner::Await(int64_t id, absl::Duration wait) {
  const absl::Time until = SteadyNow() + wait;
  std::unique_lock lock(mutex_);
  while (!stopped_) {
    Advance();
    const Job* job = FindJob(id);
    if (job == nullptr) return unstored_.contains(id) ? unstored_[id] : reader_.FindJob(id);
    if (SteadyNow() >= until) return Describe(*job);
    WaitFor(lock, std::min(until - SteadyNow(), job->deadline() - options_.clock()));
  }
  return Stopping();
}

absl::StatusOr<v1::Job> Tuner::Cancel(int64_t id) {
  {
    const std::scoped_lock lock(mutex_);
    Advance();
    if (Job* job = FindJob(id)) job->End(v1::Job::CANCELLED, "", options_.clock());
    Retire();
  }
  return Await(id, absl::ZeroDuration());
}

absl::StatusOr<v1::StatusResponse> Tuner::GetStatus() {
  const std::scoped_lock lock(mutex_);
  Advance();
  v1::StatusResponse status;
  for (const auto& [name, worker] : workers_) {
    v1::StatusResponse::WorkerStatus* entry = status.add_workers();
    *entry->mutable_worker() = worker.description;
    entry->set_job(worker.lease ? worker.lease->job->id() : 0);
    entry->set_trials(worker.trials);
  }
  WHET_ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs, reader_.RecentJobs());
  for (const v1::Job& stored : jobs) {
    const Job* live = FindJob(stored.id());
    *status.add_jobs() = live != nullptr                   ? Describe(*live)
                         : unstored_.contains(stored.id()) ? unstored_[stored.id()]
                                                           : stored;
  }
  return status;
}

absl::StatusOr<Tuner::Worker*> Tuner::Greet(const v1::Worker& description) {
  if (description.name().empty() || description.ByteSizeLong() > kLongestWorkerField) {
    return BadInput("a worker needs a name, and a short one");
  }
  if (description.generator_version() != kGeneratorVersion) {
    return absl::FailedPreconditionError(
        Cat("the daemon's code generator is version ", kGeneratorVersion, " and the worker's is ",
            description.generator_version(), ": use the same Whet for both"));
  }
  WHET_ASSIGN_OR_RETURN(Target machine, ParseTarget(description.machine()));
  if (!workers_.contains(description.name())) {
    if (workers_.size() >= kMostWorkers) return absl::ResourceExhaustedError("too many workers");
    options_.log(Cat("worker ", description.name(), " joined: ", description.machine()));
  }
  Worker& worker = workers_[description.name()];
  worker.description = description;
  worker.machine = std::move(machine);
  worker.last_heard = options_.clock();
  return &worker;
}

std::optional<v1::Lease> Tuner::Grant(Worker& worker) {
  jobs_.sort([](const auto& a, const auto& b) { return a->priority() > b->priority(); });
  for (auto entry = jobs_.begin(); entry != jobs_.end(); ++entry) {
    Job& job = **entry;
    if (!CanMeasure(worker.machine, job.target())) continue;
    std::optional<Job::Assignment> assignment = job.Next(options_.clock(), worker.description);
    if (!assignment) continue;

    const absl::Time now = options_.clock();
    v1::Lease lease = job.LeaseFor(*assignment, now);
    lease.set_id(lease_ids_());
    lease.set_expiry_ms(absl::ToInt64Milliseconds(options_.lease_expiry));
    worker.lease = Lease{lease.id(), &job, *std::move(assignment), now};
    worker.last_heard = now;
    jobs_.splice(jobs_.end(), jobs_, entry);
    return lease;
  }
  return std::nullopt;
}

absl::StatusOr<v1::LeaseResponse> Tuner::TakeLease(const v1::Worker& description,
                                                   absl::Duration wait) {
  const absl::Time until = SteadyNow() + wait;
  std::unique_lock lock(mutex_);
  while (!stopped_) {
    Advance();
    WHET_ASSIGN_OR_RETURN(Worker * worker, Greet(description));
    Drop(*worker);
    std::optional<v1::Lease> lease = Grant(*worker);
    Retire();
    v1::LeaseResponse response;
    if (lease) *response.mutable_lease() = *std::move(lease);
    if (response.has_lease() || SteadyNow() >= until) return response;
    WaitFor(lock, until - SteadyNow());
  }
  return Stopping();
}

Tuner::Worker* Tuner::HolderOf(uint64_t lease) {
  for (auto& [name, worker] : workers_) {
    if (worker.lease && worker.lease->id == lease) return &worker;
  }
  return nullptr;
}

bool Tuner::RenewLease(uint64_t id) {
  const std::scoped_lock lock(mutex_);
  Advance();
  Worker* worker = HolderOf(id);
  if (worker != nullptr) worker->last_heard = options_.clock();
  return worker != nullptr;
}

absl::StatusOr<bool> Tuner::Report(const v1::Results& results) {
  const std::scoped_lock lock(mutex_);
  // No Advance: results that are in hand are worth keeping, even if they are a little late.
  Worker* worker = HolderOf(results.lease());
  if (worker == nullptr || !worker->lease) return false;
  const absl::Time now = options_.clock();
  const Lease lease = *std::move(worker->lease);
  worker->lease.reset();
  worker->last_heard = now;
  changed_.notify_all();

  Job& job = *lease.job;
  const double calibration_us = results.calibration_us() > 1e-6 && results.calibration_us() < 1e12
                                    ? results.calibration_us()
                                    : 0;
  const double slowdown = Slowdown(worker->calibrations_us[job.target().threads], calibration_us);
  if (lease.assignment.point == nullptr) {
    FinalsVerdict verdict = job.JudgePlans(lease.assignment, results, slowdown);
    verdict.round.worker = worker->description;
    verdict.round.calibration_us = calibration_us;
    job.Release(lease.assignment);
    if (!verdict.round.entries.empty()) {
      WHET_RETURN_IF_ERROR(database_->AddPlanRound(verdict.round, job.Summary(now)));
    }
    job.AcceptPlans(lease.assignment, verdict);
    return true;
  }
  Point& point = *lease.assignment.point;
  Point::Verdict verdict = point.Judge(lease.assignment.batch, results, slowdown);
  verdict.round.worker = worker->description;
  verdict.round.calibration_us = calibration_us;

  const Point::Tally tally = point.Count(verdict.round);
  job.Release(lease.assignment, tally);
  if (absl::Status stored =
          database_->AddRound(point.id(), verdict.round, verdict.scale, job.Summary(now));
      !stored.ok()) {
    job.End(v1::Job::FAILED, Cat("cannot store trials: ", stored.message()), now);
    Retire();
    return stored;
  }
  point.Accept(verdict, results.error(), now - lease.start);
  worker->trials += tally.new_trials;
  return true;
}

void Tuner::Dismiss(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  const auto worker = workers_.find(name);
  if (worker == workers_.end()) return;
  options_.log(Cat("worker ", name, " left"));
  Drop(worker->second);
  workers_.erase(worker);
  changed_.notify_all();
}

absl::Status Tuner::EditDatabase(const std::function<absl::Status(Database&)>& edit) {
  const std::scoped_lock lock(mutex_);
  return edit(*database_);
}

void Tuner::Stop() {
  const std::scoped_lock lock(mutex_);
  stopped_ = true;
  changed_.notify_all();
}

}  // namespace whet
