#include "compiler/runtime/cpu.h"

#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

enum { kLineBytes = 64 };

const char* WhetFeatureName(int feature) {
  static const char* const kNames[kWhetFeatureCount] = {
      [kWhetAvx2] = "avx2",         [kWhetFma] = "fma",           [kWhetF16c] = "f16c",
      [kWhetAvxVnni] = "avxvnni",   [kWhetAvx512F] = "avx512f",   [kWhetAvx512Bw] = "avx512bw",
      [kWhetAvx512Dq] = "avx512dq", [kWhetAvx512Vl] = "avx512vl", [kWhetAvx512Vnni] = "avx512vnni",
      [kWhetNeon] = "neon",         [kWhetDotProd] = "dotprod",
  };
  return kNames[feature];
}

static uint64_t FeatureIf(bool present, int feature) { return (uint64_t)present << feature; }

// Returns an empty line if there is no such file.
static const char* ReadLine(const char* folder, const char* name, char line[static kLineBytes]) {
  char path[PATH_MAX + 32];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE* file = fopen(path, "re");
  if (!file) return "";
  const bool has_line = fgets(line, kLineBytes, file) != NULL;
  fclose(file);
  return has_line ? line : "";
}

#if defined(__x86_64__)

struct CpuidLeaf {
  unsigned eax, ebx, ecx, edx;
};

static struct CpuidLeaf ReadCpuid(unsigned leaf, unsigned subleaf) {
  struct CpuidLeaf result = {0};
  __get_cpuid_count(leaf, subleaf, &result.eax, &result.ebx, &result.ecx, &result.edx);
  return result;
}

uint64_t WhetCpuFeatures(void) {
  const unsigned ymm_state = 0x06;
  const unsigned zmm_state = 0xe6;
  const struct CpuidLeaf basic = ReadCpuid(1, 0);
  if (!(basic.ecx & bit_OSXSAVE) || !(basic.ecx & bit_AVX)) return 0;
  unsigned saved = 0;
  __asm__("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  if ((saved & ymm_state) != ymm_state) return 0;

  const struct CpuidLeaf extended = ReadCpuid(7, 0);
  const uint64_t features =
      FeatureIf(extended.ebx & bit_AVX2, kWhetAvx2) | FeatureIf(basic.ecx & bit_FMA, kWhetFma) |
      FeatureIf(basic.ecx & bit_F16C, kWhetF16c) |
      FeatureIf(extended.eax >= 1 && (ReadCpuid(7, 1).eax & bit_AVXVNNI), kWhetAvxVnni);
  if ((saved & zmm_state) != zmm_state) return features;
  return features | FeatureIf(extended.ebx & bit_AVX512F, kWhetAvx512F) |
         FeatureIf(extended.ebx & bit_AVX512BW, kWhetAvx512Bw) |
         FeatureIf(extended.ebx & bit_AVX512DQ, kWhetAvx512Dq) |
         FeatureIf(extended.ebx & bit_AVX512VL, kWhetAvx512Vl) |
         FeatureIf(extended.ecx & bit_AVX512VNNI, kWhetAvx512Vnni);
}

static void NameModel(struct WhetProcessor* host) {
  const unsigned maker = ReadCpuid(0, 0).ebx;
  const char* vendor = "other";
  if (maker == signature_INTEL_ebx) vendor = "intel";
  if (maker == signature_AMD_ebx) vendor = "amd";
  const unsigned version = ReadCpuid(1, 0).eax;
  unsigned family = version >> 8 & 0xf;
  unsigned model = version >> 4 & 0xf;
  if (family == 6 || family == 15) model |= version >> 12 & 0xf0;
  if (family == 15) family += version >> 20 & 0xff;
  snprintf(host->model, sizeof host->model, "%s-%u-%u", vendor, family, model);
}

#else

uint64_t WhetCpuFeatures(void) {
  const unsigned long capabilities = getauxval(AT_HWCAP);
  return FeatureIf(capabilities & HWCAP_ASIMD, kWhetNeon) |
         FeatureIf(capabilities & HWCAP_ASIMDDP, kWhetDotProd);
}

static void NameModel(struct WhetProcessor* host) {
  char line[kLineBytes];
  const unsigned long id = strtoul(
      ReadLine("/sys/devices/system/cpu/cpu0/regs/identification", "midr_el1", line), NULL, 16);
  snprintf(host->model, sizeof host->model, id ? "arm-%lx-%lx" : "arm", id >> 24 & 0xff,
           id >> 4 & 0xfff);
}

#endif

static int64_t CacheBytes(int level) {
  for (int index = 0; index < 8; ++index) {
    char folder[kLineBytes];
    char line[kLineBytes];
    snprintf(folder, sizeof folder, "/sys/devices/system/cpu/cpu0/cache/index%d", index);
    if (strtol(ReadLine(folder, "level", line), NULL, 10) == level &&
        strcmp(ReadLine(folder, "type", line), "Instruction\n") != 0) {
      return strtol(ReadLine(folder, "size", line), NULL, 10) * 1024;
    }
  }
  return 0;
}

struct WhetProcessor WhetHostProcessor(void) {
  struct WhetProcessor host = {.l1_bytes = CacheBytes(1), .l2_bytes = CacheBytes(2)};
  NameModel(&host);
  return host;
}

static double Fewer(double a, double b) { return a < b ? a : b; }

// Reads up to two numbers, with "max" as 0. They stay as they were if there is no such file.
static void ReadNumbers(const char* folder, const char* name, double* first, double* second) {
  char line[kLineBytes];
  if (!*ReadLine(folder, name, line)) return;
  char* rest = NULL;
  *first = strtod(line, &rest);
  if (second) *second = strtod(rest, NULL);
}

static double QuotaOfGroup(const char* folder) {
  double quota = 0;
  double period = 0;
  ReadNumbers(folder, "cpu.max", &quota, &period);
  ReadNumbers(folder, "cpu.cfs_quota_us", &quota, NULL);
  ReadNumbers(folder, "cpu.cfs_period_us", &period, NULL);
  return quota < 1 || period < 1 ? INT_MAX : quota / period;
}

static bool Lists(char* controllers, const char* controller) {
  for (const char* name = NULL; (name = strsep(&controllers, ","));) {
    if (strcmp(name, controller) == 0) return true;
  }
  return false;
}

double WhetCgroupLimit(const char* membership_path, const char* root, const char* controller,
                       double (*limit_of)(const char* folder)) {
  FILE* membership = fopen(membership_path, "re");
  if (!membership) return INFINITY;
  double lowest = INFINITY;
  char line[PATH_MAX];
  while (fgets(line, sizeof line, membership)) {
    char* rest = line;  // ID:CONTROLLERS:GROUP, with no controllers in version 2.
    strsep(&rest, ":");
    char* controllers = strsep(&rest, ":");
    const char* group = strsep(&rest, "\n");
    if (!group) continue;
    const char* hierarchy = *controllers ? controller : "";
    if (*controllers && !Lists(controllers, controller)) continue;

    // A container may have its own group mounted as the root, so missing folders are passed over.
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/%s%s/", root, hierarchy, group);
    const char* top = folder + strlen(root) + 1 + strlen(hierarchy);
    for (char* end = NULL; (end = strrchr(folder, '/')) && end >= top;) {
      *end = '\0';
      lowest = Fewer(lowest, limit_of(folder));
    }
  }
  fclose(membership);
  return lowest;
}

double WhetCgroupCpus(const char* membership_path, const char* root) {
  return Fewer(INT_MAX, WhetCgroupLimit(membership_path, root, "cpu", QuotaOfGroup));
}

int WhetUsableCpus(void) {
  cpu_set_t allowed[8];  // Linux has at most 8192 CPUs.
  if (sched_getaffinity(0, sizeof allowed, allowed) != 0) return 1;
  const double cpus = Fewer(CPU_COUNT_S(sizeof allowed, allowed),
                            WhetCgroupCpus("/proc/self/cgroup", "/sys/fs/cgroup"));
  return (int)cpus + ((int)cpus < cpus);
}

static double MemoryOfGroup(const char* folder) {
  double bytes = 0;
  ReadNumbers(folder, "memory.max", &bytes, NULL);
  ReadNumbers(folder, "memory.limit_in_bytes", &bytes, NULL);
  return bytes < 1 ? INFINITY : bytes;
}

int64_t WhetUsableMemoryBytes(void) {
  return (int64_t)Fewer(
      (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE),
      WhetCgroupLimit("/proc/self/cgroup", "/sys/fs/cgroup", "memory", MemoryOfGroup));
}
