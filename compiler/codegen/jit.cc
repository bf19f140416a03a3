#include "compiler/codegen/jit.h"

#include <dlfcn.h>
#include <llvm/ExecutionEngine/JITSymbol.h>
#include <llvm/ExecutionEngine/RuntimeDyld.h>
#include <llvm/Object/ObjectFile.h>
#include <llvm/Support/Memory.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <mutex>
#include <vector>

#include "absl/strings/str_join.h"
#include "compiler/ir/reference/evaluate.h"
#include "compiler/ir/text/text.h"
#include "proto/status.h"

namespace whet {
namespace {

// Evaluating a program with this many elements and operations takes about as long as compiling it.
constexpr double kWorkWorthCompiling = 100'000;
// Far more than one model has, and some tens of megabytes.
constexpr size_t kMostOneOffsKept = 1000;

// Puts all sections in one mapping, code first, so that they are within reach of each other.
class KernelMemory : public llvm::RuntimeDyld::MemoryManager {
 public:
  bool needsToReserveAllocationSpace() override { return true; }

  void reserveAllocationSpace(uintptr_t code_bytes, llvm::Align /*code*/, uintptr_t constant_bytes,
                              llvm::Align /*constants*/, uintptr_t data_bytes,
                              llvm::Align /*data*/) override {
    const size_t page = getpagesize();
    code_bytes_ = data_end_ = llvm::alignTo(code_bytes, page);
    const size_t bytes = bytes_ = code_bytes_ + constant_bytes + data_bytes + page;
    void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return;
    mapping_.reset(static_cast<uint8_t*>(start), [bytes](void* p) { munmap(p, bytes); });
  }

  uint8_t* allocateCodeSection(uintptr_t bytes, unsigned alignment, unsigned /*id*/,
                               llvm::StringRef /*name*/) override {
    return Take(code_end_, code_bytes_, bytes, alignment);
  }

  uint8_t* allocateDataSection(uintptr_t bytes, unsigned alignment, unsigned /*id*/,
                               llvm::StringRef /*name*/, bool /*read_only*/) override {
    return Take(data_end_, bytes_, bytes, alignment);
  }

  // Nothing unwinds through a kernel.
  void registerEHFrames(uint8_t* /*start*/, uint64_t /*address*/, size_t /*bytes*/) override {}
  void deregisterEHFrames() override {}

  // Returns true on failure.
  bool finalizeMemory(std::string* /*error*/) override {
    llvm::sys::Memory::InvalidateInstructionCache(mapping_.get(), code_bytes_);
    return mprotect(mapping_.get(), code_bytes_, PROT_READ | PROT_EXEC) != 0;
  }

  const std::shared_ptr<uint8_t>& mapping() const { return mapping_; }

 private:
  uint8_t* Take(size_t& end, size_t limit, size_t bytes, unsigned alignment) const {
    const size_t start = llvm::alignTo(end, std::max(alignment, 1U));
    end = start + bytes;
    return mapping_ && end <= limit ? mapping_.get() + start : nullptr;
  }

  std::shared_ptr<uint8_t> mapping_;
  size_t bytes_ = 0;
  size_t code_bytes_ = 0;
  size_t code_end_ = 0;
  size_t data_end_ = 0;
};

// Null if neither libm nor libc, on which it depends, has the function.
void* FindInLibc(const std::string& name) {
  static void* const libm = dlopen("libm.so.6", RTLD_NOW);
  return dlsym(libm, name.c_str());
}

class LibcResolver : public llvm::LegacyJITSymbolResolver {
 public:
  llvm::JITSymbol findSymbolInLogicalDylib(const std::string& /*name*/) override { return nullptr; }
  llvm::JITSymbol findSymbol(const std::string& name) override {
    return {reinterpret_cast<uint64_t>(FindInLibc(name)), llvm::JITSymbolFlags::Exported};
  }
};

// The name of the one global symbol, having checked that the undefined ones can be found.
absl::StatusOr<std::string> EntryPoint(const llvm::object::ObjectFile& object) {
  std::string entry;
  for (const llvm::object::SymbolRef& symbol : object.symbols()) {
    const uint32_t flags = llvm::cantFail(symbol.getFlags());
    if (!(flags & llvm::object::SymbolRef::SF_Global)) continue;
    const std::string name = llvm::cantFail(symbol.getName()).str();
    if (!(flags & llvm::object::SymbolRef::SF_Undefined)) {
      entry = name;
    } else if (FindInLibc(name) == nullptr) {
      return absl::InternalError(Cat("the kernel calls ", name, ", which is not in libc or libm"));
    }
  }
  if (entry.empty()) return absl::InternalError("the kernel has no global symbol");
  return entry;
}

Array Poisoned(Type type, std::vector<int64_t> shape) {
  Array array(type, std::move(shape));
  if (array.size() > 0) std::memset(array.data(), 0xff, array.byte_size());
  return array;
}

absl::StatusOr<Array> GivenArgument(const KernelArgument& argument, const Arrays& operands) {
  if (argument.prepack) {
    WHET_ASSIGN_OR_RETURN(const Arrays packed, OneOffRunner().Run(*argument.prepack, operands));
    return packed.begin()->second;
  }
  const Tensor& tensor = argument.tensor;
  const auto found = operands.find(tensor.name);
  if (found == operands.end()) return BadInput("operand ", tensor.name, " is missing");
  const std::vector<int64_t> shape = Evaluate(tensor.shape, {});
  if (found->second.type() != tensor.type || found->second.shape() != shape) {
    return BadInput("operand ", tensor.name, " must be ", TypeName(tensor.type), "[",
                    absl::StrJoin(shape, ", "), "]");
  }
  return found->second;
}

double OneOffWork(const Program& program) {
  double work = CountOperations(program, {});
  for (const Stage& stage : program.stages) {
    work += static_cast<double>(ElementCount(stage.tensor.shape).Evaluate({}));
  }
  return work;
}

}  // namespace

absl::Status CheckSelfContained(const Kernel& kernel) {
  auto object = llvm::object::ObjectFile::createObjectFile({kernel.object, "kernel"});
  return object ? EntryPoint(**object).status()
                : absl::InternalError(llvm::toString(object.takeError()));
}

absl::StatusOr<LoadedKernel> LoadedKernel::Load(const Kernel& kernel) {
  auto object = llvm::object::ObjectFile::createObjectFile({kernel.object, "kernel"});
  if (!object) return absl::InternalError(llvm::toString(object.takeError()));
  WHET_ASSIGN_OR_RETURN(const std::string entry, EntryPoint(**object));

  KernelMemory memory;
  LibcResolver resolver;
  llvm::RuntimeDyld linker(memory, resolver);
  if (linker.loadObject(**object)) linker.resolveRelocations();
  if (linker.hasError()) return absl::InternalError(linker.getErrorString().str());
  if (memory.finalizeMemory(nullptr)) {
    return absl::ErrnoToStatus(errno, "cannot make a kernel executable");
  }
  LoadedKernel loaded;
  loaded.memory_ = memory.mapping();
  loaded.function_ = reinterpret_cast<WhetKernel>(linker.getSymbolLocalAddress(entry));
  return loaded;
}

absl::StatusOr<Arrays> CallKernel(const Program& workload, const Kernel& kernel,
                                  const LoadedKernel& code, const Arrays& operands, Arrays outputs,
                                  WhetPool* pool, int threads) {
  const std::shared_ptr<WhetPool> own(pool ? nullptr : WhetPoolCreate(threads), WhetPoolDestroy);
  if (pool == nullptr) pool = own.get();
  if (pool == nullptr) return absl::ResourceExhaustedError("cannot start threads");
  std::vector<Array> given;
  std::vector<void*> pointers;
  for (const KernelArgument& argument : kernel.arguments) {
    const auto& [name, type, shape] = argument.tensor;
    if (!argument.prepack && workload.IsOutput(name)) {
      if (!outputs.contains(name)) outputs.emplace(name, Poisoned(type, Evaluate(shape, {})));
      pointers.push_back(outputs.at(name).data());
    } else {
      WHET_ASSIGN_OR_RETURN(const Array array, GivenArgument(argument, operands));
      pointers.push_back(given.emplace_back(array).data());
    }
  }

  const auto stride = static_cast<int64_t>(llvm::alignTo(kernel.scratch_bytes.Evaluate({}), 64));
  const Array scratch = Poisoned(Type::kU8, {threads, stride});
  const Array shared = Poisoned(Type::kU8, {kernel.shared_bytes.Evaluate({})});
  WhetTeam team{pool, reinterpret_cast<char*>(scratch.data()), stride};
  WhetCall call{.arguments = pointers.data(),
                .shared = reinterpret_cast<char*>(shared.data()),
                .parallel_for = WhetParallelFor,
                .pool = &team};
  code.function()(&call);
  if (call.out_of_range != 0) return absl::OutOfRangeError("a lookup is out of range");
  return outputs;
}

struct OneOffRunner::Compiled {
  absl::Status Build(const Program& program) {
    WHET_ASSIGN_OR_RETURN(kernel, CompileOneOff(program, HostTarget(), "one_off"));
    WHET_ASSIGN_OR_RETURN(code, LoadedKernel::Load(kernel));
    return absl::OkStatus();
  }

  std::once_flag once;
  absl::Status status;
  Kernel kernel;
  LoadedKernel code;
};

absl::StatusOr<std::shared_ptr<OneOffRunner::Compiled>> OneOffRunner::CodeOf(
    const Program& program) {
  std::shared_ptr<Compiled> compiled;
  if (OneOffWork(program) < kWorkWorthCompiling) return compiled;
  {
    const absl::MutexLock lock(&mutex_);
    if (compiled_.size() > kMostOneOffsKept) compiled_.clear();
    compiled = compiled_.try_emplace(ToString(program), std::make_shared<Compiled>()).first->second;
  }
  std::call_once(compiled->once, [&] { compiled->status = compiled->Build(program); });
  WHET_RETURN_IF_ERROR(compiled->status);
  return compiled;
}

absl::StatusOr<Arrays> OneOffRunner::Run(const Program& program, const Arrays& operands,
                                         Arrays outputs, WhetPool* pool, int threads) {
  WHET_ASSIGN_OR_RETURN(const std::shared_ptr<Compiled> compiled, CodeOf(program));
  if (compiled != nullptr) {
    return CallKernel(program, compiled->kernel, compiled->code, operands, std::move(outputs), pool,
                      threads);
  }
  WHET_ASSIGN_OR_RETURN(const Arrays results, Evaluate(program, operands));
  for (const auto& [name, result] : results) {
    const auto [output, is_new] = outputs.emplace(name, result);
    if (!is_new) std::copy_n(result.data(), result.byte_size(), output->second.data());
  }
  return outputs;
}

}  // namespace whet
