// Threads that exchange values must all get to the exchange. So a thread past the last row computes
// that row again, and only its stores are left out.
#include "compiler/codegen/ptx/threads.h"

#include <llvm/IR/IntrinsicsNVPTX.h>

#include <map>
#include <utility>
#include <vector>

#include "compiler/codegen/ptx/scalar.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr unsigned kSharedAddressSpace = 3;

// Some operators are emitted to suit the CPU. For this one they use only what NVPTX has too.
const Target& PlainCpu() {
  static const Target& target = *new Target(*ParseTarget("x86-64-v3"));
  return target;
}

class ThreadEmitter {
 public:
  ThreadEmitter(Builder& builder, ScalarEmitter& scalars, const DeviceKernel& kernel)
      : b_(builder),
        scalars_(scalars),
        kernel_(kernel),
        rows_(b_.Emit(CountOf(kernel.Outer()))),
        thread_(Register(llvm::Intrinsic::nvvm_read_ptx_sreg_tid_x, kernel.block)) {}

  void Emit() {
    Value* block = Register(llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x, INT32_MAX);
    b_.For(block, b_.Emit(kernel_.Blocks()), INT32_MAX, [&](Value* turn) {
      Value* first = b_.CreateAdd(b_.CreateMul(turn, b_.getInt64(kernel_.RowsPerBlock())),
                                  b_.CreateUDiv(thread_, b_.getInt64(kernel_.lanes)));
      kernel_.lanes == 1 ? EmitElements(first) : EmitRow(first);
    });
  }

 private:
  // A special register, whose value is below `limit`.
  Value* Register(llvm::Intrinsic::ID which, uint32_t limit) {
    llvm::CallInst* value = b_.CreateIntrinsic(which, {}, {});
    value->addRangeRetAttr({llvm::APInt(32, 0), llvm::APInt(32, limit)});
    return b_.CreateZExt(value, b_.getInt64Ty());
  }

  void DefineRow(Value* row) {
    Value* last = b_.CreateSub(rows_, b_.getInt64(1));
    scalars_.DefineAt(kernel_.Outer(), b_.CreateBinaryIntrinsic(llvm::Intrinsic::umin, row, last));
  }

  void EmitElements(Value* first) {
    std::vector<std::pair<Value*, Value*>> elements;
    for (int copy = 0; copy < kernel_.unroll; ++copy) {
      Value* position = b_.CreateAdd(first, b_.getInt64(copy * kernel_.block));
      DefineRow(position);
      scalars_.Scoped([&] { elements.emplace_back(position, scalars_.Emit(kernel_.stage.body)); });
    }
    for (const auto& [position, value] : elements) {
      b_.If(b_.CreateICmpULT(position, rows_),
            [&] { scalars_.Store(kernel_.stage.tensor, position, value); });
    }
  }

  // Calls `body` for this thread's share of the positions of `vars`.
  void ForShare(std::span<const Var> vars, absl::FunctionRef<void(Value*)> body) {
    Value* lane = b_.CreateURem(thread_, b_.getInt64(kernel_.lanes));
    b_.For(lane, b_.Emit(CountOf(vars)), kernel_.lanes, [&](Value* position) {
      scalars_.DefineAt(vars, position);
      scalars_.Scoped([&] { body(position); });
    });
  }

  void EmitRow(Value* row) {
    DefineRow(row);
    for (const Expr& reduction : kernel_.shared) {
      RunningTotal total(b_, reduction, kernel_.lanes);
      ForShare(reduction->vars,
               [&](Value* /*position*/) { total.Add(scalars_.Emit(reduction->operands[0])); });
      Value* value = AcrossWarp(total, total.Get());
      if (kernel_.lanes > kWarpLanes) value = AcrossBlock(total, value);
      scalars_.Provide(reduction, total.Finish(value));
    }
    b_.If(b_.CreateICmpULT(row, rows_), [&] {
      Value* start = b_.CreateMul(row, b_.Emit(CountOf(kernel_.Inner())));
      ForShare(kernel_.Inner(), [&](Value* column) {
        Value* value = scalars_.Emit(kernel_.stage.body);
        scalars_.Store(kernel_.stage.tensor, b_.CreateAdd(start, column), value);
      });
    });
  }

  // The value of the thread whose number differs from this one's in the bit `distance`.
  Value* Exchange(Value* value, int distance) {
    const auto word = [&](Value* bits) {
      Value* own = b_.CreateZExtOrTrunc(bits, b_.getInt32Ty());
      Value* other = b_.CreateIntrinsic(
          llvm::Intrinsic::nvvm_shfl_sync_bfly_i32, {},
          {b_.getInt32(UINT32_MAX), own, b_.getInt32(distance), b_.getInt32(kWarpLanes - 1)});
      return b_.CreateZExtOrTrunc(other, bits->getType());
    };
    const unsigned width = value->getType()->getScalarSizeInBits();
    Value* bits = b_.CreateBitCast(value, b_.getIntNTy(width));
    Value* other = word(bits);
    if (width > 32) other = b_.CreateOr(other, b_.CreateShl(word(b_.CreateLShr(bits, 32)), 32));
    return b_.CreateBitCast(other, value->getType());
  }

  Value* AcrossWarp(RunningTotal& total, Value* value) {
    for (int distance = std::min(kernel_.lanes, kWarpLanes) / 2; distance > 0; distance /= 2) {
      value = total.Combine(value, Exchange(value, distance));
    }
    return value;
  }

  // `value` is the same throughout each warp.
  Value* AcrossBlock(RunningTotal& total, Value* value) {
    const int warps = kernel_.block / kWarpLanes;
    llvm::Type* array = llvm::ArrayType::get(b_.getInt64Ty(), warps);
    // The module owns it.
    auto* totals =
        new llvm::GlobalVariable(*b_.GetInsertBlock()->getModule(), array, false,
                                 llvm::GlobalValue::InternalLinkage, llvm::UndefValue::get(array),
                                 Cat("totals", b_.GetInsertBlock()->getModule()->global_size()),
                                 nullptr, llvm::GlobalValue::NotThreadLocal, kSharedAddressSpace);
    totals->setAlignment(llvm::Align(8));
    const auto slot = [&](Value* warp) { return b_.CreateGEP(b_.getInt64Ty(), totals, warp); };
    b_.If(b_.CreateIsNull(b_.CreateURem(thread_, b_.getInt64(kWarpLanes))),
          [&] { b_.CreateStore(value, slot(b_.CreateUDiv(thread_, b_.getInt64(kWarpLanes)))); });
    b_.CreateIntrinsic(llvm::Intrinsic::nvvm_barrier0, {}, {});
    Value* all = b_.CreateLoad(value->getType(), slot(b_.getInt64(0)));
    for (int warp = 1; warp < warps; ++warp) {
      all = total.Combine(all, b_.CreateLoad(value->getType(), slot(b_.getInt64(warp))));
    }
    // The block may go on to another row.
    b_.CreateIntrinsic(llvm::Intrinsic::nvvm_barrier0, {}, {});
    return all;
  }

  Builder& b_;
  ScalarEmitter& scalars_;
  const DeviceKernel& kernel_;
  Value* rows_;
  Value* thread_;
};

void AnnotateEntry(llvm::Function* function, const char* property, int value) {
  llvm::LLVMContext& context = function->getContext();
  llvm::Constant* number = llvm::ConstantInt::get(llvm::Type::getInt32Ty(context), value);
  function->getParent()
      ->getOrInsertNamedMetadata("nvvm.annotations")
      ->addOperand(llvm::MDNode::get(
          context, {llvm::ValueAsMetadata::get(function), llvm::MDString::get(context, property),
                    llvm::ConstantAsMetadata::get(number)}));
}

}  // namespace

void EmitDeviceKernel(llvm::Module& module, const DeviceKernel& kernel,
                      const std::set<std::string>& symbols, const std::string& name) {
  llvm::LLVMContext& context = module.getContext();
  const std::vector<Tensor> tensors = kernel.Tensors();
  llvm::Type* pointer = llvm::PointerType::getUnqual(context);
  std::vector<llvm::Type*> parameters(tensors.size(), pointer);
  parameters.insert(parameters.end(), symbols.size(), llvm::Type::getInt64Ty(context));
  parameters.push_back(pointer);
  llvm::Function* function = llvm::Function::Create(
      llvm::FunctionType::get(llvm::Type::getVoidTy(context), parameters, false),
      llvm::Function::ExternalLinkage, name, module);
  function->setDoesNotThrow();
  function->setConvergent();
  AnnotateEntry(function, "kernel", 1);
  AnnotateEntry(function, "maxntidx", kernel.block);

  Builder b(function, PlainCpu());
  llvm::Argument* parameter = function->arg_begin();
  std::map<std::string, Value*> addresses;
  for (const Tensor& tensor : tensors) {
    // With both attributes, loads go through the cache for data that does not change.
    parameter->addAttr(llvm::Attribute::NoAlias);
    if (!addresses.empty()) parameter->addAttr(llvm::Attribute::ReadOnly);
    addresses[tensor.name] = parameter++;
  }
  for (const std::string& symbol : symbols) b.DefineSymbol(symbol, parameter++);
  ScalarEmitter scalars(b, std::move(addresses), parameter);
  ThreadEmitter(b, scalars, kernel).Emit();
  b.Finish();
}

}  // namespace whet
