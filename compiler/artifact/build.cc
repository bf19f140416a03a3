#include "compiler/artifact/build.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "compiler/artifact/assemble.h"
#include "compiler/artifact/describe.h"
#include "compiler/artifact/elf_data.h"
#include "compiler/artifact/embedded.h"
#include "compiler/artifact/graph_hash.h"
#include "compiler/artifact/packing.h"
#include "compiler/codegen/link.h"
#include "proto/status.h"

namespace whet {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kPageBytes = 4096;
constexpr int64_t kHugePageBytes = int64_t{2} << 20;

bool IsIdentifierCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

std::string LibraryName(const BuildOptions& options) {
  if (!options.name.empty()) return options.name;
  std::string name = fs::path(options.path).stem();
  std::ranges::replace_if(name, std::not_fn(IsIdentifierCharacter), '_');
  return absl::ascii_isalpha(name[0]) ? name : "model_" + name;
}

fs::path HeaderPath(const BuildOptions& options) {
  return fs::path(options.path).replace_extension(".h");
}

fs::path FolderOf(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

absl::Status WriteFailure(const std::string& path) {
  return absl::UnavailableError(Cat("cannot write ", path, ": ", std::strerror(errno)));
}

// The files that go into a library, and the library itself, in a folder beside the place it is for.
// For the seconds that it exists, Ctrl-C waits, so that it leaves no hidden copy of the weights.
class Workshop {
 public:
  explicit Workshop(std::string destination) : destination_(std::move(destination)) {
    sigset_t endings;
    sigemptyset(&endings);
    for (const int ending : {SIGHUP, SIGINT, SIGTERM, SIGXFSZ}) sigaddset(&endings, ending);
    pthread_sigmask(SIG_BLOCK, &endings, &blocked_before_);
  }
  Workshop(const Workshop&) = delete;
  Workshop& operator=(const Workshop&) = delete;
  ~Workshop() {
    std::error_code ignored;
    if (!folder_.empty()) fs::remove_all(folder_, ignored);
    pthread_sigmask(SIG_SETMASK, &blocked_before_, nullptr);
  }

  absl::Status Open() {
    // The leading "./" keeps the linker from taking a relative path for a flag.
    std::string pattern = "." / FolderOf(destination_) / ".whet-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) return WriteFailure(destination_);
    folder_ = pattern;
    return absl::OkStatus();
  }

  absl::Status AddObject(const std::string& name, const std::string& contents) {
    objects_.push_back(folder_ / (name + ".o"));
    return Write(objects_.back(), contents);
  }

  absl::Status AddKernels(const std::string& name, const Assembly& assembly) {
    for (size_t i = 0; i < assembly.objects.size(); ++i) {
      WHET_RETURN_IF_ERROR(AddObject(Cat(name, i), assembly.objects[i]));
    }
    return absl::OkStatus();
  }

  absl::Status AddWeights(const Packing& packing, Arrays weights, Architecture architecture,
                          const std::string& symbol) {
    // A file can be mapped in huge pages only where offsets and addresses are aligned to them.
    const int64_t alignment = packing.bytes() >= 4 * kHugePageBytes ? kHugePageBytes : kPageBytes;
    const std::string head = ObjectHead(
        architecture,
        {.symbol = symbol, .bytes = packing.bytes(), .alignment = alignment, .large = true});
    const int64_t start = std::ssize(head);
    objects_.push_back(folder_ / "weights.o");
    std::ofstream file(objects_.back(), std::ios::binary);
    file << head;
    file.seekp(start + packing.bytes() - 1).put('\0');
    WHET_RETURN_IF_ERROR(packing.Bake(std::move(weights), [&](int64_t offset, const Array& array) {
      file.seekp(start + offset).write(reinterpret_cast<char*>(array.data()), array.byte_size());
    }));
    file.close();
    return file ? absl::OkStatus() : WriteFailure(destination_);
  }

  absl::Status Deliver(bool shared, const std::string& header, const fs::path& header_path) {
    const fs::path library = folder_ / "library";
    WHET_RETURN_IF_ERROR(shared ? LinkSharedLibrary(objects_, library)
                                : WriteStaticLibrary(objects_, library));
    WHET_RETURN_IF_ERROR(Write(folder_ / "header", header));
    if (std::rename(library.c_str(), destination_.c_str()) != 0) return WriteFailure(destination_);
    if (std::rename((folder_ / "header").c_str(), header_path.c_str()) != 0) {
      return WriteFailure(header_path);
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Write(const fs::path& path, const std::string& contents) const {
    std::ofstream file(path, std::ios::binary);
    file << contents;
    file.close();
    return file ? absl::OkStatus() : WriteFailure(destination_);
  }

  std::string destination_;
  sigset_t blocked_before_{};
  fs::path folder_;
  std::vector<std::string> objects_;
};

absl::Status AddRuntime(const LibraryContents& contents, bool shared, Workshop& workshop) {
  const Architecture architecture = contents.target.architecture;
  const auto rename = [&](const std::string& symbol) {
    return RuntimeSymbol(contents.name, symbol);
  };
  WHET_ASSIGN_OR_RETURN(const std::string tables, TablesObject(contents, rename("kWhetTables")));
  WHET_RETURN_IF_ERROR(workshop.AddObject("tables", tables));
  if (shared) {
    // The one symbol without the name, from which a program that loads the library learns it.
    const DataSection section{
        .symbol = "whet_model_name", .bytes = std::ssize(contents.name) + 1, .exported = true};
    WHET_RETURN_IF_ERROR(
        workshop.AddObject("name", ObjectHead(architecture, section) + contents.name + '\0'));
  }
  if (!contents.run.library_calls.empty()) {
    WHET_ASSIGN_OR_RETURN(const std::string libraries,
                          RenameSymbols(LibrariesObject(architecture), rename));
    WHET_RETURN_IF_ERROR(workshop.AddObject("libraries", libraries));
  }
  WHET_ASSIGN_OR_RETURN(const std::string runtime,
                        RenameSymbols(RuntimeObject(architecture), rename));
  return workshop.AddObject("runtime", runtime);
}

bool HasAllWeights(const Model& model) {
  return std::ranges::all_of(model.program.operands, [&](const Operand& operand) {
    return !operand.constant || model.weights.contains(operand.tensor.name);
  });
}

std::string ModelHash(const GraphIdentity& identity, const Arrays& weights) {
  std::vector<std::string> digests(identity.places.size());
  for (const auto& [name, place] : identity.places) {
    if (const auto found = weights.find(name); found != weights.end()) {
      const Array& array = found->second;
      digests[place] = Digest(
          {reinterpret_cast<const char*>(array.data()), static_cast<size_t>(array.byte_size())});
    }
  }
  std::string all = identity.hash;
  for (const std::string& digest : digests) all += digest;
  return Digest(all);
}

}  // namespace

absl::Status CheckBuildOptions(const BuildOptions& options) {
  const fs::path path = options.path;
  std::error_code ignored;
  if (path.extension() != ".so" && path.extension() != ".a") {
    return BadInput("the output's name must end in .so or .a: ", options.path);
  }
  if (!fs::is_directory(FolderOf(path), ignored)) {
    return BadInput("cannot write ", options.path, ": there is no folder ",
                    FolderOf(path).native());
  }
  if (access(FolderOf(path).c_str(), W_OK | X_OK) != 0) {
    return BadInput("cannot write ", options.path, ": ", std::strerror(errno));
  }
  if (fs::is_directory(path, ignored)) return BadInput(options.path, " is a folder");
  if (const fs::path header = HeaderPath(options); fs::exists(header, ignored)) {
    std::string start(kHeaderBanner.size(), '\0');
    std::ifstream(header).read(start.data(), std::ssize(start));
    if (start != kHeaderBanner) {
      return BadInput("the model's header would replace ", header.native(),
                      ", which Whet did not write; move it or choose another output");
    }
  }
  const std::string name = LibraryName(options);
  if (!absl::ascii_isalpha(name[0]) || !std::ranges::all_of(name, IsIdentifierCharacter)) {
    return BadInput("the name '", name, "' must be a letter followed by letters, digits or _");
  }
  return absl::OkStatus();
}

absl::StatusOr<BuiltLibrary> BuildLibrary(Model model, const Partition& partition, const Plan& plan,
                                          const Target& target, const BuildOptions& options) {
  WHET_RETURN_IF_ERROR(CheckBuildOptions(options));
  if (RuntimeObject(target.architecture).empty()) {
    return absl::UnimplementedError(Cat("this Whet was built without the C headers for ",
                                        target.triple(), "; install them and build it again"));
  }
  const std::string name = LibraryName(options);
  const bool shared = options.path.ends_with(".so");
  const bool baked = !options.runtime_weights && HasAllWeights(model);
  if (!baked) model.weights.clear();

  const GraphIdentity identity = IdentifyGraph(model.program);
  Packing packing(model, identity, partition.prepack, baked);
  WHET_ASSIGN_OR_RETURN(const Assembly run,
                        AssembleRun(model, partition, plan, target, name, packing));
  Assembly prepack;
  if (!baked) {
    WHET_ASSIGN_OR_RETURN(prepack, AssemblePrepack(model, packing, target, name));
  }
  const LibraryContents contents{.model = model,
                                 .target = target,
                                 .identity = identity,
                                 .run = run.routine,
                                 .prepack = prepack.routine,
                                 .name = name,
                                 .model_hash = ModelHash(identity, model.weights),
                                 .flags = options.flags,
                                 .header = packing.Header(),
                                 .baked_symbol = baked ? Cat(name, "_whet_weights") : ""};

  Workshop workshop(options.path);
  WHET_RETURN_IF_ERROR(workshop.Open());
  // The weights come first, so that they never lie between code and its constants.
  if (baked) {
    WHET_RETURN_IF_ERROR(workshop.AddWeights(packing, std::move(model.weights), target.architecture,
                                             contents.baked_symbol));
  }
  WHET_RETURN_IF_ERROR(workshop.AddKernels("kernel", run));
  WHET_RETURN_IF_ERROR(workshop.AddKernels("prepack", prepack));
  WHET_RETURN_IF_ERROR(AddRuntime(contents, shared, workshop));
  WHET_RETURN_IF_ERROR(workshop.Deliver(shared, HeaderText(contents), HeaderPath(options)));
  return BuiltLibrary{.name = name,
                      .header_path = HeaderPath(options),
                      .graph_hash = absl::BytesToHexString(identity.hash),
                      .runtime_weights = !baked,
                      .weight_bytes = packing.bytes(),
                      .context_bytes = contents.context_bytes()};
}

}  // namespace whet
