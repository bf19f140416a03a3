#include "tuner/service/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "proto/status.h"
#include "tuner/service/access/roles.h"
#include "tuner/steady_clock.h"

namespace whet {
namespace {

std::string MethodLabel(std::string_view method) {
  const bool known = method == kHealthCheckMethod || RoleNeeded(method).has_value();
  return known ? std::string(method.substr(1)) : "unknown";
}

void AddTotals(const v1::StatusResponse::Totals& totals, prometheus::Registry& registry) {
  const auto count = [&](const char* name, int64_t value, const char* help) {
    prometheus::BuildCounter().Name(name).Help(help).Register(registry).Add({}).Increment(
        static_cast<double>(value));
  };
  count("whet_trials_total", totals.trials(), "Trials stored.");
  count("whet_failed_trials_total", totals.failed_trials(), "Trials stored as failures.");
  count("whet_leases_total", totals.leases(), "Batches handed to workers.");
  count("whet_lost_leases_total", totals.lost_leases(), "Batches taken back without results.");
  count("whet_refused_results_total", totals.refused_results(), "Results that were not stored.");
}

void AddGauges(const v1::StatusResponse& status, prometheus::Registry& registry) {
  const auto family = [&](const char* name, const char* help) -> auto& {
    return prometheus::BuildGauge().Name(name).Help(help).Register(registry);
  };
  family("whet_paused", "1 while no work is handed out, as when the disk is full.")
      .Add({})
      .Set(status.paused().empty() ? 0 : 1);

  auto& jobs = family("whet_jobs", "Jobs that have not ended.");
  for (const v1::Job::State state : {v1::Job::QUEUED, v1::Job::RUNNING}) {
    jobs.Add({{"state", absl::AsciiStrToLower(v1::Job::State_Name(state))}})
        .Set(static_cast<double>(std::ranges::count(status.jobs(), state, &v1::Job::state)));
  }

  auto& workers = family("whet_workers", "Workers that have joined.");
  auto& idle = workers.Add({{"state", "idle"}});
  auto& busy = workers.Add({{"state", "busy"}});
  auto& set_aside = workers.Add({{"state", "set_aside"}});
  for (const v1::StatusResponse::WorkerStatus& worker : status.workers()) {
    (!worker.set_aside().empty() ? set_aside : worker.job() != 0 ? busy : idle).Increment();
  }
}

}  // namespace

struct Metrics::Calls {
  prometheus::Registry registry;
  prometheus::Family<prometheus::Counter>& counts = prometheus::BuildCounter()
                                                        .Name("whet_rpc_total")
                                                        .Help("Calls ended, refused ones included.")
                                                        .Register(registry);
  prometheus::Family<prometheus::Histogram>& seconds =
      prometheus::BuildHistogram()
          .Name("whet_rpc_duration_seconds")
          .Help("Time in a call's handler, with any wait for work or for a job.")
          .Register(registry);
};

class Metrics::Observer final : public grpc::experimental::ServerInterceptorFactoryInterface {
 public:
  explicit Observer(Metrics& metrics) : metrics_(metrics) {}

  grpc::experimental::Interceptor* CreateServerInterceptor(
      grpc::experimental::ServerRpcInfo* call) override {
    return new Call(metrics_, call->method() == nullptr ? "" : call->method());
  }

 private:
  class Call final : public grpc::experimental::Interceptor {
   public:
    Call(Metrics& metrics, std::string method) : metrics_(metrics), method_(std::move(method)) {}

    void Intercept(grpc::experimental::InterceptorBatchMethods* batch) override {
      if (batch->QueryInterceptionHookPoint(
              grpc::experimental::InterceptionHookPoints::PRE_SEND_STATUS)) {
        static const prometheus::Histogram::BucketBoundaries kSeconds = {0.001, 0.005, 0.025, 0.1,
                                                                         0.5,   2.5,   10,    60};
        metrics_.calls_->seconds.Add({{"method", MethodLabel(method_)}}, kSeconds)
            .Observe(absl::ToDoubleSeconds(SteadyNow() - start_));
        metrics_.CountCall(method_,
                           static_cast<absl::StatusCode>(batch->GetSendStatus().error_code()));
      }
      batch->Proceed();
    }

   private:
    Metrics& metrics_;
    std::string method_;
    absl::Time start_ = SteadyNow();
  };

  Metrics& metrics_;
};

Metrics::Metrics() : calls_(std::make_unique<Calls>()) {}
Metrics::~Metrics() = default;

std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface> Metrics::CallObserver() {
  return std::make_unique<Observer>(*this);
}

void Metrics::CountCall(std::string_view method, absl::StatusCode code) {
  calls_->counts.Add({{"method", MethodLabel(method)}, {"code", absl::StatusCodeToString(code)}})
      .Increment();
}

std::string Metrics::Text(const v1::StatusResponse& status) const {
  prometheus::Registry now;
  AddTotals(status.totals(), now);
  AddGauges(status, now);
  const prometheus::TextSerializer serializer;
  return Cat(serializer.Serialize(now.Collect()), serializer.Serialize(calls_->registry.Collect()));
}

}  // namespace whet
