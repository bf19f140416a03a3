// What the CPU and the operating system allow this process. Plain C, shared by Whet and by
// compiled models.
#pragma once

#include <stdint.h>  // NOLINT(modernize-deprecated-headers)

#ifdef __cplusplus
extern "C" {
#endif

// Every feature that generated code may depend on. A feature is a position in this list, and is
// worth more than all those before it.
enum {  // NOLINT(performance-enum-size)
  kWhetAvx2,
  kWhetFma,
  kWhetF16c,
  kWhetAvxVnni,
  kWhetAvx512F,
  kWhetAvx512Bw,
  kWhetAvx512Dq,
  kWhetAvx512Vl,
  kWhetAvx512Vnni,
  kWhetNeon,  // The first of AArch64's.
  kWhetDotProd,
  kWhetFeatureCount,
};

// LLVM's name for it.
const char* WhetFeatureName(int feature);

// Bit f is set if the CPU has feature f and the operating system saves its registers.
uint64_t WhetCpuFeatures(void);

// What tells apart CPUs that have the same features.
struct WhetProcessor {
  char model[40];  // NOLINT(modernize-avoid-c-arrays): as Target::cpu.
  // The data caches of one core; 0 if the system does not say.
  int64_t l1_bytes;
  int64_t l2_bytes;
};
struct WhetProcessor WhetHostProcessor(void);

// How many threads can run at once, given the calling thread's affinity and the cgroup's CPU
// quota, rounded up. At least 1.
int WhetUsableCpus(void);
// The machine's memory, or the cgroup's limit if that is less.
int64_t WhetUsableMemoryBytes(void);

// The lowest that `limit_of` gives for the folders of the groups that `membership_path` lists for
// `controller`, in the format of /proc/self/cgroup, and of their ancestors under the mount point
// `root`. Infinite if there are none.
double WhetCgroupLimit(const char* membership_path, const char* root, const char* controller,
                       double (*limit_of)(const char* folder));
// That limit for the CPU quota, in CPUs. INT_MAX if there is none.
double WhetCgroupCpus(const char* membership_path, const char* root);

#ifdef __cplusplus
}
#endif
