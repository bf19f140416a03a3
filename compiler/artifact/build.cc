#include "compiler/artifact/build.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "compiler/artifact/assemble.h"
#include "compiler/artifact/describe.h"
#include "compiler/artifact/draft_file.h"
#include "compiler/artifact/elf_data.h"
#include "compiler/artifact/embedded.h"
#include "compiler/artifact/graph_hash.h"
#include "compiler/artifact/packing.h"
#include "compiler/artifact/plain_path.h"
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

// The objects that go into a library, in the folder of its draft.
class LinkInputs {
 public:
  explicit LinkInputs(const DraftFile& library) : library_(library), folder_(library.folder()) {}

  absl::Status AddObject(const std::string& name, const std::string& contents) {
    objects_.push_back(folder_.get() / (name + ".o"));
    return library_.Write(contents, objects_.back());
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

absl::Status AddRuntime(const LibraryContents& contents, bool shared, LinkInputs& inputs) {
  const Architecture architecture = contents.target.architecture;
  const auto rename = [&](const std::string& symbol) {
    return RuntimeSymbol(contents.name, symbol);
  };
  WHET_ASSIGN_OR_RETURN(const std::string tables, TablesObject(contents, rename("kWhetTables")));
  WHET_RETURN_IF_ERROR(inputs.AddObject("tables", tables));
  if (shared) {
    // The one symbol without the name, from which a program that loads the library learns it.
    const DataSection section{
        .symbol = "whet_model_name", .bytes = std::ssize(contents.name) + 1, .exported = true};
    WHET_RETURN_IF_ERROR(
        inputs.AddObject("name", ObjectHead(architecture, section) + contents.name + '\0'));
  }
  if (!contents.run.library_calls.empty()) {
    WHET_ASSIGN_OR_RETURN(const std::string libraries,
                          RenameSymbols(LibrariesObject(architecture), rename));
    WHET_RETURN_IF_ERROR(inputs.AddObject("libraries", libraries));
  }
  WHET_ASSIGN_OR_RETURN(const std::string runtime,
                        RenameSymbols(RuntimeObject(architecture), rename));
  return inputs.AddObject("runtime", runtime);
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

  const DeferredEndings deferred;
  WHET_ASSIGN_OR_RETURN(const std::unique_ptr<DraftFile> library, DraftFile::Beside(options.path));
  WHET_ASSIGN_OR_RETURN(const std::unique_ptr<DraftFile> header,
                        DraftFile::Beside(HeaderPath(options)));
  LinkInputs inputs(*library);
  // The weights come first, so that they never lie between code and its constants.
  if (baked) {
    WHET_RETURN_IF_ERROR(inputs.AddWeights(packing, std::move(model.weights), target.architecture,
                                           contents.baked_symbol));
  }
  WHET_RETURN_IF_ERROR(inputs.AddKernels("kernel", run));
  WHET_RETURN_IF_ERROR(inputs.AddKernels("prepack", prepack));
  WHET_RETURN_IF_ERROR(AddRuntime(contents, shared, inputs));
  WHET_RETURN_IF_ERROR(inputs.Link(shared));
  WHET_RETURN_IF_ERROR(header->Write(HeaderText(contents)));
  WHET_RETURN_IF_ERROR(library->PutInPlace());
  WHET_RETURN_IF_ERROR(header->PutInPlace());
  return BuiltLibrary{.name = name,
                      .header_path = HeaderPath(options),
                      .graph_hash = absl::BytesToHexString(identity.hash),
                      .runtime_weights = !baked,
                      .weight_bytes = packing.bytes(),
                      .context_bytes = contents.context_bytes()};
}

}  // namespace whet
