#include "compiler/artifact/build.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "compiler/artifact/describe.h"
#include "compiler/artifact/draft_file.h"
#include "compiler/artifact/embedded.h"
#include "compiler/artifact/plain_path.h"
#include "compiler/codegen/link.h"
#include "proto/status.h"

namespace whet {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kPageBytes = 4096;

bool IsIdentifierCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

std::string LibraryName(const BuildOptions& options) {
  if (!options.name.empty()) return options.name;
  std::string name = fs::path(options.path).stem();
  std::ranges::replace_if(name, std::not_fn(IsIdentifierCharacter), '_');
  return absl::ascii_isalpha(name[0]) ? name : "model_" + name;
}

fs::path HeaderPath(fs::path library) { return library.replace_extension(".h"); }

fs::path FolderOf(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

// The objects that go into a library, in the folder of its draft.
class LinkInputs {
 public:
  explicit LinkInputs(const DraftFile& library) : library_(library), folder_(library.folder()) {}

  absl::Status AddObject(const std::string& name, const std::string& contents) {
    objects_.push_back(folder_.get() / (name + ".o"));
    return library_.Write(contents, objects_.back());
  }

  absl::Status AddKernels(const std::string& name, const Routine& routine) {
    int number = 0;
    for (const Routine::Kernel& kernel : routine.kernels) {
      if (!kernel.code->IsGenerated()) continue;
      WHET_RETURN_IF_ERROR(AddObject(Cat(name, number++), kernel.code->kernel.object));
    }
    return absl::OkStatus();
  }

  absl::Status AddWeights(const Packing& packing, Arrays weights, Architecture architecture,
                          const std::string& symbol) {
    // A file can be mapped in huge pages only where offsets and addresses are aligned to them.
    const int64_t alignment = packing.WantsHugePages() ? kHugePageBytes : kPageBytes;
    const std::string head = ObjectHead(
        architecture,
        {.symbol = symbol, .bytes = packing.bytes(), .alignment = alignment, .large = true});
    const int64_t start = std::ssize(head);
    objects_.push_back(folder_.get() / "weights.o");
    std::ofstream file(objects_.back(), std::ios::binary);
    file << head;
    file.seekp(start + packing.bytes() - 1).put('\0');
    WHET_RETURN_IF_ERROR(packing.Bake(std::move(weights), [&](int64_t offset, const Array& array) {
      file.seekp(start + offset).write(reinterpret_cast<char*>(array.data()), array.byte_size());
    }));
    file.close();
    return file ? absl::OkStatus() : library_.WriteFailure();
  }

  absl::Status Link(bool shared) const {
    const fs::path output = folder_.get() / fs::path(library_.path()).filename();
    return shared ? LinkSharedLibrary(objects_, output) : WriteStaticLibrary(objects_, output);
  }

 private:
  const DraftFile& library_;
  const PlainPath folder_;
  std::vector<std::string> objects_;
};

bool CallsLibrary(const Executable& executable) { return !executable.run.library_calls.empty(); }

bool UsesDevice(const Executable& executable) { return !executable.run.device_calls.empty(); }

bool CallsOpaque(const Executable& executable) {
  return std::ranges::any_of(executable.run.calls,
                             [](const Routine::Call& call) { return !call.opaque.empty(); });
}

// A target's kernels lie together, so that running one target maps no other's.
absl::Status AddTarget(const Executable& executable, const DataImage& tables, LinkInputs& inputs) {
  const std::string stem = executable.position == 0 ? "" : Cat("target", executable.position, "_");
  WHET_RETURN_IF_ERROR(inputs.AddKernels(stem + "kernel", executable.run));
  return inputs.AddObject(stem + "tables",
                          tables.Object(executable.target.architecture, TablesSymbol(executable)));
}

BuiltTarget Summarize(const Executable& executable) {
  BuiltTarget built{sizeof(WhetPackedHeader), executable.context_bytes()};
  for (const Packing::Part& part : executable.packing.Parts()) {
    if (part.readers >> executable.position & 1) built.weight_bytes += part.bytes;
  }
  return built;
}

absl::Status AddRuntime(std::span<const Executable> executables, bool shared, LinkInputs& inputs) {
  const Executable& executable = executables.front();
  const Architecture architecture = executable.target.architecture;
  const auto rename = [&](const std::string& symbol) {
    return RuntimeSymbol(executable.name, symbol);
  };
  if (shared) {
    // The one symbol without the name, from which a program that loads the library learns it.
    const DataSection section{
        .symbol = "whet_model_name", .bytes = std::ssize(executable.name) + 1, .exported = true};
    WHET_RETURN_IF_ERROR(
        inputs.AddObject("name", ObjectHead(architecture, section) + executable.name + '\0'));
  }
  const bool uses_device = std::ranges::any_of(executables, UsesDevice);
  if (uses_device) {
    WHET_ASSIGN_OR_RETURN(const std::string cuda, RenameSymbols(CudaObject(architecture), rename));
    WHET_RETURN_IF_ERROR(inputs.AddObject("cuda", cuda));
  }
  if (uses_device || std::ranges::any_of(executables, CallsLibrary)) {
    WHET_ASSIGN_OR_RETURN(const std::string libraries,
                          RenameSymbols(LibrariesObject(architecture), rename));
    WHET_RETURN_IF_ERROR(inputs.AddObject("libraries", libraries));
  }
  if (std::ranges::any_of(executables, CallsOpaque)) {
    WHET_ASSIGN_OR_RETURN(const std::string opaque,
                          RenameSymbols(OpaqueObject(architecture), rename));
    WHET_RETURN_IF_ERROR(inputs.AddObject("opaque", opaque));
  }
  WHET_ASSIGN_OR_RETURN(const std::string runtime,
                        RenameSymbols(RuntimeObject(architecture), rename));
  return inputs.AddObject("runtime", runtime);
}

}  // namespace

ExecutableOptions BuildOptions::ForExecutable() const {
  return {LibraryName(*this), flags, runtime_weights};
}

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
  if (const fs::path header = HeaderPath(path); fs::exists(header, ignored)) {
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

absl::StatusOr<BuiltLibrary> WriteLibrary(std::vector<Executable> executables,
                                          const std::string& path) {
  Executable& executable = executables.front();
  WHET_RETURN_IF_ERROR(CheckBuildOptions({path, executable.name}));
  const Target& target = executable.target;
  if (RuntimeObject(target.architecture).empty()) {
    return absl::UnimplementedError(Cat("this Whet was built without the C headers for ",
                                        target.triple(), "; install them and build it again"));
  }
  const bool shared = path.ends_with(".so");
  const Packing& packing = executable.packing;
  WHET_ASSIGN_OR_RETURN(const std::vector<DataImage> tables, TablesImages(executables));
  Arrays weights;
  for (Executable& each : executables) weights = std::exchange(each.weights, {});

  const DeferredEndings deferred;
  WHET_ASSIGN_OR_RETURN(const std::unique_ptr<DraftFile> library, DraftFile::Beside(path));
  WHET_ASSIGN_OR_RETURN(const std::unique_ptr<DraftFile> header,
                        DraftFile::Beside(HeaderPath(path)));
  LinkInputs inputs(*library);
  // The weights come first, so that they never lie between code and its constants.
  if (packing.baked()) {
    WHET_RETURN_IF_ERROR(inputs.AddWeights(packing, std::move(weights), target.architecture,
                                           RuntimeSymbol(executable.name, kBakedWeightsSymbol)));
  }
  std::vector<BuiltTarget> targets;
  for (const Executable& each : executables) {
    WHET_RETURN_IF_ERROR(AddTarget(each, tables[each.position], inputs));
    targets.push_back(Summarize(each));
  }
  WHET_RETURN_IF_ERROR(inputs.AddKernels("prepack", executable.prepack));
  WHET_RETURN_IF_ERROR(AddRuntime(executables, shared, inputs));
  WHET_RETURN_IF_ERROR(inputs.Link(shared));
  WHET_RETURN_IF_ERROR(header->Write(HeaderText(executables)));
  WHET_RETURN_IF_ERROR(library->PutInPlace());
  WHET_RETURN_IF_ERROR(header->PutInPlace());
  return BuiltLibrary{.name = executable.name,
                      .header_path = HeaderPath(path),
                      .graph_hash = absl::BytesToHexString(executable.signature.identity.hash),
                      .runtime_weights = !packing.baked(),
                      .weight_bytes = packing.bytes(),
                      .targets = std::move(targets)};
}

}  // namespace whet
