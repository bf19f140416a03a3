// Makes the CPU look older to every library in this process. ONNX Runtime has no switch for its
// instruction set, so Linux is asked to trap CPUID, which is then answered with some bits cleared.
// Threads inherit this; programs that the process starts do not.
#include <stdbool.h>

#if defined(__x86_64__)
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

enum { kEax, kEbx, kEcx, kEdx, kFeatureLeaf = 7 };

#define BIT(n) (1U << (n))

// By subleaf of the feature leaf, and register.
static const unsigned kAmx[2][4] = {{[kEdx] = BIT(22) | BIT(24) | BIT(25)},
                                    {[kEax] = BIT(21), [kEdx] = BIT(8)}};
// AVX-512, AVX10, and the dot products and conversions that came to 256 bits after them.
static const unsigned kAfterAvx2[2][4] = {
    {[kEbx] = BIT(16) | BIT(17) | BIT(21) | BIT(26) | BIT(27) | BIT(28) | BIT(30) | BIT(31),
     [kEcx] = BIT(1) | BIT(6) | BIT(11) | BIT(12) | BIT(14),
     [kEdx] = BIT(2) | BIT(3) | BIT(8) | BIT(23)},
    {[kEax] = BIT(4) | BIT(5) | BIT(23), [kEdx] = BIT(4) | BIT(5) | BIT(10) | BIT(19)}};

static bool only_avx2;

static bool AllowCpuid(bool allow) {
  return syscall(SYS_arch_prctl, ARCH_SET_CPUID, (unsigned long)allow) == 0;
}

static void AnswerCpuid(int number, siginfo_t* info, void* context) {
  greg_t* registers = ((ucontext_t*)context)->uc_mcontext.gregs;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const unsigned char* code = (const unsigned char*)registers[REG_RIP];
  if (info->si_code != SI_KERNEL || code[0] != 0x0F || code[1] != 0xA2) {
    signal(number, SIG_DFL);  // A real fault, which now happens again.
    return;
  }
  const unsigned leaf = (unsigned)registers[REG_RAX];
  const unsigned subleaf = (unsigned)registers[REG_RCX];
  unsigned answer[4];
  AllowCpuid(true);
  __cpuid_count(leaf, subleaf, answer[kEax], answer[kEbx], answer[kEcx], answer[kEdx]);
  AllowCpuid(false);
  if (leaf == kFeatureLeaf && subleaf < 2) {
    for (int i = 0; i < 4; ++i) {
      answer[i] &= ~(kAmx[subleaf][i] | (only_avx2 ? kAfterAvx2[subleaf][i] : 0));
    }
  }
  registers[REG_RAX] = answer[kEax];
  registers[REG_RBX] = answer[kEbx];
  registers[REG_RCX] = answer[kEcx];
  registers[REG_RDX] = answer[kEdx];
  registers[REG_RIP] += 2;
}

// Hides AMX, and with `avx2` all that is newer than AVX2. Call it before any thread starts and any
// peer is loaded. False if the CPU or the kernel cannot trap CPUID.
bool HideFeatures(bool avx2) {
  only_avx2 = avx2;
  const struct sigaction action = {.sa_sigaction = AnswerCpuid, .sa_flags = SA_SIGINFO};
  return sigaction(SIGSEGV, &action, NULL) == 0 && AllowCpuid(false);
}
#else
bool HideFeatures(bool avx2) { return !avx2; }
#endif
