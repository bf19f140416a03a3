#include "measure/sandbox.h"

#include <seccomp.h>
#include <sys/resource.h>

#include <cerrno>
#include <fstream>
#include <memory>

namespace whet {

absl::Status EnterSandbox(bool has_threads) {
  const rlimit no_core_files = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core_files);
  std::ofstream("/proc/self/oom_score_adj") << 1000;

  const std::unique_ptr<void, decltype(&seccomp_release)> filter(seccomp_init(SCMP_ACT_ALLOW),
                                                                 seccomp_release);
  int result = filter != nullptr ? 0 : -ENOMEM;
  // Older kernels would otherwise turn store forwarding off, and slow all that is timed.
  if (result == 0) seccomp_attr_set(filter.get(), SCMP_FLTATR_CTL_SSB, 1);
  if (result == 0 && has_threads) result = seccomp_attr_set(filter.get(), SCMP_FLTATR_CTL_TSYNC, 1);
  for (const char* call : {"socket", "connect", "bind", "io_uring_setup", "ptrace",
                           "process_vm_readv", "process_vm_writev", "pidfd_getfd"}) {
    if (result != 0) break;
    result = seccomp_rule_add(filter.get(), SCMP_ACT_ERRNO(EACCES),
                              seccomp_syscall_resolve_name(call), 0);
  }
  if (result == 0) result = seccomp_load(filter.get());
  if (result == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(-result, "cannot shut off the network with seccomp");
}

}  // namespace whet
