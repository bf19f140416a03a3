#include "compiler/artifact/library.h"

#include <dlfcn.h>
#include <elf.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "compiler/artifact/describe.h"
#include "compiler/artifact/element_type.h"
#include "compiler/artifact/plain_path.h"
#include "compiler/runtime/cuda/calls.h"
#include "compiler/runtime/frame.h"
#include "compiler/runtime/libraries/calls.h"
#include "compiler/runtime/opaque/opaque.h"
#include "proto/status.h"

namespace whet {
namespace {

absl::Status FromC(const whet_status& status) {
  if (status.code == WHET_OK) return absl::OkStatus();
  if (status.code == WHET_UNSUPPORTED_CPU || status.code == WHET_BACKEND_FAILED) {
    return absl::FailedPreconditionError(status.message);
  }
  if (status.code == WHET_OUT_OF_RESOURCES) return absl::ResourceExhaustedError(status.message);
  return absl::InvalidArgumentError(status.message);
}

// The dynamic loader crashes on a file that is cut short, and calls one for another architecture
// missing.
absl::Status CheckLoadable(const std::string& path) {
  std::error_code error;
  const uint64_t bytes = std::filesystem::file_size(path, error);
  if (error) return BadInput("cannot read ", path, ": ", error.message());
  std::ifstream file(path, std::ios::binary);
  if (!file) return BadInput("cannot read ", path, ": ", std::strerror(errno));
  Elf64_Ehdr header{};
  file.read(reinterpret_cast<char*>(&header), sizeof header);
  if (!file || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_type != ET_DYN) {
    return BadInput(path, " is not a shared library; make one with `whet compile MODEL -o OUT.so`");
  }
  const bool x86 = HostTarget().architecture == Architecture::kX86;
  if (header.e_machine != (x86 ? EM_X86_64 : EM_AARCH64)) {
    return BadInput(path, " was compiled for another architecture than this machine's ",
                    x86 ? "x86-64" : "aarch64");
  }
  // The section headers come last.
  if (header.e_shoff > bytes || bytes - header.e_shoff < header.e_shnum * sizeof(Elf64_Shdr)) {
    return BadInput(path, " is cut short");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<whet_tensor>> ToTensors(std::span<const Array> arrays) {
  std::vector<whet_tensor> tensors;
  for (const Array& array : arrays) {
    if (array.shape().size() > WHET_MAX_RANK) {
      return BadInput("a tensor has more than ", WHET_MAX_RANK, " dimensions");
    }
    tensors.push_back(ToTensor(array));
  }
  return tensors;
}

Array ArrayLike(const whet_tensor& tensor) {
  return {TypeOfCode(tensor.type), std::vector<int64_t>(tensor.shape, tensor.shape + tensor.rank)};
}

}  // namespace

absl::StatusOr<Library> Library::Open(const std::string& path) {
  WHET_RETURN_IF_ERROR(CheckLoadable(path));
  // A name without a slash would be looked for among the system's libraries.
  const auto plain = std::make_shared<PlainPath>("." / std::filesystem::path(path));
  void* handle = dlopen(plain->get().c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return BadInput("cannot load ", dlerror());
  Library library;
  // The loader knows the library by that name, so no other file may get it meanwhile.
  library.handle_.reset(handle, [plain](void* loaded) { dlclose(loaded); });

  const auto* name = static_cast<const char*>(dlsym(handle, "whet_model_name"));
  const auto find = [&]<typename Function>(std::function<Function>& function, const char* suffix) {
    function = reinterpret_cast<Function*>(dlsym(handle, Cat(name, suffix).c_str()));
    return function != nullptr;
  };
  Functions& f = library.functions_;
  const bool complete =
      name != nullptr && find(f.describe, "_describe") && find(f.prepack, "_prepack") &&
      find(f.model_create, "_model_create") && find(f.model_destroy, "_model_destroy") &&
      find(f.context_create, "_context_create") && find(f.context_destroy, "_context_destroy") &&
      find(f.output_shapes, "_output_shapes") && find(f.run, "_run") &&
      find(f.profile, "_profile") && find(f.describe_step, "_describe_step");
  if (!complete) return BadInput(path, " is not a model that Whet compiled");
  find(f.fetch_output, "_fetch_output");
  WHET_RETURN_IF_ERROR(FromC(f.describe(&library.descriptor_)));
  const auto is_known = [](const whet_tensor_info* info) { return IsTypeCode(info->type); };
  if (library.descriptor().abi_version != WHET_ABI_VERSION ||
      !std::ranges::all_of(library.inputs(), is_known) ||
      !std::ranges::all_of(library.outputs(), is_known) ||
      !std::ranges::all_of(library.weights(), is_known)) {
    return BadInput(path, " needs a newer Whet: it is from ", library.descriptor().whet_version);
  }
  return library;
}

absl::StatusOr<Library> Library::Load(const Executable& executable, const std::byte* baked,
                                      const WhetShared* shared) {
  struct Memory {
    std::vector<LoadedKernel> code;
    std::vector<uint64_t> tables;
  };
  const auto memory = std::make_shared<Memory>();
  std::map<std::string, const void*> symbols = {
      {RuntimeSymbol(executable.name, kBakedWeightsSymbol), baked},
      {RuntimeSymbol(executable.name, kLibraryFunctionsSymbol), &kWhetLibraryFunctions},
      {RuntimeSymbol(executable.name, "kWhetDeviceFunctions"), &kWhetDeviceFunctions},
      {RuntimeSymbol(executable.name, "WhetDeviceKernel"),
       reinterpret_cast<void*>(WhetDeviceKernel)}};
  for (const Routine* routine : {&executable.run, &executable.prepack}) {
    for (const Routine::Kernel& kernel : routine->kernels) {
      if (kernel.code->device != nullptr) {
        symbols[kernel.symbol] = reinterpret_cast<void*>(WhetDeviceKernel);
        continue;
      }
      LoadedKernel& loaded = memory->code.emplace_back(kernel.code->loaded);
      if (!kernel.code->library && loaded.function() == nullptr) {
        WHET_ASSIGN_OR_RETURN(loaded, LoadedKernel::Load(kernel.code->kernel));
      }
      symbols[kernel.symbol] =
          reinterpret_cast<void*>(kernel.code->library ? WhetLibraryKernel : loaded.function());
    }
  }
  for (const Routine::Call& call : executable.run.calls) {
    if (call.opaque.empty()) continue;
    symbols[OpaqueSymbol(executable.name, call.opaque)] =
        reinterpret_cast<void*>(WhetFindOpaque(call.opaque.c_str()));
  }
  WHET_ASSIGN_OR_RETURN(const std::vector<DataImage> images, TablesImages({&executable, 1}));
  memory->tables = images.front().Load(symbols);
  const auto* tables = reinterpret_cast<const WhetTables*>(memory->tables.data());

  // This does for the tables what runtime/exports.c does in a file.
  Library library;
  library.handle_ = memory;
  library.descriptor_ = &tables->descriptor;
  library.functions_ = {std::bind_front(WhetDescribe, tables), std::bind_front(WhetPrepack, tables),
                        std::bind_front(WhetModelCreate, tables, shared)};
  return library;
}

absl::StatusOr<Array> Library::Prepack(std::span<const Array> weights) const {
  WHET_ASSIGN_OR_RETURN(const std::vector<whet_tensor> tensors, ToTensors(weights));
  Array packed(Type::kU8, {static_cast<int64_t>(descriptor_->packed_bytes)});
  WHET_RETURN_IF_ERROR(FromC(
      functions_.prepack(nullptr, tensors.data(), tensors.size(), packed.data(), packed.size())));
  return packed;
}

absl::StatusOr<Session> Session::Start(const Library& library, int threads,
                                       const std::optional<Array>& packed, uint64_t max_turns) {
  Session session;
  session.library_ = library;
  whet_options options{.struct_size = sizeof options, .threads = threads, .max_turns = max_turns};
  if (packed) {
    options.packed = packed->data();
    options.packed_bytes = packed->byte_size();
  }
  // Each deleter holds on to what must outlive its handle.
  whet_model* model = nullptr;
  WHET_RETURN_IF_ERROR(FromC(library.functions().model_create(&options, &model)));
  const std::shared_ptr<whet_model> owner(
      model, [library, packed](whet_model* made) { library.functions().model_destroy(made); });
  whet_context* context = nullptr;
  WHET_RETURN_IF_ERROR(FromC(library.functions().context_create(model, &context)));
  session.context_.reset(
      context, [library, owner](whet_context* made) { library.functions().context_destroy(made); });
  return session;
}

absl::Status Session::CheckShapes(std::span<const whet_tensor> inputs) {
  outputs_.assign(library_.outputs().size(), {.struct_size = sizeof(whet_tensor)});
  return FromC(library_.functions().output_shapes(context_.get(), inputs.data(), inputs.size(),
                                                  outputs_.data(), outputs_.size()));
}

absl::StatusOr<std::vector<Array>> Session::Run(std::span<const Array> inputs) {
  WHET_ASSIGN_OR_RETURN(inputs_, ToTensors(inputs));
  WHET_RETURN_IF_ERROR(CheckShapes(inputs_));
  std::vector<Array> outputs;
  std::vector<size_t> late;
  for (const whet_tensor& output : outputs_) {
    const bool sized_by_run = IsSizedByRun(*library_.outputs()[outputs.size()]);
    if (sized_by_run) late.push_back(outputs.size());
    const std::vector<int64_t> no_elements(output.rank, 0);
    outputs.push_back(sized_by_run ? Array(TypeOfCode(output.type), no_elements, nullptr)
                                   : ArrayLike(output));
  }
  WHET_RETURN_IF_ERROR(Bind(inputs, outputs));
  WHET_RETURN_IF_ERROR(RunAgain());
  for (const size_t position : late) {
    outputs[position] = ArrayLike(outputs_[position]);
    whet_tensor tensor = ToTensor(outputs[position]);
    WHET_RETURN_IF_ERROR(
        FromC(library_.functions().fetch_output(context_.get(), position, &tensor)));
  }
  return outputs;
}

absl::Status Session::Bind(std::span<const Array> inputs, std::span<const Array> outputs) {
  WHET_ASSIGN_OR_RETURN(inputs_, ToTensors(inputs));
  WHET_ASSIGN_OR_RETURN(outputs_, ToTensors(outputs));
  arrays_.assign(outputs.begin(), outputs.end());
  arrays_.insert(arrays_.end(), inputs.begin(), inputs.end());
  return absl::OkStatus();
}

absl::Status Session::RunAgain() {
  return FromC(library_.functions().run(context_.get(), inputs_.data(), inputs_.size(),
                                        outputs_.data(), outputs_.size()));
}

absl::Status Session::RunWithHook(absl::FunctionRef<absl::Status(size_t step)> hook) {
  absl::Status status;
  auto call = [&](int64_t step) { return (status = hook(step)).ok(); };
  WhetFrame& frame = *WhetFrameOf(context_.get());
  frame.hook_state = &call;
  frame.hook = [](void* state, int64_t step) {
    return (*static_cast<decltype(call)*>(state))(step);
  };
  const absl::Status ran = RunAgain();
  frame.hook = nullptr;
  return status.ok() ? ran : status;
}

std::byte* Session::Locate(WhetAddress address) const {
  char* base = WhetFrameOf(context_.get())->bases[address.base];
  return reinterpret_cast<std::byte*>(base) + address.offset;
}

absl::Status Session::Profile(std::span<int64_t> step_ns) {
  return FromC(library_.functions().profile(
      context_.get(), step_ns.empty() ? nullptr : step_ns.data(), step_ns.size()));
}

absl::StatusOr<whet_step_info> Session::DescribeStep(size_t step) const {
  whet_step_info info{.struct_size = sizeof info};
  WHET_RETURN_IF_ERROR(FromC(library_.functions().describe_step(context_.get(), step, &info)));
  return info;
}

bool IsSizedByRun(const whet_tensor_info& output) {
  return output.struct_size > offsetof(whet_tensor_info, sized_by_run) && output.sized_by_run != 0;
}

whet_tensor ToTensor(const Array& array) {
  WHET_CHECK(array.shape().size() <= WHET_MAX_RANK);
  whet_tensor tensor{.struct_size = sizeof tensor,
                     .type = TypeCode(array.type()),
                     .data = array.data(),
                     .bytes = static_cast<uint64_t>(array.byte_size()),
                     .rank = static_cast<int32_t>(array.shape().size())};
  std::ranges::copy(array.shape(), tensor.shape);
  return tensor;
}

}  // namespace whet
