#include "client/session/host.h"

#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <set>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "compiler/runtime/cpu.h"
#include "compiler/runtime/cuda/probe.h"
#include "compiler/runtime/interface.h"

namespace whet::session {
namespace {

namespace fs = std::filesystem;

// Empty if the system does not say.
std::string CpuAttribute(int cpu, const std::string& name) {
  const std::string path = "/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/" + name;
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text(256, '\0');
  text.resize(std::max<ssize_t>(0, read(file.get(), text.data(), text.size())));
  return text;
}

std::string CpuModel() {
#if defined(__x86_64__)
  unsigned signature = 0;
  unsigned vendor = 0;
  unsigned unused = 0;
  __get_cpuid_max(0, &vendor);
  __cpuid(1, signature, unused, unused, unused);
  constexpr int kSteppingBits = 4;
  return std::to_string(vendor) + " " + std::to_string(signature >> kSteppingBits);
#else
  return "arm " + CpuAttribute(0, "regs/identification/midr_el1");
#endif
}

fs::path OwnLibrary() noexcept {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(&OwnLibrary), &info);
  std::error_code ignored;
  return fs::absolute(info.dli_fname != nullptr ? info.dli_fname : "", ignored);
}

// Found at load, since the name may be relative to the working directory of that moment.
const fs::path* const kOwnLibrary = new fs::path(OwnLibrary());

template <typename T>
bool ReadValue(const Descriptor& file, uint64_t offset, T& value) {
  return ReadAt(file, static_cast<int64_t>(offset), std::as_writable_bytes(std::span(&value, 1)));
}

std::optional<std::string> BuildId(const Descriptor& file) {
  Elf64_Ehdr header{};
  if (!ReadValue(file, 0, header) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return {};
  for (uint64_t i = 0; i < header.e_phnum; ++i) {
    Elf64_Phdr segment{};
    if (!ReadValue(file, header.e_phoff + i * sizeof segment, segment)) return {};
    if (segment.p_type != PT_NOTE) continue;
    const uint64_t alignment = std::max<uint64_t>(segment.p_align, 4);
    const auto aligned = [&](uint64_t bytes) { return (bytes + alignment - 1) & -alignment; };
    struct {
      Elf64_Nhdr head;
      std::array<char, 4> name;
      std::array<char, 64> id;
    } note{};
    for (uint64_t at = 0; at < segment.p_filesz && ReadValue(file, segment.p_offset + at, note);
         at += aligned(sizeof note.head + note.head.n_namesz) + aligned(note.head.n_descsz)) {
      if (note.head.n_type == NT_GNU_BUILD_ID && note.name == std::to_array(ELF_NOTE_GNU)) {
        return std::string(note.id.data(), std::min<size_t>(note.head.n_descsz, note.id.size()));
      }
    }
  }
  return {};
}

}  // namespace

const std::string& CpuIdentity() {
  static const std::string& identity =
      *new std::string(CpuModel() + " " + std::to_string(WhetCpuFeatures()) + " " +
                       CpuAttribute(0, "cache/index0/size") + CpuAttribute(0, "cache/index2/size"));
  return identity;
}

std::string GpuIdentity(const std::string& backends) {
  const auto is_named = [&](const char* name) { return backends.find(name) != std::string::npos; };
  if (std::ranges::none_of(std::array{"cuda", "cublas", "cudnn"}, is_named)) return "";
  std::string first;
  const auto keep_first = [](void* state, const char* name) {
    if (auto& kept = *static_cast<std::string*>(state); kept.empty()) kept = name;
  };
  whet_status ignored{};  // The compiler says what is missing.
  WhetVisitGpus(keep_first, &first, &ignored);
  return first;
}

int UsableCores() {
  std::array<cpu_set_t, 8> allowed{};  // Linux has at most 8192 CPUs.
  if (sched_getaffinity(0, sizeof allowed, allowed.data()) != 0) return 1;
  const auto most = static_cast<size_t>(WhetUsableCpus());
  std::set<std::string> cores;
  for (int cpu = 0; cpu < 8 * sizeof allowed && cores.size() < most; ++cpu) {
    if (!CPU_ISSET_S(cpu, sizeof allowed, allowed.data())) continue;
    const std::string siblings = CpuAttribute(cpu, "topology/thread_siblings_list");
    cores.insert(siblings.empty() ? std::to_string(cpu) : siblings);
  }
  return static_cast<int>(cores.size());
}

fs::path BundledProgram() {
  fs::path program = kOwnLibrary->parent_path() / "bin/whet";
  if (access(program.c_str(), F_OK) == 0) return program;
  // The library may have been loaded through a link.
  std::error_code ignored;
  return fs::weakly_canonical(*kOwnLibrary, ignored).parent_path() / "bin/whet";
}

std::string ProgramIdentity(const fs::path& program, const Hasher& hasher) {
  const Descriptor file(open(program.c_str(), O_RDONLY | O_CLOEXEC));
  std::optional<std::string> identity = file ? BuildId(file) : std::nullopt;
  if (!identity) identity = hasher.OfFile(file);
  if (identity) return *identity;
  throw Error(Error::Kind::kFailed,
              "cannot read the whet program " + program.string() + ": " + ErrorText());
}

}  // namespace whet::session
