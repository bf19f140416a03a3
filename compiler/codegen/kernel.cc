#include "compiler/codegen/kernel.h"

#include <algorithm>
#include <cstddef>

#include "compiler/codegen/attention/attention.h"
#include "compiler/codegen/nest.h"
#include "compiler/codegen/object.h"
#include "compiler/codegen/tile/tile_prefetch.h"
#include "compiler/runtime/call.h"
#include "compiler/schedule/ir_queries.h"
#include "compiler/schedule/lowering/attention_nest.h"
#include "compiler/schedule/lowering/failed_tiles.h"
#include "compiler/schedule/lowering/lower.h"
#include "compiler/schedule/lowering/streaming.h"
#include "proto/status.h"

namespace whet {
namespace {

// Every target has 64-bit pointers, so the host's layout of WhetCall is the target's.
Value* LoadAt(Builder& b, llvm::Type* type, Value* base, size_t offset) {
  return b.CreateAlignedLoad(type, b.CreateConstGEP1_64(b.getInt8Ty(), base, offset),
                             llvm::Align(8));
}

void DefineSymbols(Builder& b, Value* call, const std::set<std::string>& symbols) {
  Value* sizes = LoadAt(b, b.getPtrTy(), call, offsetof(WhetCall, sizes));
  size_t offset = 0;
  for (const std::string& symbol : symbols) {
    b.DefineSymbol(symbol, LoadAt(b, b.getInt64Ty(), sizes, offset));
    offset += sizeof(int64_t);
  }
}

// The tensors that `pass` uses, other than those in scratch.
Buffers WholeTensors(Builder& b, Value* call, const Lowered& lowered, const Pass& pass) {
  std::set<std::string> used = {pass.nests.back().stage.tensor.name};
  for (const Nest& nest : pass.nests) {
    for (const Expr& read : Reads(nest)) used.insert(read->tensor.name);
  }
  Buffers buffers;
  Value* arguments = LoadAt(b, b.getPtrTy(), call, offsetof(WhetCall, arguments));
  for (size_t i = 0; i < lowered.arguments.size(); ++i) {
    const LoweredArgument& argument = lowered.arguments[i];
    if (!used.contains(argument.tensor.name)) continue;
    buffers[argument.tensor.name] = {LoadAt(b, b.getPtrTy(), arguments, i * sizeof(void*)),
                                     argument.strides, argument.padded};
  }
  Value* shared = LoadAt(b, b.getPtrTy(), call, offsetof(WhetCall, shared));
  for (const auto& [name, temporary] : lowered.temporaries) {
    if (temporary.in_scratch || !used.contains(name)) continue;
    buffers[name] = {b.Advance(shared, temporary.offset, 1), temporary.strides, true};
  }
  return buffers;
}

// Computes a nest into scratch, unless the thread's last tile left the same region there.
void EmitInsideNest(Task& task, const Nest& nest, const Temporary& temporary, const Pass& pass,
                    const std::vector<Value*>& moved) {
  Builder& b = task.builder;
  Index origin;
  for (size_t axis = 0; axis < nest.region.size(); ++axis) {
    origin = origin + nest.region[axis].begin * temporary.strides[axis];
  }
  Value* start = b.Advance(task.scratch, temporary.offset, 1);
  task.buffers[nest.stage.tensor.name] = {
      b.Advance(start, -origin, ByteSize(nest.stage.tensor.type)), temporary.strides, true};
  Value* stale = moved[0];
  for (size_t i = 0; i < pass.tiles.size(); ++i) {
    for (const Span& span : nest.region) {
      if (span.begin.Uses(pass.tiles[i]) || span.end.Uses(pass.tiles[i])) stale = moved[i + 1];
    }
  }
  b.If(stale, [&] { EmitNest(task, nest); });
}

// Whether some element is false, of those that the nest has computed and whose position starts
// with `at`.
Value* SomeIsFalse(const Task& task, const Nest& nest, std::vector<Index> at) {
  Builder& b = task.builder;
  const Tensor& tensor = nest.stage.tensor;
  if (at.size() == nest.region.size()) {
    const Buffer& buffer = task.buffers.at(tensor.name);
    Value* address = b.Advance(buffer.base, buffer.Offset(tensor.shape, at), 1);
    return b.CreateNot(LoadAdjacent(b, address, Type::kBool, 1, nullptr));
  }
  const Span& span = nest.region[at.size()];
  const Var position("position", tensor.shape[at.size()]);
  at.emplace_back(position);
  llvm::AllocaInst* found = b.Variable(b.getInt1Ty());
  b.CreateStore(b.getFalse(), found);
  b.For(b.Emit(span.begin), b.Emit(span.end), 1, [&](Value* i) {
    b.Define(position, i);
    Value* here = SomeIsFalse(task, nest, at);
    b.CreateStore(b.CreateOr(here, b.Get(found)), found);
  });
  return b.Get(found);
}

// Gives the variables of `tiles` their values in `item`. Element i of the result says whether one
// of the first i of them differs from the thread's previous item, or there was none.
std::vector<Value*> DefineTiles(Builder& b, const std::vector<Var>& tiles, Value* item,
                                Value* first) {
  std::vector<Value*> moved(tiles.size() + 1, b.getTrue());
  Value* is_first = b.CreateICmpEQ(item, first);
  Value* wrapped = b.getTrue();
  for (size_t i = tiles.size(); i-- > 0;) {
    Value* count = b.Emit(tiles[i].extent());
    Value* tile = i == 0 ? item : b.CreateURem(item, count);
    if (i > 0) item = b.CreateUDiv(item, count);
    b.Define(tiles[i], tile);
    wrapped = b.CreateAnd(b.CreateIsNull(tile), wrapped);
    moved[i] = b.CreateOr(wrapped, is_first);
  }
  return moved;
}

llvm::Function* EmitTask(llvm::Module& module, const Lowered& lowered, const Pass& pass,
                         const std::set<std::string>& symbols, const Target& target) {
  llvm::Type* pointer = llvm::PointerType::getUnqual(module.getContext());
  llvm::Type* integer = llvm::Type::getInt64Ty(module.getContext());
  llvm::Function* function =
      llvm::Function::Create(llvm::FunctionType::get(llvm::Type::getVoidTy(module.getContext()),
                                                     {pointer, integer, integer, pointer}, false),
                             llvm::Function::InternalLinkage, "task", module);
  Builder b(function, target);
  Value* call = function->getArg(0);
  DefineSymbols(b, call, symbols);
  Task task{b, WholeTensors(b, call, lowered, pass), function->getArg(3),
            b.Advance(call, offsetof(WhetCall, out_of_range), 1)};
  TilePrefetcher prefetcher(b, pass, task.buffers);
  task.prefetcher = &prefetcher;
  const std::optional<size_t> deciding_test = DecidingTest(pass);
  Value* backwards = nullptr;
  if (AlternatesPanels(pass, target)) {
    backwards = b.CreateIsNotNull(LoadAt(b, integer, call, offsetof(WhetCall, state)));
  }
  b.For(function->getArg(1), function->getArg(2), 1, [&](Value* item) {
    // What stages inside have left in scratch is reused only in rising order.
    if (backwards != nullptr && pass.nests.size() == 1) {
      item = Mirrored(b, backwards, item, function->getArg(1),
                      b.CreateSub(function->getArg(2), b.getInt64(1)));
    }
    const std::vector<Value*> moved = DefineTiles(b, pass.tiles, item, function->getArg(1));
    if (const Nest& last = pass.nests.back(); last.attention) {
      return EmitAttention(task, last, moved[last.attention->head_tiles]);
    }
    prefetcher.StartCacheTile([&](const std::vector<Var>& next) {
      DefineTiles(b, next, b.CreateAdd(item, b.getInt64(1)), function->getArg(1));
    });
    for (size_t i = 0; i + 1 < pass.nests.size(); ++i) {
      const Nest& nest = pass.nests[i];
      EmitInsideNest(task, nest, lowered.temporaries.at(nest.stage.tensor.name), pass, moved);
      if (i == deciding_test) task.some_block_passes = SomeIsFalse(task, nest, {});
    }
    task.backwards = backwards;
    EmitNest(task, pass.nests.back());
  });
  b.Finish();
  return function;
}

void EmitKernel(llvm::Module& module, const Lowered& lowered, const std::set<std::string>& symbols,
                const Target& target, const std::string& name) {
  module.getContext().setDiscardValueNames(true);
  llvm::Type* pointer = llvm::PointerType::getUnqual(module.getContext());
  llvm::Type* nothing = llvm::Type::getVoidTy(module.getContext());
  llvm::Function* function =
      llvm::Function::Create(llvm::FunctionType::get(nothing, pointer, false),
                             llvm::Function::ExternalLinkage, name, module);
  Builder b(function, target);
  Value* call = function->getArg(0);
  DefineSymbols(b, call, symbols);
  const llvm::FunctionCallee parallel_for(
      llvm::FunctionType::get(nothing, {pointer, pointer, b.getInt64Ty()}, false),
      LoadAt(b, pointer, call, offsetof(WhetCall, parallel_for)));
  const auto alternates = [&](const Pass& pass) { return AlternatesPanels(pass, target); };
  if (std::ranges::any_of(lowered.passes, alternates)) {
    Value* state = b.Advance(call, offsetof(WhetCall, state), 1);
    b.CreateStore(b.CreateNot(b.CreateLoad(b.getInt64Ty(), state)), state);
  }
  for (const Pass& pass : lowered.passes) {
    const Extent items = CountOf(pass.tiles);
    if (ElementCount(pass.nests.back().stage.tensor.shape) == 0) continue;
    b.CreateCall(parallel_for,
                 {call, EmitTask(module, lowered, pass, symbols, target), b.Emit(items)});
  }
  b.Finish();
}

}  // namespace

absl::StatusOr<Kernel> CompileKernel(const Program& workload, const Schedule& schedule,
                                     const Target& target, const std::string& symbol,
                                     const RowStrides& row_strides) {
  WHET_ASSIGN_OR_RETURN(Lowered lowered, Lower(workload, schedule, target, row_strides));
  llvm::LLVMContext context;
  llvm::Module module("whet", context);
  EmitKernel(module, lowered, Symbols(workload), target, symbol);
  Kernel kernel{.shared_bytes = lowered.shared_bytes, .scratch_bytes = lowered.scratch_bytes};
  WHET_ASSIGN_OR_RETURN(kernel.object,
                        EmitMachineCode(module, target, llvm::CodeGenFileType::ObjectFile));
  for (LoweredArgument& argument : lowered.arguments) {
    kernel.arguments.push_back({std::move(argument.tensor), std::move(argument.prepack)});
  }
  return kernel;
}

absl::StatusOr<KernelListing> ListKernel(const Program& workload, const Schedule& schedule,
                                         const Target& target, const std::string& symbol,
                                         const RowStrides& row_strides) {
  WHET_ASSIGN_OR_RETURN(const Lowered lowered, Lower(workload, schedule, target, row_strides));
  llvm::LLVMContext context;
  llvm::Module module("whet", context);
  EmitKernel(module, lowered, Symbols(workload), target, symbol);

  KernelListing listing;
  WHET_ASSIGN_OR_RETURN(listing.assembly,
                        EmitMachineCode(module, target, llvm::CodeGenFileType::AssemblyFile));
  llvm::raw_string_ostream(listing.llvm_ir) << module;
  return listing;
}

absl::StatusOr<Kernel> CompileOneOff(const Program& program, const Target& target,
                                     const std::string& symbol) {
  Program plain = RemoveDeadStages(program);
  for (Operand& operand : plain.operands) operand.constant = false;
  Schedule schedule;
  for (const Stage& stage : plain.stages) {
    StageSchedule& choices = schedule.stages.emplace_back(PlainSchedule(stage, target));
    if (stage.axes.size() > 1) choices.tile[0] = 1;
  }
  return CompileKernel(plain, schedule, target, symbol);
}

}  // namespace whet
